"""All that was measured of one probe. The judge reads it, and nothing changes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from enabler_utils.probes.probe import Probe
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import Diagnosis
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.measures import Pass

Noise = Mapping[tuple[int, str], np.ndarray]  # by turn and key: how far rounding moves each row of the reference


class MissingPass(Exception):
    """The judge needs the candidate's pass with the reference's tensors fed at these keys."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self.keys = keys


@dataclass(frozen=True)
class Restored:
    """What is known of compressed weights. Each sentence stands at the stage that its sub-model feeds."""

    formats: str
    proof: "Evidence | None" = None  # the probe again with the originals put back, if any could be
    altered: Mapping[Stage, str] = field(default_factory=dict)  # weights that are no rounding of their originals
    unproven: Mapping[Stage, str] = field(default_factory=dict)  # weights that could not be held against originals
    left_to_dataset: bool = False  # no originals were sought, since the quality gate judges all float errors


@dataclass(frozen=True)
class Move:
    """The candidate on its own device and settings, against itself on the CPU under strict ones."""

    place: str
    evidence: "Evidence"
    replayed: Mapping[Stage, tuple[Check, ...]] | None = None  # each sub-model alone, where taps cannot run there


class Apart(NamedTuple):
    """A check that holds whatever the tensors are, so that neither compression nor an earlier stage excuses it."""

    stage: Stage
    check: Check
    fix: str = ""

    @property
    def diagnosis(self) -> Diagnosis | None:
        """A check that fails is its own cause."""
        has_failed = self.check.verdict is Verdict.DIVERGED
        return Diagnosis(self.check.name, self.check.detail, fix=self.fix) if has_failed else None


@dataclass(frozen=True)
class Evidence:
    probe: Probe
    reference: Trace
    candidate: Trace  # running free
    measured: Pass
    observable: tuple[str, ...] = tuple(Stage)  # the stages that both runners declare
    isolated: Mapping[tuple[str, ...], Pass] | None = None  # by the keys that were fed; None if none can be
    noise: Noise = field(default_factory=dict)
    restored: Restored | None = None
    move: Move | None = None
    narrowed: Mapping[Stage, str] = field(default_factory=dict)  # where a graph has 16 bits that nobody asked for
    apart: tuple[Apart, ...] = ()
    meaning: float | None = None  # how alike two answers are that differ, where that was scored
    diagnoses: Mapping[Stage, Diagnosis | None] = field(default_factory=dict)
    doubts: tuple[str, ...] = ()  # why agreement would prove nothing
    warnings: tuple[str, ...] = ()

    def doubting(self, doubt: str) -> "Evidence":
        return replace(self, doubts=(doubt, *self.doubts), warnings=(doubt, *self.warnings))
