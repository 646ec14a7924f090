"""Tells the noise of compressed weights from a fault, by running again with the original weights put back.

No error budget could do it: the noise of int4 is larger than the error of most faults.
"""

import math
from dataclasses import replace
from pathlib import Path

from enabler_utils.comparison.results import Check, Comparison, Diagnosis, ProbeComparison, StageResult, Verdict
from enabler_utils.comparison.runners import compare_runners
from enabler_utils.comparison.traces import RAISED
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.errors import EnablerError
from enabler_utils.ir.declarations import inspect_ir, weight_format_of
from enabler_utils.precision.audit import FIX_CAST, narrowing_casts
from enabler_utils.precision.restoration import Doubt, Restoration, Unproven, restore_from_checkpoint, restore_weights
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.storage import files_digest
from enabler_utils.traces.trace import Stage

COMPRESSION, UNPROVEN, WEIGHTS, CAST = "compression", "compression_unproven", "weights", "hidden_cast"
_FIX_WEIGHTS = "Compress the model again from the same checkpoint, and check that no tool changed the weights after."
_FIX_UNPROVEN = (
    "Give the checkpoint or its fp32 export as the model, and verify the pipeline on an export that is fp32 or "
    "plainly rounded (int8 or int4 without a data set). Judge this export by an accuracy benchmark."
)


def is_compressed(runner: Runner) -> bool:
    return runner.name != "transformers" and weight_format_of(runner.files) != "fp32"


def share_weights(reference: Runner, candidate: Runner) -> bool:
    def stored(runner: Runner) -> str:
        return files_digest(path.with_suffix(".bin") for path in runner.files.ir_parts.values())

    return reference.folder == candidate.folder or stored(reference) == stored(candidate)


def grade_compression(bench: Bench, comparison: Comparison, checkpoint: Path | None) -> None:
    """Make `close` each stage that differs by compression alone. Call it only when compression was declared."""
    sides = (comparison.reference, comparison.candidate)
    diverged = [compared for compared in comparison.probes if compared.verdict is Verdict.DIVERGED]
    if not diverged or not (compressed := [side for side in sides if is_compressed(side)]) or share_weights(*sides):
        return
    other = next((side for side in sides if side not in compressed), None)
    restorations = {side.folder: _restore(bench, side, other, checkpoint) for side in compressed}
    reference, candidate = (
        replace(side, folder=restorations[side.folder].folder) if side in compressed else side for side in sides
    )
    again = diverged
    if any(restoration.restored for restoration in restorations.values()):
        again = compare_runners(bench, reference, candidate, [compared.probe for compared in diverged]).probes
    formats = " and ".join(dict.fromkeys(weight_format_of(side.files) for side in compressed))
    unproven = [weight for restoration in restorations.values() for weight in restoration.unproven]
    casts = _one_sided_casts(*sides)
    for compared, restored in zip(diverged, again, strict=True):
        if restored is not compared:
            _take_verdicts(compared, restored, formats, casts)
        _weigh_unproven(compared, unproven)
        if restored is not compared and compared.verdict is Verdict.DIVERGED:
            _diagnose_restored(bench, compared, Comparison(reference, candidate, [restored]))


def _diagnose_restored(bench: Bench, compared: ProbeComparison, restored: Comparison) -> None:
    """Hypotheses read graphs and rerun the candidate, and only the restored copies let them do so without noise."""
    pairs = list(zip(compared.stages, restored.probes[0].stages, strict=True))
    for result, proof in pairs:
        proof.diagnosis = result.diagnosis
    diagnose(bench, restored)
    for result, proof in pairs:
        result.diagnosis = proof.diagnosis


def _restore(bench: Bench, runner: Runner, other: Runner | None, checkpoint: Path | None) -> Restoration:
    try:
        if other and other.name != "transformers":
            # The checkpoint too, since an fp32 export may have folded two constants that the other keeps apart.
            return restore_weights(runner.folder, [other.folder, *filter(None, [checkpoint])], bench.folder)
        if checkpoint := other.folder if other else checkpoint:
            bench.close()  # an export may follow, which needs the memory
            return restore_from_checkpoint(runner.folder, checkpoint, bench.folder, runner.trust_remote_code)
        reason = "have no originals here, since there is neither a checkpoint nor an fp32 export"
    except EnablerError as error:
        reason = f"could not be held against their originals: {error}"
    unproven = (Unproven(part, "its weights", Doubt.ABSENT, reason) for part in runner.files.ir_parts)
    return Restoration(runner.folder, 0, tuple(unproven))


def _could_be_noise(result: StageResult) -> bool:
    """Rounded weights move floats by a finite amount, and so change answers. They do nothing else."""
    failed = [check for check in result.checks if check.verdict in (Verdict.DIVERGED, Verdict.BLOCKED)]
    if result.stage is Stage.GENERATION:
        return all(check.name != RAISED for check in failed)
    is_float_error = all(check.error is not None and math.isfinite(check.error) for check in failed)
    return is_float_error and result.stage in (Stage.VISION, Stage.LM_INPUTS, Stage.LOGITS)


def _one_sided_casts(reference: Runner, candidate: Runner) -> dict[Stage | None, str]:
    """A CPU drops some casts to 16 bits that other devices keep, so a rerun cannot clear them."""
    theirs, ours = (
        {part: casts for part, ir in inspect_ir(side.files).items() if (casts := narrowing_casts(ir.conversions))}
        for side in (reference, candidate)
    )
    return {
        _stage_of(part): f"the {part} model casts activations to 16 bits ({', '.join(casts)}) on one side only"
        for part, casts in (theirs | ours).items()
        if theirs.get(part) != ours.get(part)
    }


def _take_verdicts(
    compared: ProbeComparison, restored: ProbeComparison, formats: str, casts: dict[Stage | None, str]
) -> None:
    compared.doubt = compared.doubt or restored.doubt
    for result, proof in zip(compared.stages, restored.stages, strict=True):
        if proof.verdict is Verdict.DIVERGED:
            result.verdict, result.harmless, result.origin = Verdict.DIVERGED, None, proof.origin
            result.isolated = proof.isolated or (None if proof.origin == "inherited" else proof)
        elif result.verdict is Verdict.DIVERGED and _could_be_noise(result):
            if proof.verdict.passes and result.stage in casts:
                evidence = f"Compressed weights explain the error on this device, but {casts[result.stage]}."
                result.origin, result.diagnosis = "own", Diagnosis(CAST, evidence, fix=FIX_CAST)
            elif proof.verdict.passes:
                _excuse(result, f"from the rounded weights of the {formats} export", proof)
            else:
                _block(result, f"With the original weights put back, nothing was learnt: {proof.summary}")


def _excuse(result: StageResult, cause: str, proof: StageResult) -> None:
    left = max((check.error for check in proof.checks if check.error is not None), default=None)
    outcome = proof.summary if left is None else f"{left:.1e} is left"

    def excused(check: Check) -> Check:
        name = check.name.split("/", 1)[-1]
        seen = check.detail if check.error is None else f"{name} has an error of {check.error:.1e}"
        detail = f"{seen}, {cause}; with the originals put back, {outcome}"
        return replace(check, verdict=Verdict.CLOSE, detail=detail, harmless=COMPRESSION)

    result.checks = [excused(check) if check.verdict is Verdict.DIVERGED else check for check in result.checks]
    result.verdict, result.harmless = Verdict.CLOSE, COMPRESSION
    if result.isolated and result.isolated.verdict is Verdict.DIVERGED:
        _excuse(result.isolated, cause, proof)


def _block(result: StageResult, reason: str) -> None:
    result.checks = [
        replace(check, verdict=Verdict.BLOCKED, detail=f"{check.detail}. {reason}")
        if check.verdict is Verdict.DIVERGED
        else check
        for check in result.checks
    ]
    result.verdict, result.isolated = Verdict.BLOCKED, None
    result.diagnosis = Diagnosis(UNPROVEN, reason, fix=_FIX_UNPROVEN)


def _stage_of(part: str) -> Stage | None:
    if part.startswith("audio"):
        return None
    return Stage.LOGITS if part == "language" else Stage.LM_INPUTS if part.startswith("text_") else Stage.VISION


def _weigh_unproven(compared: ProbeComparison, unproven: list[Unproven]) -> None:
    """A stage that still differs is the fault of its altered weights, or cannot be judged for its unproven ones."""
    reason, after_fault = None, False
    for result in compared.stages:
        if result.verdict is not Verdict.DIVERGED:
            continue
        is_noisy = _could_be_noise(result.isolated or result)
        may_be_own = result.origin == "own" or (result.origin is None and not after_fault)
        own = [w for w in unproven if _stage_of(w.part) is result.stage and w.doubt is not Doubt.SMALL]
        altered = [weight for weight in own if weight.doubt in (Doubt.ALTERED, Doubt.FOREIGN)]
        if is_noisy and may_be_own and altered:
            evidence = f"Compression does not explain it: {_describe(altered)}"
            result.diagnosis = Diagnosis(WEIGHTS, evidence, fix=_FIX_WEIGHTS)
        elif is_noisy and may_be_own and own:
            reason = f"Compression may explain it, but that cannot be proven: {_describe(own)}"
            _block(result, reason)
        elif is_noisy and reason and not after_fault and (result.origin != "own"):
            _block(result, reason)
        after_fault |= result.verdict is Verdict.DIVERGED


def _describe(weights: list[Unproven]) -> str:
    first, more = weights[0], len(weights) - 1
    return f"in the {first.part} model, {first.name} {first.detail}" + (f" ({more} more like it)." if more else ".")
