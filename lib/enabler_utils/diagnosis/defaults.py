"""Answers "compression, runtime setting or bug?" by going from deployment defaults back to f32, a setting at a time."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from enabler_utils.diagnosis.compression import is_compressed, share_weights
from enabler_utils.models.declarations import weight_format_of
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import STRICT, Runner
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import StageResult
from enabler_utils.verdict.judge.compression import COMPRESSION
from enabler_utils.verdict.judge.probe import at_face_value
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.runners import compare_probe, compare_traces

RUNTIME_SETTING, BUG, DEVICE, OVERFLOW = "runtime_setting", "bug", "device", "fp16_overflow"


@dataclass(frozen=True)
class Trial:
    label: str
    properties: dict[str, str]
    errors: dict[str, float]  # by stage, against the reference; the largest of any probe
    answers_changed: int  # probes whose answer is not the reference's
    failure: str | None
    restored: str | None = None  # the setting that returned to strict with this trial
    effect: float | None = None  # how far that moved the candidate's own tensors


@dataclass(frozen=True)
class DeploymentFindings:
    trials: tuple[Trial, ...]
    causes: tuple[str, ...]
    settings: tuple[str, ...]  # those to blame, the one with the largest effect first
    answer: str

    def as_dict(self) -> dict[str, Any]:
        def storable(value: float | None) -> float | str | None:
            return value if value is None or math.isfinite(value) else str(value)  # JSON has no infinity

        trials = [
            {**asdict(t), "errors": {stage: storable(e) for stage, e in t.errors.items()}, "effect": storable(t.effect)}
            for t in self.trials
        ]
        return {**asdict(self), "trials": trials}


def explain_deployment(bench: Bench, comparison: Comparison) -> DeploymentFindings:
    """`comparison` ran under strict settings, and has been graded for compression. It is left as it is."""
    usable = [compared for compared in comparison.probes if not compared.reference.failure]
    has_settings = comparison.candidate.kind.runs_ir
    trials = list(_trials(bench, comparison, usable)) if usable and has_settings else []
    limit = comparison.tolerance.limit
    blamed = sorted((t for t in trials if (t.effect or 0) > limit), key=lambda t: -(t.effect or 0))
    causes, sentences = _under_strict_settings(comparison)
    if blamed:
        causes.append(RUNTIME_SETTING)
    sentences.append(_about_settings(trials, blamed, comparison.candidate, limit))
    settings = tuple(trial.restored for trial in blamed if trial.restored)
    return DeploymentFindings(tuple(trials), tuple(causes), settings, " ".join(sentences))


def _trials(bench: Bench, comparison: Comparison, probes: list[ProbeComparison]) -> Iterable[Trial]:
    properties = {name: value for name, value in comparison.candidate.properties.items() if name not in STRICT}
    earlier: list[ProbeComparison] = []
    for setting in (None, *STRICT):
        properties = {**properties, **({setting: STRICT[setting]} if setting else {})}
        runner = replace(comparison.candidate, properties=properties)
        runs = [compare_probe(bench, comparison.reference, runner, one.probe, one.reference) for one in probes]
        results = [at_face_value(run.evidence.measured) for run in runs]
        failure = next((run.candidate.failure.message for run in runs if run.candidate.failure), None)
        changed = sum(stages[Stage.GENERATION].diverged for stages in results)
        label = f"+ {setting}={STRICT[setting]}" if setting else "deployment defaults"
        effect = max((_effect(before, now, runner) for before, now in zip(earlier, runs, strict=False)), default=None)
        errors = _largest_errors(result for stages in results for result in stages.values())
        yield Trial(label, properties, errors, changed, failure, setting, effect)
        earlier = runs


def _largest_errors(results: Iterable[StageResult]) -> dict[str, float]:
    errors: dict[str, float] = {}
    for stage, error in ((result.stage.value, check.error) for result in results for check in result.checks):
        if error is not None:
            errors[stage] = max(errors.get(stage, 0), error)
    return errors


def _effect(before: ProbeComparison, now: ProbeComparison, runner: Runner) -> float:
    """Measured between the candidate's own runs, since compression or a bug would drown it against the reference."""
    if before.candidate.failure or now.candidate.failure:
        return 0 if before.candidate.failure and now.candidate.failure else math.inf
    earlier, later = (one.evidence.measured[Stage.LOGITS].trace or one.candidate for one in (before, now))
    results = compare_traces(now.probe, runner.files, later, earlier, before.candidate)
    if errors := _largest_errors(results.values()):
        return max(errors.values())
    return math.inf if results[Stage.GENERATION].diverged else 0  # only the answers were seen


def _under_strict_settings(comparison: Comparison) -> tuple[list[str], list[str]]:
    causes, sentences = [], []
    first, candidate = comparison.first_diverged, comparison.candidate
    divergence = first and first.first_divergence
    cause = divergence and divergence.diagnosis and divergence.diagnosis.cause
    if candidate != candidate.moved("CPU", {}) and cause in (RUNTIME_SETTING, DEVICE, OVERFLOW):
        sentences.append("What diverges first comes with the device or ov_config, and passes under strict settings.")
    elif first and divergence:
        causes.append(BUG)
        sentences.append(f"A bug: {first.probe.name} diverges at {divergence.stage} under strict settings too.")
    elif comparison.blocker:
        sentences.append(f"A bug is not ruled out: {comparison.blocker.rstrip('.')}.")
    else:
        sentences.append("No bug shows under strict settings.")
    results = [result for compared in comparison.probes for result in compared.stages]
    if sizes := _largest_errors(result for result in results if result.harmless == COMPRESSION):
        causes.append(COMPRESSION)
        sentences.append(f"Compression: {', '.join(f'{error:.1e} at {stage}' for stage, error in sizes.items())}.")
    elif is_compressed(comparison.candidate) and share_weights(comparison.reference, comparison.candidate):
        sentences.append(
            f"Both sides run the same {weight_format_of(comparison.candidate.files)} weights, so the size of their "
            "compression shows only against transformers or an fp32 export."
        )
    return causes, sentences


def _about_settings(trials: list[Trial], blamed: list[Trial], candidate: Runner, limit: float) -> str:
    if not trials:
        return "No runtime setting was tried, since that needs a candidate on OpenVINO and an answer of the reference."
    if not blamed:
        if failure := trials[0].failure:
            return f"The runtime settings could not be judged: {failure}"
        if Stage.LOGITS not in trials[0].errors:
            return "The deployment defaults changed no answer, but the logits could not be observed."
        return f"On {candidate.device}, no deployment default moves any stage by more than {limit:.0e}."
    effects = ", ".join(f"{trial.label.removeprefix('+ ')} removes an error of {trial.effect:.1e}" for trial in blamed)
    return f"Runtime settings on {candidate.device}: {effects}."
