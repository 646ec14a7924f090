"""What a comparison finds, from one tensor up to a list of probes."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from enabler_utils.probes.probe import Probe
from enabler_utils.runners.runner import Runner
from enabler_utils.traces.trace import Stage, Trace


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


def _number(value: float | None) -> float | None:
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
    same_shape: bool = True
    turn: int = 0


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    evidence: str
    residual: float | None = None  # the error left once the cause is undone
    fix: str = ""


@dataclass
class StageResult:
    stage: Stage
    verdict: Verdict
    checks: list[Check]
    origin: str | None = None  # of a difference: "own", "inherited", or None where it could not be isolated
    isolated: "StageResult | None" = None  # this stage again, with the reference's tensors fed at earlier ones
    trace: Trace | None = None  # the candidate's trace that these checks read
    harmless: str | None = None
    diagnosis: Diagnosis | None = None

    @classmethod
    def of(cls, stage: Stage, checks: list[Check], trace: Trace | None = None) -> "StageResult":
        verdict = gravest(check.verdict for check in checks)
        harmless = next((check.harmless for check in checks if check.harmless), None)
        return cls(stage, verdict, checks, trace=trace, harmless=harmless if verdict is Verdict.CLOSE else None)

    @property
    def decisive(self) -> Check:
        """The check that says most: the first failure, or else the largest error."""
        worst = gravest(check.verdict for check in self.checks)
        alike = [check for check in self.checks if check.verdict is worst]
        return max(alike, key=lambda c: -1 if c.error is None else c.error) if worst.passes else alike[0]

    @property
    def summary(self) -> str:
        check = self.decisive
        text = (f"turn {check.turn + 1}: " if check.turn else "") + check.detail
        if self.origin == "inherited" and self.isolated:
            return f"{text}. Inherited: with the reference's tensors fed earlier, {self.isolated.summary}"
        return text

    def as_dict(self) -> dict[str, Any]:
        return {
            "stage": self.stage.value,
            "verdict": self.verdict.value,
            "detail": self.summary,
            "error": _number(self.decisive.error),
            "tolerance": self.decisive.tolerance,
            "origin": self.origin,
            "cause": self.diagnosis.cause if self.diagnosis else self.harmless,
        }


@dataclass
class ProbeComparison:
    probe: Probe
    reference: Trace
    candidate: Trace  # running free
    stages: list[StageResult]
    warnings: list[str] = field(default_factory=list)
    doubt: str | None = None  # why agreement would prove nothing
    accepted: str | None = None  # the user's reason to accept its divergence

    def __getitem__(self, stage: str) -> StageResult:
        return next(result for result in self.stages if result.stage == stage)

    @property
    def verdict(self) -> Verdict:
        verdict = gravest(result.verdict for result in self.stages)
        return Verdict.BLOCKED if verdict is Verdict.NOT_OBSERVED or (verdict.passes and self.doubt) else verdict

    @property
    def first_divergence(self) -> StageResult | None:
        return next((result for result in self.stages if result.verdict is Verdict.DIVERGED), None)

    @property
    def blocker(self) -> str | None:
        if self.verdict is not Verdict.BLOCKED:
            return None
        blocked = next((result.summary for result in self.stages if result.verdict is Verdict.BLOCKED), None)
        return blocked or self.doubt or "Nothing was observed."

    def describe_divergence(self) -> dict[str, Any] | None:
        if (first := self.first_divergence) is None:
            return None
        diagnosis = first.diagnosis or Diagnosis("unknown", first.summary)
        found = {"stage": first.stage.value, **asdict(diagnosis), "residual": _number(diagnosis.residual)}
        return found | {"observed": first.summary, "probe": self.probe.name}

    def as_dict(self) -> dict[str, Any]:
        return {
            "name": self.probe.name,
            "prompts": [str(turn) for turn in self.probe.turns],
            "verdict": self.verdict.value,
            "first_divergence": self.describe_divergence(),
            "blocker": self.blocker,
            "accepted": self.accepted,
            "stages": [result.as_dict() for result in self.stages],
            "answers": {
                "reference": [turn.text for turn in self.reference.turns],
                "candidate": [turn.text for turn in self.candidate.turns],
            },
            "traces": [trace.folder.name for trace in (self.reference, self.candidate) if trace.folder],
            "seconds": {
                "reference": self.reference.info.get("seconds"),
                "candidate": self.candidate.info.get("seconds"),
            },
        }


@dataclass
class Comparison:
    """Two runners on a list of probes."""

    reference: Runner
    candidate: Runner
    probes: list[ProbeComparison]

    def __getitem__(self, probe: str) -> ProbeComparison:
        return {compared.probe.name: compared for compared in self.probes}[probe]

    @property
    def title(self) -> str:
        return f"{self.reference.name} against {self.candidate.name}"

    @property
    def _counted(self) -> list[ProbeComparison]:
        return [compared for compared in self.probes if not compared.accepted]

    @property
    def verdict(self) -> Verdict:
        verdict = gravest(compared.verdict for compared in self._counted)
        if verdict is Verdict.MATCH and len(self._counted) < len(self.probes):
            return Verdict.CLOSE  # a difference that was accepted is still no match
        return verdict if verdict.passes or verdict is Verdict.DIVERGED else Verdict.BLOCKED

    @property
    def first_diverged(self) -> ProbeComparison | None:
        """The probe that diverges at the earliest stage."""
        order = list(Stage)
        diverged = [(order.index(first.stage), c) for c in self._counted if (first := c.first_divergence)]
        return min(diverged, key=lambda item: item[0])[1] if diverged else None

    @property
    def blocker(self) -> str | None:
        if self.verdict is not Verdict.BLOCKED:
            return None
        return next((c.blocker for c in self._counted if c.blocker), "No probe could be compared.")

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for compared in self.probes for warning in compared.warnings))

    def stage(self, stage: Stage) -> StageResult:
        """The gravest result of any probe at that stage."""
        results = [compared[stage] for compared in self._counted or self.probes]
        worst = gravest(result.verdict for result in results)
        return max((r for r in results if r.verdict is worst), key=lambda result: result.decisive.error or 0)

    def as_dict(self) -> dict[str, Any]:
        first = self.first_diverged
        return {
            "verdict": self.verdict.value,
            "reference": self.reference.name,
            "candidate": self.candidate.name,
            "first_divergence": first.describe_divergence() if first else None,
            "stages": [self.stage(stage).as_dict() for stage in Stage],
            "blocker": self.blocker,
            "warnings": self.warnings,
            "probes": [compared.as_dict() for compared in self.probes],
            "provenance": {
                "reference": _provenance(compared.reference for compared in self.probes),
                "candidate": _provenance(compared.candidate for compared in self.probes),
            },
        }


def _provenance(traces: Iterable[Trace]) -> dict[str, Any]:
    fullest = max((trace.info for trace in traces), key=len)
    return {key: value for key, value in fullest.items() if key not in ("seconds", "load_seconds", "purpose")}
