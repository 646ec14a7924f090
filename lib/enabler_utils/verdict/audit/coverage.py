"""What a comparison's verdict speaks for, and what it does not."""

from collections.abc import Iterator

from enabler_utils.models.declarations import compression_of
from enabler_utils.models.export import export_command
from enabler_utils.models.video import takes_video
from enabler_utils.runners.runner import STRICT, Runner
from enabler_utils.verdict.audit.findings import Audit, counted, some
from enabler_utils.verdict.audit.sameness import same_weights
from enabler_utils.verdict.results import Comparison, Coverage


def coverage_of(comparison: Comparison, audit: Audit, has_checkpoint: bool) -> Coverage:
    return Coverage(
        tuple(_covered(comparison, audit, has_checkpoint)), tuple(_not_covered(comparison, audit, has_checkpoint))
    )


def _sides(comparison: Comparison) -> tuple[Runner, Runner]:
    return comparison.reference, comparison.candidate


def _runs_pytorch(comparison: Comparison) -> list[bool]:
    return [not side.kind.runs_ir for side in _sides(comparison)]


def _is_strict(comparison: Comparison) -> bool:
    return all(dict(side.properties) == STRICT for side in _sides(comparison))


def _covered(comparison: Comparison, audit: Audit, has_checkpoint: bool) -> Iterator[str]:
    probes = [compared.probe for compared in comparison.probes]
    with_images = sum(bool(probe.pictures) for probe in probes)
    kinds = "text only" if not with_images else "with images" if with_images == len(probes) else "text and images"
    if any(probe.videos for probe in probes):
        kinds = "with images and video" if with_images else "with video"
    longest = max(turn.max_new_tokens for probe in probes for turn in probe.turns)
    yield (
        f"{comparison.title} on {counted(len(probes), 'probe')} ({kinds}), for up to {counted(longest, 'new token')}, "
        f"on {comparison.candidate.device}{' in strict f32' * _is_strict(comparison)}"
    )
    if sum(_runs_pytorch(comparison)) == 1:
        yield "the export itself, against PyTorch in float32"
    if not audit.unchecked:
        what = f"the checkpoint's {counted(audit.tensors, 'tensor')} and its" if has_checkpoint else "the IR folder's"
        yield f"an audit of {what} settings ({counted(len(audit.findings), 'finding')})"
    for command in filter(None, map(export_command, {side.folder: None for side in _sides(comparison)})):
        yield f"the export that this command gives: {command}"


def _not_covered(comparison: Comparison, audit: Audit, has_checkpoint: bool) -> Iterator[str]:
    reference, candidate = comparison.reference, comparison.candidate
    if audit.random_weights:
        yield "trained weights, since these are random"
    if not any(_runs_pytorch(comparison)):
        is_shared = same_weights(reference.files, candidate.files)
        sides = "both sides run the same IR" if is_shared else "both sides run exports"
        how = "step 3 and --reference transformers check it" if has_checkpoint else "that needs the checkpoint"
        yield f"the export, which was not checked against PyTorch ({sides}, and {how})"
        if is_shared and (stored := compression_of(reference.files)):
            yield f"what compression costs, since both sides share the compressed {stored} weights"
    is_genai = [side.kind.uses_genai_build for side in (reference, candidate)]
    if not any(is_genai):
        yield "GenAI's VLMPipeline, which was neither side"
    elif all(is_genai):
        yield "faults that GenAI has on both sides, as in its image preprocessing and its tokenizer"
    has_images = any(compared.probe.pictures for compared in comparison.probes)
    rest = ["other prompts and images" if has_images else "images, other prompts", "sampling"]
    if takes_video(reference.files) and not any(compared.probe.videos for compared in comparison.probes):
        rest.insert(0, "video")
    yield ", ".join([*rest, *["the device's default precision"] * _is_strict(comparison)])
    if audit.unchecked:
        yield "the part of the audit that a warning names"
    if audit.unread:
        yield f"settings that transformers does not read, taken as harmless ({some(audit.unread)})"
