"""The requests that a worker serves."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Generic

from enabler_utils.jobs.protocol import Reply, Request
from enabler_utils.runners.worker.messages import Decoding, Setup, SizeReport, TraceReport, TurnOrder
from enabler_utils.runners.worker.worker import Worker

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
class RunProbe(Task[TraceReport]):
    turns: list[TurnOrder]
    decoding: Decoding

    def on(self, worker: Worker) -> TraceReport:
        return worker.run_probe(self.turns, self.decoding)
