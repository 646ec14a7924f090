"""What a comparison finds, for one probe and for a list of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from typing import Any, Self, TypeVar

from enabler_utils.errors import BadInput
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.serving import GENAI_TENSORS, OF_ONE_PROBE, PEFT_TENSORS
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.runners.worker.messages import MENDED_BEAMS, TIES
from enabler_utils.verdict.acceptance import Difference, Entry, entry_for, has_entry
from enabler_utils.verdict.cause import UNKNOWN, Diagnosis
from enabler_utils.verdict.checks import Check, Results, StageResult, Verdict, gravest, json_number, overall
from enabler_utils.verdict.evidence import Evidence
from enabler_utils.verdict.records import CauseRecord, ComparisonRecord, DivergenceRecord, ProbeRecord
from enabler_utils.verdict.tolerance import DEFAULT, Tolerance
from enabler_utils.verdict.vocabulary import legible

T = TypeVar("T")
EXPORT, PORT, SUITE = "export", "port", "suite"  # whose fault a comparison shows. The full suite checks both


def _named(kind: str, name: str, known: dict[str, T]) -> T:
    if name not in known:
        raise BadInput(f"There is no {kind} {name!r}. Valid choices: {', '.join(known)}.")
    return known[name]


@dataclass(frozen=True, repr=False)
class ProbeComparison:
    evidence: Evidence  # to be judged again once more is known
    stages: tuple[StageResult, ...]
    warnings: tuple[str, ...] = ()
    doubt: str | None = None  # why agreement would prove nothing
    accepted: str | None = None  # the user's reason to accept its divergence
    advice: str = ""  # on an entry of accepted_differences that does not fit

    def __repr__(self) -> str:
        return f"<ProbeComparison {self.probe.name!r}: {self.verdict}>"

    @property
    def probe(self) -> Probe:
        return self.evidence.probe

    @property
    def reference(self) -> Trace:
        return self.evidence.reference

    @property
    def candidate(self) -> Trace:
        """Running free."""
        return (self.evidence.move.evidence if self.evidence.move else self.evidence).candidate

    @property
    def results(self) -> Results:
        return {result.stage: result for result in self.stages}

    @property
    def has_other_answer(self) -> bool:
        """By the ids where both sides show them, and else by the text: GenAI shows no ids of a beam search."""
        return len(self.reference.turns) != len(self.candidate.turns) or any(
            legible(a.text or "") != legible(b.text or "") if a.ids is None or b.ids is None else a.ids != b.ids
            for a, b in zip(self.reference.turns, self.candidate.turns, strict=True)
        )

    @property
    def unseen(self) -> list[Stage]:
        """The stages that both runners can show, and did not."""
        missing = (result.stage for result in self.stages if result.verdict is Verdict.NOT_OBSERVED)
        return [stage for stage in missing if stage in self.evidence.observable]

    @property
    def differences(self) -> list[Difference]:
        """All that stands between this probe and a pass, as the user would have to accept it."""
        blocked = [result for result in self.stages if result.verdict is Verdict.BLOCKED][:1]
        found = [
            (result.stage, cause)
            for result in self.faults + blocked
            for cause in _causes(result.diagnosis) or [UNKNOWN if result.diverged else result.verdict.value]
        ]
        # An exception may hide any stage, and another fault the later ones.
        hidden = set(Stage) if found and (self.reference.failure or self.candidate.failure) else set()
        hidden |= set(dropwhile(lambda stage: stage not in dict(found), Stage))
        unseen = [(stage, Verdict.NOT_OBSERVED.value) for stage in self.unseen if stage not in hidden]
        return list(dict.fromkeys([*found, *unseen]))

    def __getitem__(self, stage: str) -> StageResult:
        return _named("stage", stage, {result.stage.value: result for result in self.stages})

    @property
    def verdict(self) -> Verdict:
        verdict = gravest(result.verdict for result in self.stages)
        if verdict is Verdict.NOT_OBSERVED or (verdict.passes and (self.doubt or self.unseen)):
            return Verdict.BLOCKED
        is_whole = len(self.evidence.observable) == len(Stage) or not any(
            result.verdict is Verdict.NOT_OBSERVED for result in self.stages
        )
        return Verdict.CLOSE if verdict is Verdict.MATCH and not is_whole else verdict

    def may_pass(self, accepted: Mapping[str, Entry]) -> bool:
        """Before its causes are known. Such a probe needs every further check, since the judge may accept it."""
        return self.verdict.passes or (has_entry(accepted, self.probe.name) and not self.candidate.failure)

    @property
    def first_divergence(self) -> StageResult | None:
        return next((result for result in self.stages if result.verdict is Verdict.DIVERGED), None)

    @property
    def blocker(self) -> str | None:
        if self.verdict is not Verdict.BLOCKED:
            return None
        if blocked := next((result for result in self.stages if result.verdict is Verdict.BLOCKED), None):
            found = blocked.diagnosis
            is_news = found and found.evidence not in blocked.summary
            return blocked.summary + (f" ({found.cause}: {found.evidence}. {found.fix})" if found and is_news else "")
        if self.doubt or not self.unseen:
            return self.doubt or "Nothing was observed."
        unseen = "; ".join(self[stage].summary for stage in self.unseen)
        return (
            f"Not observed, and so not verified: {', '.join(self.unseen)} ({unseen}). To go on without that, add to "
            f"accepted_differences: {entry_for(self.probe.name, self.differences)}"
        )

    @property
    def faults(self) -> list[StageResult]:
        """The first divergence, and each later one that has an error of its own."""
        first = self.first_divergence
        return [result for result in self.stages if result is first or (result.diverged and result.origin == "own")]

    def with_diagnoses(self, found: Mapping[Stage, Diagnosis | None]) -> Self:
        if self.evidence.move:  # a stage may have one fault on the CPU, and another on the device
            found = {stage: one and one.besides(self[stage].diagnosis) for stage, one in found.items()}
        stages = (replace(result, diagnosis=found.get(result.stage, result.diagnosis)) for result in self.stages)
        evidence = replace(self.evidence, diagnoses={**self.evidence.diagnoses, **found})
        return replace(self, evidence=evidence, stages=tuple(stages))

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
        traces = {"reference": self.reference, "candidate": self.candidate}
        return {
            "name": self.probe.name,
            "prompts": [str(turn) for turn in self.probe.turns],
            "verdict": self.verdict.value,
            "first_divergence": self.describe_divergence(),
            "blocker": self.blocker,
            "accepted": self.accepted,
            "to_accept": entry_for(self.probe.name, self.differences) if self.differences else None,
            "stages": [result.as_dict() for result in self.stages],
            "answers": {side: [turn.text for turn in trace.turns] for side, trace in traces.items()},
            "traces": [trace.folder.name for trace in traces.values() if trace.folder],
            "seconds": {side: trace.info.get("seconds") for side, trace in traces.items()},
        }


def _causes(found: Diagnosis | None) -> list[str]:
    return [found.cause, *(further.cause for further in found.also)] if found else []


def _cause_record(found: Diagnosis) -> CauseRecord:
    return {"cause": found.cause, "evidence": found.evidence, "residual": json_number(found.residual), "fix": found.fix}


@dataclass(frozen=True)
class Coverage:
    """What a verdict speaks for, and what it does not."""

    covers: tuple[str, ...] = ()
    not_covered: tuple[str, ...] = ()
    exercised: tuple[str, ...] = ()  # which of the essential kinds of request were among the probes
    beyond_the_model: tuple[str, ...] = ()  # the probes of the full suite that the reference cannot take


@dataclass(frozen=True, repr=False)
class Comparison:
    """Two runners on a list of probes."""

    reference: Runner
    candidate: Runner
    probes: tuple[ProbeComparison, ...]
    tolerance: Tolerance = DEFAULT
    coverage: Coverage = field(default_factory=Coverage)
    remarks: tuple[str, ...] = ()  # warnings that concern no probe in particular
    role: str = PORT
    on_twin: bool = False
    in_sequence: int = 0  # how many of the probes also ran one after another on a pipeline
    conditions: tuple[Check, ...] = ()  # of serving. Those that do not pass are among the probes too

    def __repr__(self) -> str:
        return f"<Comparison {self.label}: {self.verdict}, on {[compared.probe.name for compared in self.probes[:9]]}>"

    def with_warnings(self, *warnings: str) -> Self:
        return replace(self, remarks=(*self.remarks, *warnings))

    def __getitem__(self, probe: str) -> ProbeComparison:
        return _named("probe", probe, {compared.probe.name: compared for compared in self.probes})

    @property
    def title(self) -> str:
        return f"{self.reference.name} against {self.candidate.name}"

    @property
    def label(self) -> str:
        return self.title + " (full suite)" * (self.role == SUITE) + " on the twin" * self.on_twin

    @property
    def _counted(self) -> list[ProbeComparison]:
        return [compared for compared in self.probes if not compared.accepted]

    @property
    def verdict(self) -> Verdict:
        return overall(Verdict.CLOSE if compared.accepted else compared.verdict for compared in self.probes)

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
        accepted = (
            f"Accepted: {c.probe.name} is {c.verdict} in {self.label}. {c.accepted}" for c in self.probes if c.accepted
        )
        return list(
            dict.fromkeys([*(w for compared in self.probes for w in compared.warnings), *self.remarks, *accepted])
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
            "label": self.label,
            "role": self.role,
            "reference": self.reference.name,
            "candidate": self.candidate.name,
            "first_divergence": first.describe_divergence() if first else None,
            "stages": [self.stage(stage).as_dict() for stage in Stage],
            "blocker": self.blocker,
            "warnings": self.warnings,
            "coverage": {"covers": list(self.coverage.covers), "not_covered": list(self.coverage.not_covered)},
            "tolerance": self.tolerance.chosen,
            "exercised": list(self.coverage.exercised),
            "beyond_the_model": list(self.coverage.beyond_the_model),
            "conditions": [check.as_dict() for check in self.conditions],
            "probes": [compared.as_dict() for compared in self.probes],
            "provenance": {
                "reference": _provenance(compared.reference for compared in self.probes),
                "candidate": _provenance(compared.candidate for compared in self.probes),
            },
        }


def _provenance(traces: Iterable[Trace]) -> dict[str, Any]:
    fullest = max((trace.info for trace in traces), key=len)
    left_out = (
        "seconds",
        "load_seconds",
        "purpose",
        "code",
        TIES,
        MENDED_BEAMS,
        *OF_ONE_PROBE,
        PEFT_TENSORS,
        GENAI_TENSORS,
    )
    return {key: value for key, value in fullest.items() if key not in left_out}
