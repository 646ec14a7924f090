"""The pixels have other values: by their colours, their filter, or settings that were not read."""

from dataclasses import replace

import numpy as np

from enabler_utils.diagnosis.case import Case, Explanation, if_passing, if_testable, once_per_case
from enabler_utils.diagnosis.diagnose import explain
from enabler_utils.diagnosis.hypothesis import hypothesis
from enabler_utils.diagnosis.mend import overlay, with_variables
from enabler_utils.diagnosis.mend.caller import OUTSIDE_THE_GRAPH, resize_beforehand, resize_outside_the_graph
from enabler_utils.diagnosis.mend.files import as_json, restore_image_settings, spell_out_image_settings, without
from enabler_utils.diagnosis.pixels.colours import CHANNEL_ORDER, CONSTANTS, NORMALIZATION, other_colours, triple
from enabler_utils.diagnosis.pixels.measure import ROUNDING_PEAK, Pixels, comparable_pixels, comparable_tiles
from enabler_utils.diagnosis.pixels.replay import RESIZE_FILTER, other_filter
from enabler_utils.diagnosis.places import OF_THE_FAMILY
from enabler_utils.diagnosis.settings import IMAGES
from enabler_utils.runners.scratch import scratch_folder
from enabler_utils.runners.traces.assembly import PIXELS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN

_NORMALIZE = f"image_mean and image_std in the export's preprocessor_config.json, and `normalize` in {OF_THE_FAMILY}"
_INTERPOLATE = f"the Interpolate that {OF_THE_FAMILY} adds to the graph; or set VISION_PREPROCESS=CPP"
_BY_SETTINGS = [restore_image_settings, spell_out_image_settings]
_NESTED = f"the export: copy the object `image_processor` of processor_config.json into a {IMAGES} beside it"


@once_per_case
def _in_right_colours(case: Case) -> Pixels | None:
    """Some pipelines always resize in their own way, which must not hide a second and larger fault."""
    if (pixels := comparable_pixels(case)) is None:
        return None
    if rest := other_colours(case, pixels):
        return rest
    rest = if_testable(other_filter, case)
    return other_colours(case, rest) if rest and not pixels.agree(rest.reference, rest.candidate) else None


def _if_undone(cause: str, case: Case, rest: Pixels) -> Explanation | None:
    """`rest` is what is left of the pixels. All other causes that were taken out of them go with this one."""
    if cause not in rest.undone or (pixels := comparable_pixels(case)) is None:
        return None
    return pixels.finding(rest.undone[cause], rest.reference, rest.candidate, **without(rest.undone, [cause]))


@hypothesis(Stage.PROCESSOR, prototype="`preprocess`", given=_in_right_colours)
def channel_order(case: Case, rest: Pixels) -> Explanation | None:
    """The colour channels are in another order."""
    return _if_undone(CHANNEL_ORDER, case, rest)


@hypothesis(Stage.PROCESSOR, prototype="`normalize`", genai=_NORMALIZE, settings=CONSTANTS, repairs=_BY_SETTINGS)
def normalization(case: Case) -> Explanation | None:
    """Each channel is scaled and shifted, by the mean and deviation that the evidence gives."""
    rest = _in_right_colours(case)
    return _if_undone(NORMALIZATION, case, rest) if rest and CHANNEL_ORDER not in rest.undone else None


@normalization.test(Stage.PROCESSOR, costly=True)
def _in_any_layout(case: Case) -> Explanation | None:
    is_all = (changes := case.image_changes(CONSTANTS)) and changes == case.image_changes()
    return case.if_restoring_files_helps(case.describe_image_changes(changes)) if is_all else None


@hypothesis(
    Stage.PROCESSOR,
    prototype="`resize`",
    genai="`resize` in visual_language/<family>/classes.cpp. Pillow's filters are in visual_language/clip.cpp; where "
    "a family resizes inside the graph, VISION_PREPROCESS=CPP selects them",
    given=other_filter,
    refines=("graph_resize",),
    costly=True,
    repairs=[restore_image_settings, resize_outside_the_graph, resize_beforehand],
)
def resize_filter(case: Case, rest: Pixels) -> Explanation | None:
    """The picture is resized with another filter, or without antialiasing."""
    return _if_undone(RESIZE_FILTER, case, rest)


@hypothesis(Stage.PROCESSOR, prototype="`resize`", genai=_INTERPOLATE, costly=True, repairs=[resize_outside_the_graph])
def graph_resize(case: Case) -> Explanation | None:
    """GenAI's pixels agree once it resizes outside its graph."""
    if not case.candidate.kind.uses_genai_build or not case.fails(PIXELS):
        return None
    probe, wanted, seen = case.compared.probe, case.compared.reference, case.pair.candidate.tensors[PIXELS]
    if not np.array_equal(case.run(case.candidate, probe, wanted).turns[case.pair.index].tensors[PIXELS], seen):
        return None  # the switch must be the only change
    with with_variables(OUTSIDE_THE_GRAPH):
        again = case.judged(wanted, case.run(case.candidate, probe, wanted))
    return if_passing(f"{case.detail}; with VISION_PREPROCESS=CPP, which resizes outside the graph", again)


@hypothesis(Stage.PROCESSOR, prototype="`preprocess`", given=comparable_tiles)
def pad_value(_: Case, pixels: Pixels) -> Explanation | None:
    """Only the colour of the padding differs."""
    theirs, ours = (np.moveaxis(pixels.levels(side), 1, -1) for side in (pixels.reference, pixels.candidate))
    wrong = (np.abs(ours - theirs) > ROUNDING_PEAK).any(axis=-1)  # [tiles, height, width]
    # Padding is whole rows or columns of a tile, and leaves some of the picture.
    if not wrong.any() or wrong.all() or (wrong != (wrong.all(1, keepdims=True) | wrong.all(2, keepdims=True))).any():
        return None
    if np.ptp(theirs[wrong], axis=0).any() or np.ptp(ours[wrong], axis=0).any():
        return None
    levels = f"{triple(ours[wrong][0])} against {triple(theirs[wrong][0])}"
    evidence = f"{wrong.mean():.0%} of the pixels are padding, with the levels {levels}"
    return pixels.finding(evidence, pixels.reference, np.where(wrong[:, None], pixels.reference, pixels.candidate))


@hypothesis(Stage.PROCESSOR, prototype=_NESTED, overrules=True, repairs=[restore_image_settings])
def settings_ignored(case: Case) -> Explanation | None:
    """The image settings are only nested in `processor_config.json`, so GenAI takes its own defaults."""
    files = case.candidate_files
    if files.preprocessor_config or not (nested := files.processor_config.get("image_processor")):
        return None
    with scratch_folder(case.bench.folder / ".scratch") as scratch, case.bench:  # its worker holds the files
        mended = replace(case.candidate, folder=overlay(files.folder, {IMAGES: as_json(nested)}, scratch / "export"))
        again = case.judged(case.compared.reference, case.run(mended, case.compared.probe, case.compared.reference))
        before, after = (result.decisive.error or float("inf") for result in (case.result, again))
        if not again.verdict.passes and not (again.diverged and after < before):
            return None
        rest = explain(replace(case, candidate=mended, result=again)) if again.diverged else None
    evidence = (
        "the image settings are nested in processor_config.json. GenAI ignored that file and took its own defaults, so "
        f"{case.detail}. With the settings in {IMAGES}, {again.summary}"
    )
    also = {one.cause: one.evidence for one in ([rest, *rest.also] if rest else []) if one.cause != UNKNOWN}
    return Explanation(evidence, again.decisive.error or 0.0, also)
