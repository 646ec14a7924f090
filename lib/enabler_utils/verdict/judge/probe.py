"""The verdict on one probe, stage by stage."""

from dataclasses import replace

from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN, Diagnosis
from enabler_utils.verdict.checks import Check, Results, StageResult, Verdict, gravest
from enabler_utils.verdict.evidence import Apart, Evidence, MissingPass, Move, Noise
from enabler_utils.verdict.judge.compression import weigh_compression
from enabler_utils.verdict.judge.isolation import isolate
from enabler_utils.verdict.judge.unmapped import block_unmapped
from enabler_utils.verdict.measures import Distance, Measurement, Pass
from enabler_utils.verdict.results import ProbeComparison
from enabler_utils.verdict.tolerance import DEFAULT, Tolerance

CAST = "hidden_cast"
_OF_CASTS = (CAST, "fp16_overflow")
FIX_CAST = "Find the cast in the model's code, and export with the model loaded in float32 and compression off."
_REPLAYED = (
    "Taps cannot run in the candidate {}. Its stages were seen on the CPU, and each sub-model was then given the same "
    "inputs on the device. Paged attention there, and later turns of a chat, show only in the answers."
)


def judge_probe(evidence: Evidence, tolerance: Tolerance = DEFAULT) -> ProbeComparison:
    """Raises `MissingPass` until the evidence holds each pass that tells a stage's own error from an inherited one."""

    def isolated(keys: tuple[str, ...]) -> Results:
        if not evidence.isolated or keys not in evidence.isolated:
            raise MissingPass(keys)
        return at_face_value(evidence.isolated[keys], tolerance, evidence.noise)

    seen = block_unmapped(at_face_value(evidence.measured, tolerance, evidence.noise))
    results = isolate(seen, None if evidence.isolated is None else isolated, free_running=evidence.probe.has_beams)
    doubts, warnings = evidence.doubts, evidence.warnings
    if restored := evidence.restored:
        proof = restored.proof and judge_probe(restored.proof, tolerance)
        results = weigh_compression(results, restored, proof.results if proof else None)
        doubts += restored.proof.doubts if restored.proof else ()
    if move := evidence.move:
        results = _with_move(results, move, tolerance)
        doubts += move.evidence.doubts
        warnings += move.evidence.warnings if move.replayed is None else (_REPLAYED.format(move.place),)
    diagnosed = (replace(one, diagnosis=evidence.diagnoses.get(one.stage) or one.diagnosis) for one in results.values())
    stages = tuple(_with_narrowing(result, evidence.narrowed.get(result.stage)) for result in diagnosed)
    unused = (one.stage for one in stages if one.verdict is Verdict.NOT_APPLICABLE and one.stage in evidence.narrowed)
    warnings += tuple(f"A request with a picture would diverge ({CAST}): {evidence.narrowed[s]}." for s in unused)
    return with_checks_apart(ProbeComparison(evidence, stages, warnings, next(iter(doubts), None)))


def with_checks_apart(compared: ProbeComparison) -> ProbeComparison:
    for found in compared.evidence.apart:
        stages = tuple(_with_apart(one, found) if one.stage is found.stage else one for one in compared.stages)
        doubt = found.check.detail if found.check.verdict is Verdict.BLOCKED else None
        compared = replace(compared, stages=stages, doubt=compared.doubt or doubt)
    return compared


def _with_move(at_home: Results, move: Move, tolerance: Tolerance) -> Results:
    """The graver of the two verdicts at each stage. A difference at home hides no fault of the move."""
    there = judge_probe(move.evidence, tolerance).results
    for stage, checks in (move.replayed or {}).items():
        there[stage] = StageResult.of(stage, checks, at_home[stage].trace)
        if there[stage].diverged:
            there[stage] = replace(there[stage], origin="own")
            there[Stage.GENERATION] = replace(there[Stage.GENERATION], origin="inherited")

    first = next((moved for moved in there.values() if moved.diverged), None)

    def graver(home: StageResult, moved: StageResult) -> StageResult:
        is_fault = moved is first or (moved.diverged and moved.origin == "own")
        if not is_fault and gravest([home.verdict, moved.verdict]) is home.verdict:
            return home
        checks = tuple(replace(check, detail=f"{move.place}, {check.detail}") for check in moved.checks)
        moved = replace(moved, checks=checks)
        return replace(moved, origin="own", diagnosis=home.diagnosis) if is_fault else moved

    return {stage: graver(home, there[stage]) for stage, home in at_home.items()}


def _with_narrowing(result: StageResult, narrowing: str | None) -> StageResult:
    """A CPU drops some casts that other devices keep. So neither equal numbers nor another fault clears one."""
    if not narrowing or result.verdict in (Verdict.BLOCKED, Verdict.NOT_APPLICABLE):
        return result
    found = Diagnosis(CAST, f"{narrowing}. It need not show on this CPU, and can on another device", fix=FIX_CAST)
    if result.diverged and (known := result.diagnosis):
        is_named = any(one.cause in _OF_CASTS for one in (known, *known.also))
        return result if is_named else replace(result, diagnosis=known.besides(found))
    return _led_by(Check(f"{result.stage}/precision", Verdict.DIVERGED, narrowing), found, result)


def _with_apart(result: StageResult, found: Apart) -> StageResult:
    known, checks = result.diagnosis, (*result.checks, found.check)
    if not found.diagnosis:
        return replace(result, checks=checks) if found.check.verdict is not Verdict.BLOCKED else result
    if not (known and result.diverged) or known.cause == UNKNOWN or result.origin == "inherited":
        return _led_by(found.check, found.diagnosis, result)
    return replace(result, checks=checks, origin="own", diagnosis=known.besides(found.diagnosis))


def _led_by(check: Check, found: Diagnosis, result: StageResult) -> StageResult:
    """The stage with this failure first, and then the cause that it already had."""
    checks, diagnosis = (check, *result.checks), found.besides(result.diagnosis)
    return StageResult(result.stage, Verdict.DIVERGED, checks, "own", trace=result.trace, diagnosis=diagnosis)


def at_face_value(measured: Pass, tolerance: Tolerance = DEFAULT, noise: Noise | None = None) -> Results:
    """Each stage by its own numbers, with no word on where a difference comes from."""

    def check(found: Measurement) -> Check:
        if not isinstance(found, Distance):
            return found
        rows = (noise or {}).get((found.turn, found.key))
        return tolerance.check(found, None if rows is None else rows[found.rows])

    return {stage: StageResult.of(stage, map(check, found.all), found.trace) for stage, found in measured.items()}
