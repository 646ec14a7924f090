"""Each pixel is in its place, with another value."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Explanation, Places, hypothesis
from enabler_utils.diagnosis.pixels.measure import (
    ROUNDING_PEAK,
    Pixels,
    comparable_pixels,
    normalization_of,
    planes,
    sample,
)
from enabler_utils.diagnosis.pixels.replay import other_filter
from enabler_utils.diagnosis.reruns import if_restoring_files_helps
from enabler_utils.diagnosis.settings import changed_settings, describe_changes
from enabler_utils.traces.turn import Stage

_CONSTANTS = {"image_mean", "image_std", "rescale_factor", "do_normalize", "do_rescale"}
_LEAST_SPREAD = 3  # levels; through a plain colour, any line fits
_NORMALIZE: Places = {
    "prototype": "`normalize`",
    "genai": "image_mean and image_std in the export's preprocessor_config.json, and their use in "
    "visual_language/<family>/classes.cpp",
}
_CHANNELS: Places = {
    "prototype": "`preprocess`",
    "genai": "the copy into planes in visual_language/<family>/classes.cpp",
}


def _triple(values: np.ndarray) -> str:
    return "(" + ", ".join(f"{round(float(value), 4) + 0:.4g}" for value in np.broadcast_to(values.ravel(), 3)) + ")"


def _fit_lines(pixels: Pixels) -> tuple[np.ndarray, np.ndarray] | None:
    """The candidate's size of a level and value of black, by least squares. [3, 1] each."""
    theirs, ours = sample(pixels.reference)[0], sample(pixels.candidate)[0]
    content = theirs.any(axis=0) | ours.any(axis=0)  # empty tiles are zero after normalisation
    levels, ours = ((theirs - pixels.black) / pixels.level)[:, content], ours[:, content]
    if levels.std(axis=1).min() < _LEAST_SPREAD or not np.isfinite(ours).all():
        return None
    lines = np.array([np.polyfit(x.astype(np.float64), y, 1) for x, y in zip(levels, ours, strict=True)], np.float32)
    return (lines[:, :1], lines[:, 1:]) if (lines[:, 0] > 0).all() else None


def _renormalized(pixels: Pixels, level: np.ndarray, black: np.ndarray) -> np.ndarray:
    ours = planes(pixels.candidate)
    undone = (ours - black) * (pixels.level / level) + pixels.black
    undone *= ours.any(axis=1, keepdims=True) | planes(pixels.reference).any(axis=1, keepdims=True)
    return undone.reshape(pixels.candidate.shape)


def _other_constants(case: Case, pixels: Pixels) -> Explanation | None:
    def constants(level: np.ndarray, black: np.ndarray) -> str:
        return f"mean {_triple(-black / level / 255)} and deviation {_triple(1 / level / 255)}"

    changes = changed_settings(case.reference_files.preprocessor_config, case.candidate_files.preprocessor_config)
    changes = {key: values for key, values in changes.items() if key in _CONSTANTS}
    source = f" ({describe_changes('preprocessor_config.json', changes)})" if changes else ""
    # Values that stay on the reference's own 256 levels were rounded in another way, not normalised in another.
    levels = (sample(pixels.candidate) - pixels.black) / pixels.level
    same_levels = np.abs(levels - np.rint(levels)).max() < 0.01 and pixels.error.peak <= ROUNDING_PEAK
    for line in (
        normalization_of(case.candidate_files) if changes else None,
        None if same_levels else _fit_lines(pixels),
    ):
        if line is not None:
            evidence = (
                f"on a scale of 0 to 1, the candidate uses {constants(*line)}, while the reference's "
                f"preprocessor_config.json gives {constants(pixels.level, pixels.black)}{source}"
            )
            if finding := pixels.finding(evidence, pixels.reference, _renormalized(pixels, *line)):
                return finding
    return None


def _other_channels(_: Case, pixels: Pixels) -> Explanation | None:
    def reorder(values: np.ndarray, order: list[int], before: bool) -> np.ndarray:
        moved = planes(values)[:, order]
        if before:
            content = moved.any(axis=1, keepdims=True)
            moved = ((moved - pixels.black[order]) / pixels.level[order] * pixels.level + pixels.black) * content
        return moved.reshape(values.shape)

    theirs, ours = sample(pixels.reference), sample(pixels.candidate)
    for order, before in itertools.product(map(list, list(itertools.permutations(range(3)))[1:]), (True, False)):
        if pixels.agree(reorder(theirs, order, before), ours):
            name = "".join("RGB"[channel] for channel in order)
            evidence = f"the candidate's channels are {name}, swapped {'before' if before else 'after'} normalisation"
            return pixels.finding(evidence, reorder(pixels.reference, order, before), pixels.candidate)
    return None


def _under_another_filter(case: Case, test: Callable[[Case, Pixels], Explanation | None]) -> Explanation | None:
    """Some pipelines always resize in their own way, which must not hide a second and larger fault."""
    pixels, other = comparable_pixels(case), other_filter(case)
    if not pixels or not other or pixels.agree(other[1], pixels.candidate):
        return None
    finding = test(case, replace(pixels, reference=other[1]))
    if finding is None:
        return None
    return replace(finding, evidence=f"{finding.evidence}, once a second difference is undone: {other[0]}")


@hypothesis("normalization", Stage.PROCESSOR, **_NORMALIZE)
def normalization(case: Case) -> Explanation | None:
    pixels = comparable_pixels(case)
    return _other_constants(case, pixels) if pixels else None


@hypothesis("normalization", Stage.PROCESSOR, costly=True, **_NORMALIZE)
def normalization_in_any_layout(case: Case) -> Explanation | None:
    if finding := _under_another_filter(case, _other_constants):
        return finding
    changes = changed_settings(case.reference_files.preprocessor_config, case.candidate_files.preprocessor_config)
    if changes and set(changes) <= _CONSTANTS:
        return if_restoring_files_helps(case, describe_changes("preprocessor_config.json", changes))
    return None


@hypothesis("channel_order", Stage.PROCESSOR, **_CHANNELS)
def channel_order(case: Case) -> Explanation | None:
    pixels = comparable_pixels(case)
    return _other_channels(case, pixels) if pixels else None


@hypothesis("channel_order", Stage.PROCESSOR, costly=True, **_CHANNELS)
def channel_order_under_another_filter(case: Case) -> Explanation | None:
    return _under_another_filter(case, _other_channels)


@hypothesis(
    "resize_filter",
    Stage.PROCESSOR,
    prototype="`resize`",
    genai="the resize in visual_language/<family>/classes.cpp; clip.hpp has Pillow's filters, and where a family "
    "resizes inside the graph, VISION_PREPROCESS=CPP selects those",
    costly=True,
)
def resize_filter(case: Case) -> Explanation | None:
    pixels, other = comparable_pixels(case), other_filter(case)
    return pixels.finding(other[0], other[1], pixels.candidate) if pixels and other else None


@hypothesis(
    "pad_value", Stage.PROCESSOR, prototype="`preprocess`", genai="the padding in visual_language/<family>/classes.cpp"
)
def pad_value(case: Case) -> Explanation | None:
    if (pixels := comparable_pixels(case)) is None or pixels.reference.ndim != 4:
        return None
    theirs, ours = (np.moveaxis(side, 1, -1) for side in (pixels.reference, pixels.candidate))  # [tiles, h, w, 3]
    wrong = (np.abs(ours - theirs) > ROUNDING_PEAK * pixels.level[:, 0]).any(axis=-1)
    # Padding is whole rows or columns of a tile, and leaves some of the picture.
    if not wrong.any() or wrong.all() or (wrong != (wrong.all(1, keepdims=True) | wrong.all(2, keepdims=True))).any():
        return None
    if np.ptp(theirs[wrong], axis=0).any() or np.ptp(ours[wrong], axis=0).any():
        return None
    wanted, found = ((side[wrong][0] - pixels.black[:, 0]) / pixels.level[:, 0] for side in (theirs, ours))
    evidence = (
        f"{wrong.mean():.0%} of the pixels are padding, with the levels {_triple(found)} against {_triple(wanted)}"
    )
    return pixels.finding(evidence, pixels.reference, np.where(wrong[:, None], pixels.reference, pixels.candidate))
