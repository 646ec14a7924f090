"""All that a hypothesis may see of one divergence: traces, model files and reruns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from enabler_utils.diagnosis.settings import AsGenAIReads, Changes, changed_settings, describe_changes, image_file
from enabler_utils.models.declarations import compression_of
from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.assembly import PROMPT_IDS
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Check, StageResult, Verdict
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import ProbeComparison
from enabler_utils.verdict.runners import compare_probe, compare_traces
from enabler_utils.verdict.tolerance import Tolerance

T = TypeVar("T")
IN_A_GRAPH = (Stage.VISION, Stage.LM_INPUTS, Stage.LOGITS)
_CLEAR_DROP, _UNMEASURED_NOISE = 5, 500


class Untestable(Exception):
    """Raised by a hypothesis, or by what it calls. The message goes on from "could not be tested, because"."""


@dataclass(frozen=True)
class Explanation:
    """A hypothesis holds: undoing its cause removes the error."""

    evidence: str
    residual: float | None = 0.0  # the relative error left: 0 where ids or counts become equal, None if not measured
    also: Mapping[str, str] = field(default_factory=dict)  # the evidence of each cause that was undone with it
    fix: str = ""  # where the case shows more than the hypothesis's own place to fix


def answered(trace: Trace) -> Trace:
    """A worker that lacked memory, crashed or hung has proven nothing, and ruled nothing out."""
    if trace.failure and trace.failure.kind not in ("raised", "refused"):
        raise Untestable(trace.failure.message)
    return trace


def _as_read(runner: Runner) -> ModelFiles:
    return AsGenAIReads(runner.folder) if runner.kind.uses_genai_build else runner.files


@dataclass(frozen=True)
class Case:
    bench: Bench
    reference: Runner
    candidate: Runner
    compared: ProbeComparison
    result: StageResult  # with the errors of earlier stages taken out, where that could be done
    tolerance: Tolerance
    checkout: Path | None = None  # of GenAI, in which a fix has its line
    only: str | None = None  # the one failed check to look at, where several are independent
    memo: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False)

    @cached_property
    def reference_files(self) -> ModelFiles:
        return _as_read(self.reference)

    @cached_property
    def candidate_files(self) -> ModelFiles:
        return _as_read(self.candidate)

    def image_changes(self, words: Sequence[str] = ("",)) -> Changes:
        """Of the image settings that have one of the words in their key."""
        found = changed_settings(self.reference_files.preprocessor_config, self.candidate_files.preprocessor_config)
        return {key: values for key, values in found.items() if any(word in key for word in words)}

    def describe_image_changes(self, changes: Changes) -> str:
        theirs, ours = image_file(self.reference_files), image_file(self.candidate_files)
        return describe_changes(ours, changes) + f" in the reference's {theirs}" * (theirs != ours)

    @cached_property
    def failed(self) -> list[Check]:
        """The diverged checks of the first turn that has any. Later turns may only inherit."""
        checks = [check for check in self.result.checks if check.verdict is Verdict.DIVERGED]
        checks = checks or [self.result.decisive]
        return [check for check in checks if check.turn == checks[0].turn and self.only in (None, check.name)]

    @property
    def detail(self) -> str:
        return self.failed[0].detail

    @property
    def error(self) -> float:
        return self.failed[0].error or 1.0

    @cached_property
    def pair(self) -> TurnPair:
        """Where the reference raised, it stands on both sides."""
        trace = self.compared.reference if self.is_blocked else self.result.trace or self.compared.candidate
        return TurnPair(self.compared.probe, self.reference.files, self.compared.reference, trace, self.failed[0].turn)

    @property
    def is_blocked(self) -> bool:
        """By an exception in the reference. The candidate's trace then says nothing."""
        return self.result.verdict is Verdict.BLOCKED

    @property
    def limit(self) -> float:
        """The largest error of a row that is no fault."""
        return self.tolerance.limit

    def run(self, runner: Runner, probe: Probe, *arguments: Any, **options: Any) -> Trace:
        """As `Bench.trace`."""
        return answered(self.bench.trace(runner, probe, *arguments, **options))

    def judged(self, wanted: Trace, found: Trace) -> StageResult:
        """This stage again, on other traces of the probe."""
        results = compare_traces(self.compared.probe, self.reference.files, wanted, found, found, self.tolerance)
        return results[self.result.stage]

    def again(self, candidate: Runner, probe: Probe | None = None, wanted: Trace | None = None) -> StageResult:
        """This stage in a new comparison, without the errors of earlier ones."""
        probe, wanted = probe or self.compared.probe, wanted or self.compared.reference
        compared = compare_probe(self.bench, self.reference, candidate, probe, wanted, self.tolerance)
        answered(compared.candidate)
        result = compared[self.result.stage]
        return result.isolated or result

    @cached_property
    def on_reference_files(self) -> StageResult | None:
        """The stage again, with the candidate on the reference's folder. None where that is no other export."""
        is_another = self.candidate.folder != self.reference.folder and self.reference_files.ir_parts
        again = self.again(replace(self.candidate, folder=self.reference.folder)) if is_another else None
        if again and not again.verdict.passes and not again.diverged:
            raise Untestable("the candidate could not be compared on the reference's files")
        return again

    def need_second_export(self) -> None:
        if not self.reference_files.ir_parts:
            raise Untestable("the reference is a checkpoint, and there is no second export to hold this one against")

    def if_restoring_files_helps(self, evidence: str) -> Explanation | None:
        self.need_second_export()
        again = self.on_reference_files
        return if_passing(f"{evidence}; on the reference's files", again) if again else None

    @property
    def placeholders(self) -> list[int]:
        """How many image tokens the reference's prompt has, and the candidate's. Zeros if either was not seen."""
        token = self.pair.files.image_token_id
        return [int((ids == token).sum()) for ids in self.pair.get(PROMPT_IDS)] if self.pair.has(PROMPT_IDS) else [0, 0]

    def fails(self, prefix: str) -> bool:
        return any(check.name.startswith(prefix) for check in self.failed)

    def fails_only(self, *prefixes: str) -> bool:
        return all(check.name.startswith(prefixes) for check in self.failed)

    @cached_property
    def is_compressed(self) -> bool:
        """Whether the candidate's weights bring noise that no hypothesis can undo."""
        formats = (compression_of(files) for files in (self.reference_files, self.candidate_files))
        return len(set(formats)) > 1

    def removes(self, before: float, after: float) -> bool:
        """Whether an error went down to the noise that this candidate has anyway."""
        noise = max(check.noise or 0 for check in self.failed)
        # Noise is not measured beside a large error. What is left of one must then be small beside it.
        is_noise = after <= self.tolerance.limits(np.array(max(noise, before / _UNMEASURED_NOISE * (not noise))))
        return after < before / _CLEAR_DROP and bool(is_noise or self.is_compressed)

    def if_removed(self, undoing: str, before: float, after: float) -> Explanation | None:
        """`undoing` ends in the subject of "leaves an error of"."""
        return Explanation(f"{undoing} leaves an error of {after:.1e}", after) if self.removes(before, after) else None


def once_per_case(analysis: Callable[[Case], T]) -> Callable[[Case], T]:
    """For an analysis that several hypotheses read."""

    @wraps(analysis)
    def remembered(case: Case) -> T:
        if analysis not in case.memo:
            try:
                case.memo[analysis] = analysis(case)
            except Untestable as reason:
                case.memo[analysis] = reason
        if isinstance(found := case.memo[analysis], Untestable):
            raise found
        return found

    return remembered


def if_testable(analysis: Callable[[Case], T], case: Case) -> T | None:
    """For an analysis that its caller can do without."""
    try:
        return analysis(case)
    except Untestable:
        return None


def if_passing(evidence: str, again: StageResult) -> Explanation | None:
    left = again.decisive.error or 0.0
    return Explanation(f"{evidence}, the error is {left:.1e}", left) if again.verdict.passes else None
