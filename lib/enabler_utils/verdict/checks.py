"""Verdicts on one tensor and on one stage."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import Diagnosis
from enabler_utils.verdict.records import StageRecord

RAISED = "raised"  # the name of the check that a one-sided exception fails


class Verdict(StrEnum):
    """From the gravest down."""

    DIVERGED = "diverged"
    BLOCKED = "blocked"
    CLOSE = "close"
    MATCH = "match"
    NOT_OBSERVED = "not_observed"
    NOT_APPLICABLE = "not_applicable"

    @property
    def passes(self) -> bool:
        return self in (Verdict.MATCH, Verdict.CLOSE)


def gravest(verdicts: Iterable[Verdict]) -> Verdict:
    present = set(verdicts)
    return next((verdict for verdict in Verdict if verdict in present), Verdict.NOT_OBSERVED)


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """Where nothing at all was compared, nothing has passed."""
    verdict = gravest(verdicts)
    return verdict if verdict.passes or verdict is Verdict.DIVERGED else Verdict.BLOCKED


def json_number(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None  # JSON has no infinity


@dataclass(frozen=True)
class Check:
    """One tensor or one rule, in one turn."""

    name: str
    verdict: Verdict
    detail: str
    error: float | None = None  # in the unit of `tolerance`; None for what must be equal
    tolerance: float | None = None
    harmless: str | None = None  # the known cause of a `close`
    same_shape: bool = True  # or else the two cannot be lined up value for value
    turn: int = 0
    noise: float | None = None  # of the reference's worst row, where it was measured
    row: int | None = None  # the reference's first that is over its limit
    cases: tuple[str, ...] = ()  # the sizes, tokens or fields on which it fails

    def as_dict(self) -> dict[str, str]:
        return {"name": self.name, "verdict": self.verdict.value, "detail": self.detail}


@dataclass(frozen=True)
class StageResult:
    stage: Stage
    verdict: Verdict
    checks: tuple[Check, ...]
    origin: Literal["own", "inherited"] | None = None  # of a difference; None where it could not be isolated
    isolated: "StageResult | None" = None  # this stage again, with the reference's tensors fed at earlier ones
    trace: Trace | None = field(default=None, repr=False)  # the candidate's trace that these checks read
    harmless: str | None = None
    diagnosis: Diagnosis | None = None

    @classmethod
    def of(cls, stage: Stage, checks: Iterable[Check], trace: Trace | None = None) -> "StageResult":
        checks = tuple(checks)
        verdict = gravest(check.verdict for check in checks)
        if verdict.passes and any(c.verdict is Verdict.NOT_OBSERVED and c.same_shape for c in checks):
            verdict = Verdict.NOT_OBSERVED  # a stage seen in some turns only has not passed
        harmless = next((check.harmless for check in checks if check.harmless), None)
        return cls(stage, verdict, checks, trace=trace, harmless=harmless if verdict is Verdict.CLOSE else None)

    @property
    def diverged(self) -> bool:
        return self.verdict is Verdict.DIVERGED

    @property
    def alone(self) -> "StageResult":
        """Without the errors of earlier stages, if it diverges without them too."""
        return self.isolated if self.isolated and self.isolated.diverged else self

    @property
    def decisive(self) -> Check:
        """The check that says most: the first failure, or else the largest error."""
        unseen = self.verdict is Verdict.NOT_OBSERVED
        worst = self.verdict if unseen else gravest(check.verdict for check in self.checks)
        alike = [check for check in self.checks if check.verdict is worst]
        return max(alike, key=lambda c: -1 if c.error is None else c.error) if worst.passes else alike[0]

    @property
    def summary(self) -> str:
        check = self.decisive
        text = (f"turn {check.turn + 1}: " if check.turn else "") + check.detail
        if self.origin == "inherited" and self.isolated:
            return (
                f"{text}. That is inherited: given the reference's tensors at earlier stages, {self.isolated.summary}"
            )
        return text

    def as_dict(self) -> StageRecord:
        return {
            "stage": self.stage.value,
            "verdict": self.verdict.value,
            "detail": self.summary,
            "error": json_number(self.decisive.error),
            "tolerance": self.decisive.tolerance,
            "noise": json_number(self.decisive.noise),
            "origin": self.origin,
            "cause": self.diagnosis.cause if self.diagnosis else self.harmless,
            "fix": self.diagnosis.fix if self.diagnosis else "",
            "layer": self.diagnosis.descent.layer if self.diagnosis and self.diagnosis.descent else None,
        }


Results = dict[Stage, StageResult]
