"""Each pixel is in its place, with another value."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from enabler_utils.diagnosis.case import Case, if_testable
from enabler_utils.diagnosis.hypothesis import Explanation, Places, hypothesis
from enabler_utils.diagnosis.pixels import colours
from enabler_utils.diagnosis.pixels.colours import CHANNEL_ORDER, NORMALIZATION, Undone, explanation, triple
from enabler_utils.diagnosis.pixels.measure import ROUNDING_PEAK, Pixels, comparable_pixels, comparable_tiles
from enabler_utils.diagnosis.pixels.replay import RESIZE_FILTER, other_filter
from enabler_utils.diagnosis.reruns import if_restoring_files_helps
from enabler_utils.diagnosis.settings import changed_settings, describe_changes
from enabler_utils.runners.traces.turn import Stage

_PREPROCESS: Places = {"prototype": "`preprocess`", "genai": "`preprocess` in visual_language/<family>/classes.cpp"}
_NORMALIZE: Places = {
    "prototype": "`normalize`",
    "genai": "image_mean and image_std in the export's preprocessor_config.json, and their use by "
    "`normalize` in visual_language/<family>/classes.cpp",
}
Undo = Callable[[Case, Pixels], Undone | None]


def _alone(case: Case, undo: Undo) -> Explanation | None:
    pixels = comparable_pixels(case)
    return explanation(pixels, undo(case, pixels)) if pixels else None


def _under_another_filter(case: Case, undo: Undo) -> Explanation | None:
    """Some pipelines always resize in their own way, which must not hide a second and larger fault."""
    pixels, other = comparable_pixels(case), if_testable(other_filter, case)
    if not pixels or not other or pixels.agree(other[1], pixels.candidate):
        return None
    return explanation(pixels, undo(case, replace(pixels, reference=other[1])), {RESIZE_FILTER: other[0]})


@hypothesis(NORMALIZATION, Stage.PROCESSOR, **_NORMALIZE)
def normalization(case: Case) -> Explanation | None:
    return _alone(case, colours.other_constants)


@hypothesis(NORMALIZATION, Stage.PROCESSOR, costly=True, **_NORMALIZE)
def normalization_in_any_layout(case: Case) -> Explanation | None:
    if finding := _under_another_filter(case, colours.other_constants):
        return finding
    changes = changed_settings(case.reference_files.preprocessor_config, case.candidate_files.preprocessor_config)
    if changes and set(changes) <= colours.CONSTANTS:
        return if_restoring_files_helps(case, describe_changes("preprocessor_config.json", changes))
    return None


@hypothesis(CHANNEL_ORDER, Stage.PROCESSOR, **_PREPROCESS)
def channel_order(case: Case) -> Explanation | None:
    return _alone(case, colours.other_channels)


@hypothesis(CHANNEL_ORDER, Stage.PROCESSOR, costly=True, **_PREPROCESS)
def channel_order_among_others(case: Case) -> Explanation | None:
    return (
        _under_another_filter(case, colours.other_channels)
        or _alone(case, colours.other_channels_and_constants)
        or _under_another_filter(case, colours.other_channels_and_constants)
    )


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
    pixels, other = comparable_pixels(case), other_filter(case)
    return pixels.finding(other[0], other[1], pixels.candidate) if pixels and other else None


@hypothesis("pad_value", Stage.PROCESSOR, **_PREPROCESS)
def pad_value(case: Case) -> Explanation | None:
    if (pixels := comparable_tiles(case)) is None:
        return None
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
