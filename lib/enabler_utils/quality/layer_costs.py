"""The request for what each matrix costs on one sample."""

from dataclasses import dataclass
from typing import Any

from enabler_utils.errors import Blocked
from enabler_utils.quality.weights import Rounding
from enabler_utils.runners.worker.adapter import Answer, Question, overridden
from enabler_utils.runners.worker.requests import RunProbe, Task
from enabler_utils.runners.worker.worker import Worker


@dataclass(frozen=True)
class MeasureLayers(Task[dict[str, float]]):
    probe: RunProbe
    ids: list[int]  # the reference's answer
    modules: list[str]
    rounding: Rounding

    def on(self, worker: Worker) -> dict[str, float]:
        from enabler_utils.quality.sensitivity import costs_of_rounding

        adapter: Any = worker.adapter
        costs: dict[str, float] = {}

        def measure(question: Question) -> Answer:
            if question.forced:
                inputs = dict(adapter._prepare(question))
                costs.update(costs_of_rounding(adapter.model, inputs, self.ids, self.modules, self.rounding))
            return Answer([], "")

        with overridden(vars(adapter), generate=measure):  # the worker builds the conversation, as for any answer
            report = self.probe.forcing(self.ids).on(worker)
        if report.failure:
            raise Blocked(report.failure.message)
        return costs
