"""Tells the noise of compressed weights from a fault, by the run with the original weights put back.

No error budget could do it: the noise of int4 is larger than the error of most faults.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import Diagnosis
from enabler_utils.verdict.checks import RAISED, Check, Results, StageResult, Verdict, gravest
from enabler_utils.verdict.evidence import Apart, Evidence, Restored
from enabler_utils.verdict.results import ProbeComparison

COMPRESSION, UNPROVEN, WEIGHTS = "compression", "compression_unproven", "weights"
_FIX_LOSS = (
    "Export with a wider weight_format. An evaluation with explain_loss measures the loss on your own "
    "requests, and names the layers to keep wider."
)
_FIX_WEIGHTS = "Compress the model again from the same checkpoint, and check that no tool changed the weights after."
_FIX_UNPROVEN = (
    "Give the checkpoint or its fp32 export as the model, and verify the pipeline on an export that is fp32 or "
    "plainly rounded (int8 or int4 without a data set). Judge this export with `enabler evaluate`."
)


def weigh_compression(results: Results, restored: Restored, proof: Results | None) -> Results:
    """Each stage that differs by compression alone becomes `close`, and each that may do so `blocked`."""
    if restored.left_to_dataset:
        return _left_to_dataset(results, restored.formats)
    weighed: Results = {}
    for stage, result in results.items():
        proven = _by_proof(result, proof[stage], restored) if proof else result
        weighed[stage] = _by_weights(proven, restored, earlier=list(weighed.values()))
    return weighed


def with_loss(compared: ProbeComparison, loss: Sequence[Check], said: str) -> Evidence:
    """`close` also says that the quality gate would bear the rounding. `loss` holds its limits that are not kept.

    They count at the first stage that differs by compression, or at the logits where another difference hides it.
    """
    stage = next((result.stage for result in compared.stages if result.harmless == COMPRESSION), Stage.LOGITS)
    check = Check(COMPRESSION, gravest(one.verdict for one in loss), " ".join([said, *(one.detail for one in loss)]))
    return replace(compared.evidence, apart=(*compared.evidence.apart, Apart(stage, check, _FIX_LOSS)))


def _left_to_dataset(results: Results, formats: str) -> Results:
    """What rounding cannot cause still diverges. An answer that follows equal logits is no matter of rounding."""
    weighed: Results = {}
    for stage, result in results.items():
        after_fault = any(one.diverged for one in weighed.values())
        is_decoding = stage is Stage.GENERATION and result.origin == "own" and results[Stage.LOGITS].verdict.passes
        is_noise = result.diverged and _could_be_noise(result) and not after_fault and not is_decoding
        weighed[stage] = (
            _excused(result, f"which the {formats} weights may explain; the dataset judges it") if is_noise else result
        )
    return weighed


def _could_be_noise(result: StageResult) -> bool:
    """Rounded weights move floats by a finite amount, and so change answers. They do nothing else."""
    failed = [check for check in result.checks if check.verdict in (Verdict.DIVERGED, Verdict.BLOCKED)]
    if result.stage is Stage.GENERATION:
        return all(check.name != RAISED for check in failed)
    is_float_error = all(check.error is not None and math.isfinite(check.error) for check in failed)
    return is_float_error and result.stage in (Stage.VISION, Stage.LM_INPUTS, Stage.LOGITS)


def _by_proof(result: StageResult, proof: StageResult, restored: Restored) -> StageResult:
    if proof.diverged:
        isolated = proof.isolated or (None if proof.origin == "inherited" else proof)
        return replace(result, verdict=Verdict.DIVERGED, harmless=None, origin=proof.origin, isolated=isolated)
    if not result.diverged or not _could_be_noise(result):
        return result
    if not proof.verdict.passes:
        return _blocked(result, f"With the original weights put back, the run was blocked: {proof.summary}")
    left = max((check.error for check in proof.checks if check.error is not None), default=None)
    outcome = proof.summary if left is None else f"{left:.1e} is left"
    cause = f"from the rounded weights of the {restored.formats} export; with the originals put back, {outcome}"
    return _excused(result, cause)


def _by_weights(result: StageResult, restored: Restored, earlier: list[StageResult]) -> StageResult:
    """A stage that still differs is the fault of its altered weights, or cannot be judged for its unproven ones."""
    if not result.diverged or not _could_be_noise(result.isolated or result):
        return result
    after_fault = any(one.diverged for one in earlier)
    if result.origin == "own" or (result.origin is None and not after_fault):
        if altered := restored.altered.get(result.stage):
            evidence = f"Compression does not explain it: {altered}"
            return replace(result, diagnosis=Diagnosis(WEIGHTS, evidence, fix=_FIX_WEIGHTS))
        if unproven := restored.unproven.get(result.stage):
            return _blocked(result, f"Compression may explain it, but that cannot be proven: {unproven}")
    undecided = [one.diagnosis for one in earlier if one.diagnosis and one.diagnosis.cause == UNPROVEN]
    if undecided and not after_fault and result.origin != "own":
        return _blocked(result, undecided[-1].evidence)
    return result


def _excused(result: StageResult, cause: str) -> StageResult:
    def excused(check: Check) -> Check:
        name = check.name.split("/", 1)[-1]
        seen = check.detail if check.error is None else f"the error in {name} is {check.error:.1e}"
        return replace(check, verdict=Verdict.CLOSE, detail=f"{seen}, {cause}", harmless=COMPRESSION)

    checks = tuple(excused(check) if check.verdict is Verdict.DIVERGED else check for check in result.checks)
    isolated = result.isolated if result.alone is result else _excused(result.alone, cause)
    return replace(result, verdict=Verdict.CLOSE, harmless=COMPRESSION, checks=checks, isolated=isolated)


def _blocked(result: StageResult, reason: str) -> StageResult:
    checks = tuple(
        replace(check, verdict=Verdict.BLOCKED, detail=f"{check.detail}. {reason}")
        if check.verdict is Verdict.DIVERGED
        else check
        for check in result.checks
    )
    diagnosis = Diagnosis(UNPROVEN, reason, fix=_FIX_UNPROVEN)
    return replace(result, verdict=Verdict.BLOCKED, checks=checks, isolated=None, diagnosis=diagnosis)
