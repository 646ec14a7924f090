"""What a comparison finds, for one probe and for a list of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from enabler_utils.errors import BadInput
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN, Diagnosis
from enabler_utils.verdict.checks import StageResult, Verdict, gravest, json_number
from enabler_utils.verdict.evidence import Evidence
from enabler_utils.verdict.records import CauseRecord, ComparisonRecord, DivergenceRecord, ProbeRecord
from enabler_utils.verdict.tolerance import DEFAULT, Tolerance

T = TypeVar("T")


def _named(kind: str, name: str, known: dict[str, T]) -> T:
    if name not in known:
        raise BadInput(f"There is no {kind} {name!r}. Valid choices: {', '.join(known)}.")
    return known[name]


@dataclass(frozen=True)
class ProbeComparison:
    evidence: Evidence = field(repr=False)  # to be judged again once more is known
    stages: tuple[StageResult, ...]
    warnings: tuple[str, ...] = ()
    doubt: str | None = None  # why agreement would prove nothing
    accepted: str | None = None  # the user's reason to accept its divergence

    @property
    def probe(self) -> Probe:
        return self.evidence.probe

    @property
    def reference(self) -> Trace:
        return self.evidence.reference

    @property
    def candidate(self) -> Trace:
        """Running free."""
        return self.evidence.candidate

    def __getitem__(self, stage: str) -> StageResult:
        return _named("stage", stage, {result.stage.value: result for result in self.stages})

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

    @property
    def faults(self) -> list[StageResult]:
        """The first divergence, and each later one that has an error of its own."""
        first = self.first_divergence
        return [result for result in self.stages if result is first or (result.diverged and result.origin == "own")]

    def with_diagnoses(self, found: Mapping[Stage, Diagnosis | None]) -> Self:
        stages = (replace(result, diagnosis=found.get(result.stage, result.diagnosis)) for result in self.stages)
        return replace(self, stages=tuple(stages))

    def describe_divergence(self) -> DivergenceRecord | None:
        if (first := self.first_divergence) is None:
            return None
        diagnosis = first.diagnosis or Diagnosis(UNKNOWN, first.summary)
        return {
            "stage": first.stage.value,
            **_cause_record(diagnosis),
            "layer": diagnosis.descent.layer if diagnosis.descent else None,
            "layer_evidence": diagnosis.descent.account if diagnosis.descent else None,
            "also": [_cause_record(further) for further in diagnosis.also],
            "ruled_out": list(diagnosis.ruled_out),
            "untested": dict(diagnosis.untested),
            "observed": first.summary,
            "probe": self.probe.name,
        }

    def as_dict(self) -> ProbeRecord:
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


def _cause_record(found: Diagnosis) -> CauseRecord:
    return {"cause": found.cause, "evidence": found.evidence, "residual": json_number(found.residual), "fix": found.fix}


@dataclass(frozen=True)
class Coverage:
    """What a verdict speaks for, and what it does not."""

    covers: tuple[str, ...] = ()
    not_covered: tuple[str, ...] = ()


@dataclass(frozen=True)
class Comparison:
    """Two runners on a list of probes."""

    reference: Runner
    candidate: Runner
    probes: tuple[ProbeComparison, ...]
    tolerance: Tolerance = DEFAULT
    coverage: Coverage = field(default_factory=Coverage)
    remarks: tuple[str, ...] = ()  # warnings that concern no probe in particular

    def with_warnings(self, *warnings: str) -> Self:
        return replace(self, remarks=(*self.remarks, *warnings))

    def accepting(self, reasons: Mapping[str, str]) -> Self:
        """With the user's reason on each probe of these names that does not pass."""
        failing = (Verdict.DIVERGED, Verdict.BLOCKED)
        probes = (replace(c, accepted=reasons.get(c.probe.name)) if c.verdict in failing else c for c in self.probes)
        return replace(self, probes=tuple(probes))

    def __getitem__(self, probe: str) -> ProbeComparison:
        return _named("probe", probe, {compared.probe.name: compared for compared in self.probes})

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
        return list(
            dict.fromkeys([*(warning for compared in self.probes for warning in compared.warnings), *self.remarks])
        )

    def stage(self, stage: Stage) -> StageResult:
        """The gravest result of any probe at that stage."""
        results = [compared[stage] for compared in self._counted or self.probes]
        worst = gravest(result.verdict for result in results)
        return max((r for r in results if r.verdict is worst), key=lambda result: result.decisive.error or 0)

    def as_dict(self) -> ComparisonRecord:
        first = self.first_diverged
        return {
            "verdict": self.verdict.value,
            "reference": self.reference.name,
            "candidate": self.candidate.name,
            "first_divergence": first.describe_divergence() if first else None,
            "stages": [self.stage(stage).as_dict() for stage in Stage],
            "blocker": self.blocker,
            "warnings": self.warnings,
            "coverage": {"covers": list(self.coverage.covers), "not_covered": list(self.coverage.not_covered)},
            "tolerance": self.tolerance.chosen,
            "probes": [compared.as_dict() for compared in self.probes],
            "provenance": {
                "reference": _provenance(compared.reference for compared in self.probes),
                "candidate": _provenance(compared.candidate for compared in self.probes),
            },
        }


def _provenance(traces: Iterable[Trace]) -> dict[str, Any]:
    fullest = max((trace.info for trace in traces), key=len)
    return {key: value for key, value in fullest.items() if key not in ("seconds", "load_seconds", "purpose", "code")}
