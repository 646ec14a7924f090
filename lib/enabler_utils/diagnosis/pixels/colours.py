"""Other constants of normalisation and another order of channels, which may lie on top of any other fault."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from enabler_utils.diagnosis.case import Case, Untestable
from enabler_utils.diagnosis.hypothesis import Explanation
from enabler_utils.diagnosis.pixels.measure import ROUNDING_PEAK, Pixels, normalization_of, planes, sample
from enabler_utils.diagnosis.settings import changed_settings, describe_changes

NORMALIZATION, CHANNEL_ORDER = "normalization", "channel_order"
CONSTANTS = {"image_mean", "image_std", "rescale_factor", "do_normalize", "do_rescale"}
_LEAST_SPREAD = 3  # levels; through a plain colour, any line fits
_ORDERS = [list(order) for order in itertools.permutations(range(3))][1:]
Undone = tuple[dict[str, str], np.ndarray, np.ndarray]  # the evidence by cause, and both sides' pixels without them


def triple(values: np.ndarray) -> str:
    return "(" + ", ".join(f"{round(float(value), 4) + 0:.4g}" for value in np.broadcast_to(values.ravel(), 3)) + ")"


def _fit_lines(pixels: Pixels) -> tuple[np.ndarray, np.ndarray] | None:
    """The candidate's size of a level and value of black, by least squares. [3, 1] each."""
    theirs, ours = sample(pixels.reference)[0], sample(pixels.candidate)[0]
    content = theirs.any(axis=0) | ours.any(axis=0)  # empty tiles are zero after normalisation
    levels, ours = ((theirs - pixels.black) / pixels.level)[:, content], ours[:, content]
    if levels.std(axis=1).min() < _LEAST_SPREAD:
        raise Untestable("a channel of the picture is too plain to fit a line through")
    if not np.isfinite(ours).all():
        return None
    lines = np.array([np.polyfit(x.astype(np.float64), y, 1) for x, y in zip(levels, ours, strict=True)], np.float32)
    return (lines[:, :1], lines[:, 1:]) if (lines[:, 0] > 0).all() else None


def _renormalized(pixels: Pixels, level: np.ndarray, black: np.ndarray) -> np.ndarray:
    ours = planes(pixels.candidate)
    undone = (ours - black) * (pixels.level / level) + pixels.black
    undone *= ours.any(axis=1, keepdims=True) | planes(pixels.reference).any(axis=1, keepdims=True)
    return undone.reshape(pixels.candidate.shape)


def other_constants(case: Case, pixels: Pixels) -> Undone | None:
    def constants(level: np.ndarray, black: np.ndarray) -> str:
        return f"mean {triple(-black / level / 255)} and deviation {triple(1 / level / 255)}"

    def undone(line: tuple[np.ndarray, np.ndarray] | None) -> Undone | None:
        if line is None or not pixels.finding("", pixels.reference, candidate := _renormalized(pixels, *line)):
            return None
        evidence = (
            f"on a scale of 0 to 1, the candidate uses {constants(*line)}, while the reference's "
            f"preprocessor_config.json gives {constants(pixels.level, pixels.black)}{source}"
        )
        return {NORMALIZATION: evidence}, pixels.reference, candidate

    changes = changed_settings(case.reference_files.preprocessor_config, case.candidate_files.preprocessor_config)
    changes = {key: values for key, values in changes.items() if key in CONSTANTS}
    source = f" ({describe_changes('preprocessor_config.json', changes)})" if changes else ""
    if changes and (found := undone(normalization_of(case.candidate_files))):
        return found
    # Values that stay on the reference's own 256 levels were rounded in another way, not normalised in another.
    levels = (sample(pixels.candidate) - pixels.black) / pixels.level
    same_levels = np.abs(levels - np.rint(levels)).max() < 0.01 and pixels.error.peak <= ROUNDING_PEAK
    return None if same_levels else undone(_fit_lines(pixels))


def _reordered(pixels: Pixels, values: np.ndarray, order: list[int], before_normalizing: bool) -> np.ndarray:
    moved = planes(values)[:, order]
    if before_normalizing:
        content = moved.any(axis=1, keepdims=True)
        moved = ((moved - pixels.black[order]) / pixels.level[order] * pixels.level + pixels.black) * content
    return moved.reshape(values.shape)


def _channels(order: list[int]) -> str:
    return f"the candidate's channels are {''.join('RGB'[channel] for channel in order)}"


def other_channels(_: Case, pixels: Pixels) -> Undone | None:
    theirs, ours = sample(pixels.reference), sample(pixels.candidate)
    for order, before in itertools.product(_ORDERS, (True, False)):
        if pixels.agree(_reordered(pixels, theirs, order, before), ours):
            evidence = f"{_channels(order)}, swapped {'before' if before else 'after'} normalisation"
            return {CHANNEL_ORDER: evidence}, _reordered(pixels, pixels.reference, order, before), pixels.candidate
    return None


def other_channels_and_constants(case: Case, pixels: Pixels) -> Undone | None:
    """Correlations show the order, whatever the constants."""
    alike = np.corrcoef(sample(pixels.candidate)[0], sample(pixels.reference)[0])[:3, 3:]
    order = max(_ORDERS, key=lambda order: alike[range(3), order].sum())
    if other_constants(case, pixels) or other_channels(case, pixels):
        return None
    found = other_constants(case, replace(pixels, reference=_reordered(pixels, pixels.reference, order, True)))
    return found and ({CHANNEL_ORDER: _channels(order), **found[0]}, *found[1:])


def explanation(pixels: Pixels, undone: Undone | None, further: Mapping[str, str] | None = None) -> Explanation | None:
    """The first of the causes that were undone leads."""
    if undone is None:
        return None
    first, *others = (undone[0] | dict(further or {})).items()
    return pixels.finding(first[1], *undone[1:], dict(others))
