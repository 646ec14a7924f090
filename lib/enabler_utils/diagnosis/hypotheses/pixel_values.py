"""Each pixel is in its place, with another value."""

from dataclasses import replace

import numpy as np

from enabler_utils.diagnosis.case import Case, if_testable, once_per_case
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.diagnosis.mend import with_variables
from enabler_utils.diagnosis.mend.caller import OUTSIDE_THE_GRAPH, resize_beforehand, resize_outside_the_graph
from enabler_utils.diagnosis.mend.settings import restore_image_settings, spell_out_image_settings
from enabler_utils.diagnosis.pixels.colours import (
    CHANNEL_ORDER,
    CONSTANTS,
    NORMALIZATION,
    Undone,
    other_colours,
    triple,
)
from enabler_utils.diagnosis.pixels.measure import ROUNDING_PEAK, Pixels, comparable_pixels, comparable_tiles
from enabler_utils.diagnosis.pixels.replay import RESIZE_FILTER, other_filter
from enabler_utils.diagnosis.reruns import if_restoring_files_helps
from enabler_utils.runners.traces.assembly import PIXELS
from enabler_utils.runners.traces.turn import Stage


@once_per_case
def _colours(case: Case) -> Undone | None:
    """Some pipelines always resize in their own way, which must not hide a second and larger fault."""
    if (pixels := comparable_pixels(case)) is None:
        return None
    if undone := other_colours(case, pixels):
        return undone
    if not (other := if_testable(other_filter, case)) or pixels.agree(other[1], pixels.candidate):
        return None
    undone = other_colours(case, replace(pixels, reference=other[1]))
    return undone and (undone[0] | {RESIZE_FILTER: other[0]}, *undone[1:])


def _if_first(cause: str, case: Case, pixels: Pixels) -> Explanation | None:
    if (undone := _colours(case)) is None:
        return None
    (first, evidence), *others = undone[0].items()
    return pixels.finding(evidence, *undone[1:], dict(others)) if first == cause else None


@hypothesis(CHANNEL_ORDER, Stage.PROCESSOR, prototype="`preprocess`", given=comparable_pixels)
def channel_order(case: Case, pixels: Pixels) -> Explanation | None:
    """The colour channels are in another order."""
    return _if_first(CHANNEL_ORDER, case, pixels)


@hypothesis(
    NORMALIZATION,
    Stage.PROCESSOR,
    given=comparable_pixels,
    prototype="`normalize`",
    genai="image_mean and image_std in the export's preprocessor_config.json, and their use by "
    "`normalize` in visual_language/<family>/classes.cpp",
)
def normalization(case: Case, pixels: Pixels) -> Explanation | None:
    """Each channel is scaled and shifted, by the mean and deviation that the evidence gives."""
    return _if_first(NORMALIZATION, case, pixels)


@normalization.test(Stage.PROCESSOR, costly=True)
def _in_any_layout(case: Case) -> Explanation | None:
    if not case.image_changes or not set(case.image_changes) <= CONSTANTS:
        return None
    return if_restoring_files_helps(case, case.describe_image_changes(case.image_changes))


normalization.repair(restore_image_settings, spell_out_image_settings)


@hypothesis(
    RESIZE_FILTER,
    Stage.PROCESSOR,
    prototype="`resize`",
    genai="`resize` in visual_language/<family>/classes.cpp. Pillow's filters are in visual_language/clip.cpp; where "
    "a family resizes inside the graph, VISION_PREPROCESS=CPP selects them",
    refines=("graph_resize",),
    costly=True,
)
def resize_filter(case: Case) -> Explanation | None:
    """The picture is resized with another filter, or without antialiasing."""
    pixels, other = comparable_pixels(case), other_filter(case)
    return pixels.finding(other[0], other[1], pixels.candidate) if pixels and other else None


resize_filter.repair(restore_image_settings, resize_outside_the_graph, resize_beforehand)


@hypothesis(
    "graph_resize",
    Stage.PROCESSOR,
    prototype="`resize`",
    genai="the Interpolate that visual_language/<family>/classes.cpp adds to the graph; or set VISION_PREPROCESS=CPP",
    costly=True,
)
def graph_resize(case: Case) -> Explanation | None:
    """GenAI's pixels agree once it resizes outside its graph."""
    if not case.candidate.kind.uses_genai_build or not case.fails(PIXELS):
        return None
    probe, wanted, seen = case.compared.probe, case.compared.reference, case.pair.candidate.tensors[PIXELS]
    plain = case.run(case.candidate, probe, wanted).turns[case.pair.index]
    if not np.array_equal(plain.tensors[PIXELS], seen):  # the switch must be the only change
        return None
    with with_variables(OUTSIDE_THE_GRAPH):
        again = case.judged(wanted, case.run(case.candidate, probe, wanted))
    evidence = f"{case.failed[0].detail}; with VISION_PREPROCESS=CPP, which resizes outside the graph, {again.summary}"
    return Explanation(evidence, again.decisive.error or 0.0) if again.verdict.passes else None


graph_resize.repair(resize_outside_the_graph)


@hypothesis("pad_value", Stage.PROCESSOR, prototype="`preprocess`", given=comparable_tiles)
def pad_value(_: Case, pixels: Pixels) -> Explanation | None:
    """Only the colour of the padding differs."""
    theirs, ours = (np.moveaxis(side, 1, -1) for side in (pixels.reference, pixels.candidate))  # [tiles, h, w, 3]
    wrong = (np.abs(ours - theirs) > ROUNDING_PEAK * pixels.level[:, 0]).any(axis=-1)
    # Padding is whole rows or columns of a tile, and leaves some of the picture.
    if not wrong.any() or wrong.all() or (wrong != (wrong.all(1, keepdims=True) | wrong.all(2, keepdims=True))).any():
        return None
    if np.ptp(theirs[wrong], axis=0).any() or np.ptp(ours[wrong], axis=0).any():
        return None
    wanted, found = ((side[wrong][0] - pixels.black[:, 0]) / pixels.level[:, 0] for side in (theirs, ours))
    evidence = f"{wrong.mean():.0%} of the pixels are padding, with the levels {triple(found)} against {triple(wanted)}"
    return pixels.finding(evidence, pixels.reference, np.where(wrong[:, None], pixels.reference, pixels.candidate))
