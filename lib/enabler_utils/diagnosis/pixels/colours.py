"""Other constants of normalisation and another order of channels, which may lie on top of any other fault."""

import itertools
from dataclasses import replace

import numpy as np

from enabler_utils.diagnosis.case import Case, Untestable
from enabler_utils.diagnosis.patterns.fit import lines
from enabler_utils.diagnosis.pixels.measure import ROUNDING_PEAK, Pixels, content, normalization_of, planes, sample

CHANNEL_ORDER, NORMALIZATION = "channel_order", "normalization"
CONSTANTS = ("image_mean", "image_std", "rescale_factor", "do_normalize", "do_rescale")
_LEAST_SPREAD = 3  # levels; through a plain colour, any line fits
_ORDERS = [list(order) for order in itertools.permutations(range(3))][1:]


def triple(values: np.ndarray) -> str:
    return "(" + ", ".join(f"{round(float(value), 4) + 0:.4g}" for value in np.broadcast_to(values.ravel(), 3)) + ")"


def _fit_lines(pixels: Pixels) -> tuple[np.ndarray, np.ndarray] | None:
    """The candidate's size of a level and value of black, by least squares. [3, 1] each."""
    theirs, ours = sample(pixels.reference)[0], sample(pixels.candidate)[0]
    filled = theirs.any(axis=0) | ours.any(axis=0)
    levels = pixels.levels(theirs[None])[0][:, filled].astype(np.float64)
    if levels.std(axis=1).min() < _LEAST_SPREAD:
        raise Untestable("a channel of the picture is too plain to fit a line through")
    level, black = (values.astype(np.float32) for values in lines(levels, ours[:, filled], axis=1))
    return (level, black) if (level > 0).all() and np.isfinite(black).all() else None


def _other_constants(case: Case, pixels: Pixels) -> Pixels | None:
    def constants(level: np.ndarray, black: np.ndarray) -> str:
        return f"mean {triple(-black / level / 255)} and deviation {triple(1 / level / 255)}"

    def undone(level: np.ndarray, black: np.ndarray) -> Pixels | None:
        ours = pixels.normalized(replace(pixels, level=level, black=black).levels(pixels.candidate))
        ours *= content(pixels.candidate) | content(pixels.reference)
        if not pixels.agree_far_better(pixels.reference, ours):
            return None
        used, configured = constants(level, black), constants(pixels.level, pixels.black)
        evidence = f"on a scale of 0 to 1, the candidate uses {used}, while the reference's settings give {configured}"
        source = f" ({case.describe_image_changes(changes)})" if changes else ""
        return pixels.without(NORMALIZATION, evidence + source, candidate=ours)

    if (changes := case.image_changes(CONSTANTS)) and (found := undone(*normalization_of(case.candidate_files))):
        return found
    # Values that stay on the reference's own 256 levels were rounded in another way, not normalised in another.
    levels = pixels.levels(sample(pixels.candidate))
    same_levels = np.abs(levels - np.rint(levels)).max() < 0.01 and pixels.error.peak <= ROUNDING_PEAK
    return None if same_levels or not (line := _fit_lines(pixels)) else undone(*line)


def _reordered(pixels: Pixels, values: np.ndarray, order: list[int], before_normalizing: bool) -> np.ndarray:
    moved = planes(pixels.levels(values) if before_normalizing else values)[:, order].reshape(values.shape)
    return pixels.normalized(moved) * content(values) if before_normalizing else moved


def _channels(order: list[int]) -> str:
    return f"the candidate's channels are {''.join('RGB'[channel] for channel in order)}"


def other_colours(case: Case, pixels: Pixels) -> Pixels | None:
    """The pixels without another order of channels, other constants, or both, if they then agree."""
    theirs, ours = sample(pixels.reference), sample(pixels.candidate)
    for order, before in itertools.product(_ORDERS, (True, False)):
        if pixels.agree(_reordered(pixels, theirs, order, before), ours):
            evidence = f"{_channels(order)}, swapped {'before' if before else 'after'} normalisation"
            if pixels.agree_far_better(moved := _reordered(pixels, pixels.reference, order, before), pixels.candidate):
                return pixels.without(CHANNEL_ORDER, evidence, reference=moved)
    if found := _other_constants(case, pixels):
        return found
    alike = np.corrcoef(ours[0], theirs[0])[:3, 3:]  # correlations show the order, whatever the constants
    order = max(_ORDERS, key=lambda order: alike[range(3), order].sum())
    moved = _reordered(pixels, pixels.reference, order, before_normalizing=True)
    return _other_constants(case, pixels.without(CHANNEL_ORDER, _channels(order), reference=moved))
