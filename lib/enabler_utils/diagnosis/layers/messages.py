"""What the search is given, and what it finds."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from enabler_utils.core.jobs.protocol import Request
from enabler_utils.runners.traces.calls import Call, Packed
from enabler_utils.runners.traces.streams import Point

Tensor = tuple[int, int]  # an operation's place in the order of execution, and one of its outputs
LEAST_FAULT = 2e-5  # of a layer's own error; docs/how-it-works.md has the measurements


@dataclass(frozen=True)
class Subject:
    """One sub-model of one side, and the calls that it got."""

    path: Path
    device: str
    properties: dict[str, str]
    paged: bool
    calls: list[Call]
    paths: list[str]  # of the reference's modules, whose names the findings use
    root: str = ""  # the path of a part whose graph names no module
    unchecked_inputs: frozenset[str] = frozenset()  # those not known to be the reference's
    results: frozenset[str] | None = None  # the outputs that the reference has too; None for all
    skipped_rows: np.ndarray | None = None  # for which the two sides may compute anything


@dataclass(frozen=True)
class Cut:
    """A tensor of the graph that may be the reference's tensor at `point`."""

    tensor: Tensor
    point: Point


@dataclass(frozen=True)
class Suspect:
    """The first cut with an error of its own."""

    cut: Cut
    errors: np.ndarray  # of its rows
    module: str  # the smallest that holds every operation that may be at fault; empty for the whole model
    around: str  # the smallest that holds its readers too, for the case that all inside proves right
    inside: str | None  # the module to search next
    before: list[Cut]  # those that are right, and that it depends on
    cleared: frozenset[int]  # operations that a right cut depends on


@dataclass(frozen=True)
class OnReplay(Request[Any]):
    """Has the child call a method of the subject's `Replay`."""

    subject: Subject
    method: str
    arguments: tuple[object, ...]

    def perform(self) -> Any:
        from enabler_utils.diagnosis.layers.replay import Replay  # with OpenVINO, which the parent does without

        return getattr(Replay(self.subject), self.method)(*self.arguments)


def with_inputs(call: Call, change: Callable[[str, np.ndarray], np.ndarray] = lambda _, values: values) -> Call:
    """Without its outputs."""
    return Call(call.part, call.step, {f"in.{name}": Packed.of(change(name, a)) for name, a in call.inputs.items()})


def nested(layers: dict[str, np.ndarray], holder: str | None, children: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Errors by module, in the order of execution, with those of the children behind their holder's."""
    names = list(layers)
    at = names.index(holder) + 1 if holder in layers else len(names)
    return {name: (children | layers)[name] for name in (*names[:at], *children, *names[at:])}
