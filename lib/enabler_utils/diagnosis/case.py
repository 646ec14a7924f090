"""All that a hypothesis may see of one divergence: traces, model files and reruns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from enabler_utils.diagnosis.settings import AsGenAIReads, Changes, changed_settings, describe_changes, image_file
from enabler_utils.models.declarations import compression_of
from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.verdict.checks import Check, StageResult, Verdict
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import ProbeComparison
from enabler_utils.verdict.runners import compare_traces
from enabler_utils.verdict.tolerance import Tolerance

T = TypeVar("T")
_CLEAR_DROP = 5
_UNMEASURED_NOISE = 500


class Untestable(Exception):
    """Raised by a hypothesis, or by what it calls. The message goes on from "could not be tested, because"."""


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
    only: str | None = None  # the one failed check to look at, where several are independent
    memo: dict[Callable[..., Any], Any] = field(default_factory=dict)

    @cached_property
    def reference_files(self) -> ModelFiles:
        return _as_read(self.reference)

    @cached_property
    def candidate_files(self) -> ModelFiles:
        return _as_read(self.candidate)

    @cached_property
    def image_changes(self) -> Changes:
        return changed_settings(self.reference_files.preprocessor_config, self.candidate_files.preprocessor_config)

    def describe_image_changes(self, changes: Changes) -> str:
        theirs, ours = image_file(self.reference_files), image_file(self.candidate_files)
        return describe_changes(ours, changes) + f" in the reference's {theirs}" * (theirs != ours)

    @cached_property
    def failed(self) -> list[Check]:
        """The diverged checks of the first turn that has any. Later turns may only inherit."""
        checks = [check for check in self.result.checks if check.verdict is Verdict.DIVERGED]
        checks = checks or [self.result.decisive]
        return [check for check in checks if check.turn == checks[0].turn and self.only in (None, check.name)]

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
        """As `Bench.trace`. A worker that lacked memory, crashed or hung has ruled nothing out."""
        trace = self.bench.trace(runner, probe, *arguments, **options)
        if trace.failure and trace.failure.kind not in ("raised", "refused"):
            raise Untestable(trace.failure.message)
        return trace

    def judged(self, wanted: Trace, found: Trace) -> StageResult:
        """This stage again, on other traces of the probe."""
        results = compare_traces(self.compared.probe, self.reference.files, wanted, found, found, self.tolerance)
        return results[self.result.stage]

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
