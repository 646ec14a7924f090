"""What a comparison's verdict speaks for, and what it does not."""

from collections.abc import Iterator, Sequence

from enabler_utils.core.store.edits import describe_edits
from enabler_utils.core.words import counted
from enabler_utils.models.declarations import compression_of
from enabler_utils.models.export import export_command, export_edits
from enabler_utils.models.video import takes_video
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.runners.runner import STRICT, Runner
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.audit.findings import Audit, some
from enabler_utils.verdict.audit.sameness import same_weights
from enabler_utils.verdict.records import ComparisonRecord
from enabler_utils.verdict.results import Comparison, Coverage
from enabler_utils.verdict.serving import coverage as serving

CHAT, PICTURES, RESIZE = ESSENTIALS = ("a chat", "two pictures", "a resize")
_IN_THE_SUITE = {CHAT: "chat-three-turns", PICTURES: "two-images-different"}


def probes_left_out(comparisons: Sequence[ComparisonRecord]) -> set[str]:
    """Those of the full suite that the model itself cannot take."""
    return {name for one in comparisons for name in one.get("beyond_the_model", ())}


def lacking_essentials(comparisons: Sequence[ComparisonRecord]) -> list[str]:
    """Those that no probe had, although the model takes them."""
    exercised = {kind for one in comparisons for kind in one.get("exercised", ())}
    beyond = probes_left_out(comparisons)
    return [kind for kind in ESSENTIALS if kind not in exercised and _IN_THE_SUITE.get(kind) not in beyond]


def coverage_of(
    comparison: Comparison, audit: Audit, has_checkpoint: bool, export_checked: bool = False, of_dataset: bool = False
) -> Coverage:
    """`export_checked` says that another comparison of the same plan holds the export against PyTorch."""
    is_checked = export_checked or any(not (side.kind.runs_ir or side.kind.remote) for side in _sides(comparison))
    return Coverage(
        tuple(_covered(comparison, audit, has_checkpoint, is_checked)),
        tuple(_not_covered(comparison, audit, has_checkpoint, is_checked, of_dataset)),
        tuple(_essentials(comparison)),
    )


def _essentials(comparison: Comparison) -> Iterator[str]:
    """What most faults of a port need in order to show."""
    probes = [one.probe for one in comparison.probes if one.verdict.passes or one.first_divergence]
    geometry = geometry_of(comparison.reference.files)
    sizes = [picture.size for probe in probes for picture in probe.pictures]
    units = geometry.native if geometry.fixed else (geometry.unit, geometry.unit)
    has = {
        CHAT: any(probe.chat and len(probe.turns) > 1 for probe in probes),
        PICTURES: any(len(turn.pictures) > 1 for probe in probes for turn in probe.turns),
        RESIZE: any(width % units[0] or height % units[1] for width, height in sizes),
    }
    return (name for name, is_there in has.items() if is_there)


def _sides(comparison: Comparison) -> tuple[Runner, Runner]:
    return comparison.reference, comparison.candidate


def _is_strict(comparison: Comparison) -> bool:
    return all(dict(side.properties) == STRICT for side in _sides(comparison))


def _covered(comparison: Comparison, audit: Audit, has_checkpoint: bool, is_checked: bool) -> Iterator[str]:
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
    for folder in (folders := dict.fromkeys(side.folder for side in _sides(comparison))):
        edits = export_edits(folder)
        yield f"the files in {folder}" + f", with your edits: {describe_edits(edits)}" * bool(edits)
    if comparison.in_sequence:
        yield f"{counted(comparison.in_sequence, 'request')} again, one after another on a used pipeline"
    yield from serving.covered(comparison)
    if is_checked and any(side.kind.runs_ir for side in _sides(comparison)):
        yield "the export itself, against PyTorch in float32"
    if not audit.unchecked:
        what = f"the checkpoint's {counted(audit.tensors, 'tensor')} and its" if has_checkpoint else "the IR folder's"
        yield f"an audit of {what} settings ({counted(len(audit.findings), 'finding')})"
    for command in filter(None, map(export_command, folders)):
        yield f"the export that this command gives: {command}"


def _not_covered(
    comparison: Comparison, audit: Audit, has_checkpoint: bool, is_checked: bool, of_dataset: bool
) -> Iterator[str]:
    reference, candidate = comparison.reference, comparison.candidate
    if audit.random_weights:
        yield "trained weights, since these are random"
    if not is_checked:
        is_shared = same_weights(reference.files, candidate.files)
        sides = "both sides run the same IR" if is_shared else "both sides run exports"
        how = "step 3 checks it" if has_checkpoint else "that needs the checkpoint"
        yield f"the export, which was not checked against PyTorch ({sides}, and {how})"
        if is_shared and (stored := compression_of(reference.files)):
            yield f"what compression costs, since both sides share the compressed {stored} weights"
    is_genai = [side.kind.uses_genai_build for side in (reference, candidate)]
    if not any(is_genai) and all(len(side.kind.observes) == len(Stage) for side in (reference, candidate)):
        yield "GenAI's VLMPipeline, which was neither side"
    elif all(is_genai):
        yield "faults that GenAI has on both sides, as in its image preprocessing and its tokenizer"
    yield from serving.not_covered(comparison)
    for side in (one for one in (reference, candidate) if len(one.kind.observes) < len(Stage) and not one.kind.remote):
        yield f"what {side.name} cannot show: {', '.join(stage for stage in Stage if stage not in side.kind.observes)}"
    has_images = any(compared.probe.pictures for compared in comparison.probes)
    rest = ["other prompts and images" if has_images else "images, other prompts"]
    rest += ["sampling"] * all("do_sample" not in compared.probe.decoding for compared in comparison.probes)
    rest += ["a used pipeline"] * (not (comparison.in_sequence or comparison.conditions))
    if takes_video(reference.files) and not any(compared.probe.videos for compared in comparison.probes):
        rest.insert(0, "video")
    rest += ["the device's default precision"] * _is_strict(comparison)
    yield "other requests than the dataset's, and the quality of sampled answers" if of_dataset else ", ".join(rest)
    if audit.unchecked:
        yield "the part of the audit that a warning names"
    if audit.unread:
        yield f"settings that transformers does not read, taken as harmless ({some(audit.unread)})"
