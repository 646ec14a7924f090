"""Gathers the evidence on compressed weights: the comparison again, with the originals put back."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from enabler_utils.core.storage import files_digest
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.diagnosis.layers.descent import locate_layers
from enabler_utils.errors import EnablerError
from enabler_utils.models.declarations import compression_of, weight_format_of
from enabler_utils.probes.probe import Probe
from enabler_utils.quality.answers import Answers
from enabler_utils.quality.evaluation import loss_on_probes
from enabler_utils.quality.gate import Thresholds
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.turn import Stage, stage_of_part
from enabler_utils.verdict.acceptance import Entry
from enabler_utils.verdict.audit.findings import some
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.evidence import Restored
from enabler_utils.verdict.judge.compression import COMPRESSION, with_loss
from enabler_utils.verdict.judge.probe import judge_probe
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


def grade_compression(
    bench: Bench,
    comparison: Comparison,
    checkpoint: Path | None,
    limits: Thresholds,
    accepted: Mapping[str, Entry] | None = None,
) -> Comparison:
    """With each stage that differs by compression alone `close`. Call it only when compression was declared."""
    sides, tolerance = (comparison.reference, comparison.candidate), comparison.tolerance
    diverged = [compared.probe for compared in comparison.probes if compared.verdict is Verdict.DIVERGED]
    if not diverged or not (compressed := _compressed_apart(comparison)):
        return comparison
    other = next((side for side in sides if side not in compressed), None)
    restorations = {side.folder: _restore(bench, side, other, checkpoint) for side in compressed}
    reference, candidate = (
        replace(side, folder=restorations[side.folder].folder) if side in compressed else side for side in sides
    )
    rerun = diverged if any(one.restored for one in restorations.values()) else []
    again = compare_runners(bench, reference, candidate, rerun, tolerance, accepted=accepted, repeating=True)
    proofs = {one.probe.name: one for one in again.probes}
    unproven = [weight for one in restorations.values() for weight in one.unproven]
    known = Restored(
        _formats(compressed),
        altered=_by_stage(unproven, (Doubt.ALTERED, Doubt.FOREIGN)),
        unproven=_by_stage(unproven, (Doubt.ABSENT, Doubt.METHOD)),
    )

    def graded(compared: ProbeComparison) -> ProbeComparison:
        proof = proofs.get(compared.probe.name)
        restored = replace(known, proof=proof.evidence if proof else None)
        judged = judge_probe(replace(compared.evidence, restored=restored), tolerance)
        if not proof or proof.verdict is not Verdict.DIVERGED:
            return judged
        # Hypotheses read graphs and rerun the candidate, and only the restored copies let them do so without noise.
        proof = proof.with_diagnoses({result.stage: result.diagnosis for result in judged.stages})
        (proof,) = locate_layers(bench, diagnose(bench, replace(again, probes=(proof,)))).probes
        return judged.with_diagnoses({result.stage: result.diagnosis for result in proof.stages})

    found = {one.probe.name: graded(one) for one in comparison.probes if one.probe in diverged}

    def weigh(probes: list[Probe], theirs: Runner, ours: Runner, said: str) -> None:
        if probes and (loss := loss_on_probes(Answers(bench), theirs, ours, probes, limits)):
            for name in (probe.name for probe in probes):
                found[name] = judge_probe(with_loss(found[name], loss, said), tolerance)

    rounded = [one.probe for one in found.values() if one.verdict.passes]
    excusable = [one.probe for one in found.values() if not one.verdict.passes and one.may_pass(accepted or {})]
    weigh(rounded, *sides, f"It differs only by the rounded weights of the {known.formats} export.")
    # An accepted difference hides the rounding behind it, so that is measured against the restored copy.
    for side, copy in zip(sides, (reference, candidate), strict=True):
        if side in compressed and restorations[side.folder].restored:
            weigh(excusable, copy, side, "The rounded weights were held against the export with its original ones.")
    in_sequence = [one for one in again.probes if one.probe not in diverged]  # which only a restored copy can show
    in_sequence = list(diagnose(bench, replace(again, probes=tuple(in_sequence))).probes)
    probes = (*(found.get(one.probe.name, one) for one in comparison.probes), *in_sequence)
    comparison = replace(comparison, probes=probes, in_sequence=comparison.in_sequence + again.in_sequence)
    return comparison.with_warnings(*_about_quality(comparison, known.formats))


def leave_compression_to_dataset(comparison: Comparison) -> Comparison:
    """No originals are put back, which would take the disk and the memory of an fp32 export."""
    if not (compressed := _compressed_apart(comparison)):
        return comparison
    known = Restored(_formats(compressed), left_to_dataset=True)
    probes = (judge_probe(replace(one.evidence, restored=known), comparison.tolerance) for one in comparison.probes)
    return replace(comparison, probes=tuple(probes))


def _compressed_apart(comparison: Comparison) -> list[Runner]:
    """The sides that have compressed weights which the other lacks."""
    sides = (comparison.reference, comparison.candidate)
    compressed = [side for side in sides if is_compressed(side)]
    return [] if compressed and share_weights(*sides) else compressed


def _formats(compressed: list[Runner]) -> str:
    return " and ".join(dict.fromkeys(weight_format_of(side.files) for side in compressed))


def changed_by_compression(compared: ProbeComparison) -> bool:
    """Whether the answer is another, and is the reference's again with the original weights put back."""
    return compared[Stage.GENERATION].harmless == COMPRESSION


def _about_quality(comparison: Comparison, formats: str) -> list[str]:
    if not any(r.harmless == COMPRESSION for one in comparison.probes if one.verdict.passes for r in one.stages):
        return []
    changed = [compared.probe.name for compared in comparison.probes if changed_by_compression(compared)]
    which = f" on {len(changed)} of {len(comparison.probes)} probes ({some(changed)})" * (len(comparison.probes) > 1)
    effect = f"changed the answer{which}" if changed else "changed no answer here"
    return [
        f"Compression to {formats} {effect}. That is only rounding, and within the quality gate's limits on these "
        "probes. Whether the quality is good enough on your own requests is a question for `enabler evaluate`."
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


def _by_stage(weights: list[Unproven], doubts: Collection[Doubt]) -> dict[Stage, str]:
    described = {}
    for stage in Stage:
        if own := [weight for weight in weights if weight.doubt in doubts and stage_of_part(weight.part) is stage]:
            more = f" ({len(own) - 1} more like it)." if own[1:] else "."
            described[stage] = f"in the {own[0].part} model, {own[0].name} {own[0].detail}{more}"
    return described
