"""The one place where measurements become verdicts."""

from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Check, Results, StageResult, Verdict
from enabler_utils.verdict.evidence import Evidence, Noise
from enabler_utils.verdict.judge.compression import weigh_compression
from enabler_utils.verdict.judge.isolation import isolate
from enabler_utils.verdict.judge.unmapped import block_unmapped
from enabler_utils.verdict.measures import Distance, Measurement, Pass
from enabler_utils.verdict.results import ProbeComparison
from enabler_utils.verdict.tolerance import DEFAULT, Tolerance

_NO_LOGITS = "The logits could not be observed, and equal answers alone prove no match. Compare on CPU."


def judge(evidence: Evidence, tolerance: Tolerance = DEFAULT) -> ProbeComparison:
    """The same evidence and policy always give the same verdicts."""
    rerun = evidence.rerun
    results = isolate(
        block_unmapped(at_face_value(evidence.measured, tolerance, evidence.noise)),
        (lambda keys: at_face_value(rerun(keys), tolerance, evidence.noise)) if rerun else None,
        free_running=evidence.probe.num_beams > 1,
    )
    unseen = [stage for stage, result in results.items() if result.verdict is Verdict.NOT_OBSERVED]
    if evidence.restored:
        results = weigh_compression(results, evidence.restored)
    return ProbeComparison(
        evidence,
        tuple(results.values()),
        (*evidence.warnings, *[f"Not observed, and so not verified: {', '.join(unseen)}."] * bool(unseen)),
        next(iter(evidence.doubts), _NO_LOGITS if Stage.LOGITS in unseen else None),
    )


def at_face_value(measured: Pass, tolerance: Tolerance = DEFAULT, noise: Noise | None = None) -> Results:
    """Each stage by its own numbers, with no word on where a difference comes from."""

    def check(found: Measurement) -> Check:
        if not isinstance(found, Distance):
            return found
        rows = (noise or {}).get((found.turn, found.key))
        return tolerance.check(found, None if rows is None else rows[found.rows])

    return {stage: StageResult.of(stage, map(check, found.all), found.trace) for stage, found in measured.items()}
