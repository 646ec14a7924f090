"""What the child that replays a sub-model is asked."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from enabler_utils.core.jobs.protocol import Request
from enabler_utils.diagnosis.layers.messages import Cut, Level, Subject, Suspect
from enabler_utils.runners.traces.streams import Point, Streams

if TYPE_CHECKING:
    from enabler_utils.diagnosis.layers.replay import Replay


def _replay(subject: Subject) -> "Replay":
    from enabler_utils.diagnosis.layers.replay import Replay  # with OpenVINO, which the parent never loads

    return Replay(subject)


@dataclass(frozen=True)
class PlanCuts(Request[list[Cut]]):
    """Around the layers of the part, or else around the children of the suspect's module."""

    subject: Subject
    outer: Suspect | None

    def perform(self) -> list[Cut]:
        return _replay(self.subject).plan(self.outer)


@dataclass(frozen=True)
class Record(Request[None]):
    subject: Subject
    points: list[Point]
    streams: Streams

    def perform(self) -> None:
        _replay(self.subject).record(self.points, self.streams)


@dataclass(frozen=True)
class Search(Request[Level]):
    subject: Subject
    cuts: list[Cut]
    streams: Streams
    outer: Suspect | None

    def perform(self) -> Level:
        from enabler_utils.diagnosis.layers.search import search

        return search(_replay(self.subject), self.cuts, self.streams, self.outer)


@dataclass(frozen=True)
class PagedWindow(Request[tuple[str, int] | None]):
    subject: Subject
    module: str

    def perform(self) -> tuple[str, int] | None:
        return _replay(self.subject).paged_window(self.module)


@dataclass(frozen=True)
class ListLayers(Request[tuple[list[str], set[str]]]):
    """The layers of the part, and all its modules."""

    subject: Subject

    def perform(self) -> tuple[list[str], set[str]]:
        flow = _replay(self.subject).flow
        return flow.layers(), {*flow.modules, *flow.layers()}


@dataclass(frozen=True)
class PlanModule(Request[list[Cut]]):
    subject: Subject
    module: str

    def perform(self) -> list[Cut]:
        return _replay(self.subject).flow.cuts([self.module], [])


@dataclass(frozen=True)
class Capture(Request[tuple[np.ndarray, np.ndarray] | None]):
    """One module's output in the reference and in the IR, given the reference's input."""

    subject: Subject
    cuts: list[Cut]
    streams: Streams

    def perform(self) -> tuple[np.ndarray, np.ndarray] | None:
        from enabler_utils.diagnosis.layers.feeding import capture

        return capture(_replay(self.subject).compile(cut.tensor for cut in self.cuts), self.cuts, self.streams)
