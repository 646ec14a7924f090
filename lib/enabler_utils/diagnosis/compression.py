"""Gathers the evidence on compressed weights: the comparison again, with the originals put back."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from enabler_utils.core.storage import files_digest
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.diagnosis.layers.descent import locate_layers
from enabler_utils.errors import EnablerError
from enabler_utils.models.declarations import compression_of, inspect_ir, weight_format_of
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.turn import Stage, stage_of_part
from enabler_utils.verdict.audit.findings import some
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.evidence import Restored
from enabler_utils.verdict.judge import judge
from enabler_utils.verdict.judge.compression import COMPRESSION
from enabler_utils.verdict.precision.audit import narrowing_casts
from enabler_utils.verdict.precision.restoration import (
    Doubt,
    Restoration,
    Unproven,
    restore_from_checkpoint,
    restore_weights,
)
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.runners import compare_runners


def is_compressed(runner: Runner) -> bool:
    return runner.kind.runs_ir and compression_of(runner.files) is not None


def share_weights(reference: Runner, candidate: Runner) -> bool:
    def stored(runner: Runner) -> str:
        return files_digest(path.with_suffix(".bin") for path in runner.files.ir_parts.values())

    return reference.folder == candidate.folder or stored(reference) == stored(candidate)


def grade_compression(bench: Bench, comparison: Comparison, checkpoint: Path | None) -> Comparison:
    """With each stage that differs by compression alone `close`. Call it only when compression was declared."""
    sides = (comparison.reference, comparison.candidate)
    diverged = [compared.probe for compared in comparison.probes if compared.verdict is Verdict.DIVERGED]
    if not diverged or not (compressed := [side for side in sides if is_compressed(side)]) or share_weights(*sides):
        return comparison
    other = next((side for side in sides if side not in compressed), None)
    restorations = {side.folder: _restore(bench, side, other, checkpoint) for side in compressed}
    reference, candidate = (
        replace(side, folder=restorations[side.folder].folder) if side in compressed else side for side in sides
    )
    can_rerun = any(restoration.restored for restoration in restorations.values())
    again = compare_runners(bench, reference, candidate, diverged if can_rerun else [], comparison.tolerance)
    unproven = [weight for restoration in restorations.values() for weight in restoration.unproven]
    known = Restored(
        formats=" and ".join(dict.fromkeys(weight_format_of(side.files) for side in compressed)),
        results=None,
        casts=_one_sided_casts(*sides),
        altered=_by_stage(unproven, (Doubt.ALTERED, Doubt.FOREIGN)),
        unproven=_by_stage(unproven, (Doubt.ABSENT, Doubt.METHOD)),
    )

    def graded(compared: ProbeComparison) -> ProbeComparison:
        if not can_rerun:
            return judge(replace(compared.evidence, restored=known), comparison.tolerance)
        proof = again[compared.probe.name]
        evidence = replace(compared.evidence, restored=replace(known, results={r.stage: r for r in proof.stages}))
        judged = judge(evidence.doubting(proof.doubt) if proof.doubt else evidence, comparison.tolerance)
        if judged.verdict is not Verdict.DIVERGED:
            return judged
        # Hypotheses read graphs and rerun the candidate, and only the restored copies let them do so without noise.
        proof = proof.with_diagnoses({result.stage: result.diagnosis for result in judged.stages})
        (proof,) = locate_layers(bench, diagnose(bench, replace(again, probes=(proof,)))).probes
        return judged.with_diagnoses({result.stage: result.diagnosis for result in proof.stages})

    comparison = replace(comparison, probes=tuple(graded(c) if c.probe in diverged else c for c in comparison.probes))
    return comparison.with_warnings(*_about_quality(comparison, known.formats))


def changed_by_compression(compared: ProbeComparison) -> bool:
    """Whether the answer is another, and is the reference's again with the original weights put back."""
    return compared[Stage.GENERATION].harmless == COMPRESSION


def _about_quality(comparison: Comparison, formats: str) -> list[str]:
    if not any(result.harmless == COMPRESSION for compared in comparison.probes for result in compared.stages):
        return []
    changed = [compared.probe.name for compared in comparison.probes if changed_by_compression(compared)]
    which = f" on {len(changed)} of {len(comparison.probes)} probes ({some(changed)})" * (len(comparison.probes) > 1)
    effect = f"changed the answer{which}" if changed else "changed no answer here"
    return [
        f"Compression to {formats} {effect}. `close` says that the difference is only rounding, and not that it is "
        "small. Whether the quality is good enough is a question for `enabler evaluate`."
    ]


def _restore(bench: Bench, runner: Runner, other: Runner | None, checkpoint: Path | None) -> Restoration:
    try:
        if other and other.kind.runs_ir:
            # The checkpoint too, since an fp32 export may have folded two constants that the other keeps apart.
            return restore_weights(runner.folder, [other.folder, *filter(None, [checkpoint])], bench.folder)
        if checkpoint := other.folder if other else checkpoint:
            bench.close()  # an export may follow, which needs the memory
            return restore_from_checkpoint(runner.folder, checkpoint, bench.folder, runner.trust_remote_code)
        reason = "have no originals here, since there is neither a checkpoint nor an fp32 export"
    except EnablerError as error:
        reason = f"could not be compared with their originals: {error}"
    unproven = (Unproven(part, "its weights", Doubt.ABSENT, reason) for part in runner.files.ir_parts)
    return Restoration(runner.folder, 0, tuple(unproven))


def _one_sided_casts(reference: Runner, candidate: Runner) -> dict[Stage, str]:
    """A CPU drops some casts to 16 bits that other devices keep, so a rerun cannot clear them."""
    theirs, ours = (
        {part: casts for part, ir in inspect_ir(side.files).items() if (casts := narrowing_casts(ir.conversions))}
        for side in (reference, candidate)
    )
    return {
        stage: f"the {part} model casts activations to 16 bits ({', '.join(casts)}) on one side only"
        for part, casts in (theirs | ours).items()
        if theirs.get(part) != ours.get(part) and (stage := stage_of_part(part))
    }


def _by_stage(weights: list[Unproven], doubts: Collection[Doubt]) -> dict[Stage, str]:
    described = {}
    for stage in Stage:
        if own := [weight for weight in weights if weight.doubt in doubts and stage_of_part(weight.part) is stage]:
            more = f" ({len(own) - 1} more like it)." if own[1:] else "."
            described[stage] = f"in the {own[0].part} model, {own[0].name} {own[0].detail}{more}"
    return described
