"""The requests that a worker serves."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Generic

from enabler_utils.core.jobs.protocol import Reply, Request
from enabler_utils.errors import Blocked
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.traces.streams import Point, Streams
from enabler_utils.runners.worker.adapter import Question
from enabler_utils.runners.worker.failures import Unsupported, describe
from enabler_utils.runners.worker.messages import Drawn, Failure, ModulePaths, Observation, Setup, SizeReport
from enabler_utils.runners.worker.worker import Script, Worker

_workers: list[Worker] = []  # at most one: it keeps its model between requests


class Task(Generic[Reply]):
    @abstractmethod
    def on(self, worker: Worker) -> Reply: ...


@dataclass(frozen=True)
class OnWorker(Request[Reply]):
    setup: Setup
    task: Task[Reply]

    def perform(self) -> Reply:
        if not _workers:
            _workers.append(Worker(self.setup))
        return self.task.on(_workers[0])


@dataclass(frozen=True)
class Alongside(Task[Reply]):
    """Any request, for the sake of the libraries that this worker imports anyway."""

    request: Request[Reply]

    def on(self, worker: Worker) -> Reply:
        return self.request.perform()


@dataclass(frozen=True)
class Refusal(Task[str | None]):
    """Why the implementation does not support this model, if it does not."""

    def on(self, worker: Worker) -> str | None:
        return worker.refusal()


@dataclass(frozen=True)
class Tokenize(Task[list[list[int]]]):
    texts: list[str]

    def on(self, worker: Worker) -> list[list[int]]:
        return worker.adapter.tokenize(self.texts)


@dataclass(frozen=True)
class MeasureSizes(Task[list[SizeReport]]):
    sizes: list[tuple[int, int]]
    image_token_id: int | None

    def on(self, worker: Worker) -> list[SizeReport]:
        return worker.measure_sizes(self.sizes, self.image_token_id)


@dataclass(frozen=True)
class RunProbe(Task[Observation]):
    probe: Probe  # with its media loaded
    scripts: list[Script]
    without: tuple[str, ...] = ()  # fields of generation_config.json that are to have no effect
    renew: bool = True

    def forcing(self, ids: list[int]) -> "RunProbe":
        """With its last answer forced along these."""
        return replace(self, scripts=[*self.scripts[:-1], self.scripts[-1]._replace(forced_ids=ids)])

    def on(self, worker: Worker) -> Observation:
        return worker.observe(self.probe, self.scripts, self.without, self.renew)


@dataclass(frozen=True)
class Draw(Task[tuple[Drawn | None, Failure | None]]):
    """Samples the last answer. Neither is given by a runner that does not show its sampler's work."""

    probe: RunProbe

    def on(self, worker: Worker) -> tuple[Drawn | None, Failure | None]:
        worker.adapter.drawn = None
        failure = self.probe.on(worker).failure
        return worker.adapter.drawn, failure


@dataclass(frozen=True)
class Weigh(Task[tuple[float, float] | str]):
    """The bounds of the log probability that transformers' sampler gives to another's sample, or why there are none."""

    probe: Probe  # with its media loaded
    drawn: Drawn

    def on(self, worker: Worker) -> tuple[float, float] | str:
        from enabler_utils.runners.worker.request_settings import log_probability

        last, messages = self.probe.turns[-1], self.probe.messages_in_context(len(self.probe.turns) - 1)
        question = Question(self.probe, messages, last.max_new_tokens, len(messages), manner=last.manner)
        worker.renew()
        worker.recorder.begin_turn()
        try:
            return log_probability(lambda: worker.adapter.generate(question), self.drawn)
        except (Unsupported, ValueError) as error:
            return describe(error)


@dataclass(frozen=True)
class ListModules(Task[ModulePaths]):
    def on(self, worker: Worker) -> ModulePaths:
        from enabler_utils.runners.worker.watch import module_paths

        return module_paths(worker.adapter.model)


@dataclass(frozen=True)
class WatchModules(Task[None]):
    """Runs the probe again, and writes what passes these points in the first `steps` steps of its last turn."""

    probe: RunProbe
    points: list[Point]
    streams: Streams
    steps: int
    encode_again: bool  # and not only when the picture is a new one

    def on(self, worker: Worker) -> None:
        from enabler_utils.runners.worker.watch import watching

        with watching(worker.adapter.model, worker.recorder, self):
            if failure := self.probe.on(worker).failure:
                raise Blocked(failure.message)
