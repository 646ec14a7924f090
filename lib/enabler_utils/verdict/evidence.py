"""All that was measured of one probe. The judge reads it, and nothing changes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from enabler_utils.probes.probe import Probe
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import StageResult
from enabler_utils.verdict.measures import Pass

Noise = Mapping[tuple[int, str], np.ndarray]  # by turn and key: how far rounding moves each row of the reference


@dataclass(frozen=True)
class Restored:
    """What is known of compressed weights. Each sentence stands at the stage that its sub-model feeds."""

    formats: str
    results: Mapping[Stage, StageResult] | None  # with the originals put back, if any could be
    casts: Mapping[Stage, str]  # to 16 bits, on one side only
    altered: Mapping[Stage, str]  # weights that are no rounding of their originals
    unproven: Mapping[Stage, str]  # weights that could not be held against originals


@dataclass(frozen=True)
class Evidence:
    probe: Probe
    reference: Trace
    candidate: Trace  # running free
    measured: Pass
    rerun: Callable[[tuple[str, ...]], Pass] | None = None  # with the reference's tensors fed at these keys
    noise: Noise = field(default_factory=dict)
    restored: Restored | None = None
    doubts: tuple[str, ...] = ()  # why agreement would prove nothing
    warnings: tuple[str, ...] = ()

    def doubting(self, doubt: str) -> "Evidence":
        return replace(self, doubts=(doubt, *self.doubts), warnings=(doubt, *self.warnings))
