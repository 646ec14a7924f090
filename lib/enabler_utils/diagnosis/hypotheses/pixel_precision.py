"""One side's processor works in 16 bits, as Llama 4's does."""

from functools import partial

import numpy as np

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.diagnosis.patterns.curves import HALF_TYPES, keeping_bits
from enabler_utils.diagnosis.pixels.measure import Pixels, comparable_pixels, planes, sample
from enabler_utils.runners.traces.turn import Stage

_PLACE = "`normalize`, which must work in the same number type as the reference's processor"


def _in_steps(pixels: Pixels, rescale: float, bits: int, levels: np.ndarray) -> np.ndarray:
    """Rescaled and normalised, with every constant and every result rounded."""
    rounded = partial(keeping_bits, bits=bits)
    deviation = rescale / pixels.level
    centred = rounded(rounded(rounded(levels) * np.float32(rescale)) - rounded(-pixels.black * deviation))
    return rounded(centred / rounded(deviation))


def _at_the_end(pixels: Pixels, _: float, bits: int, levels: np.ndarray) -> np.ndarray:
    return keeping_bits(levels * pixels.level + pixels.black, bits)


def _takes_only(values: np.ndarray, table: np.ndarray) -> bool:
    """Empty tiles are zero after normalisation."""
    return all(np.isin(channel, [*known, 0]).all() for channel, known in zip(sample(values)[0], table, strict=True))


@hypothesis("hidden_cast", Stage.PROCESSOR, prototype=_PLACE, given=comparable_pixels, refines=("normalization",))
def pixels_in_16_bits(case: Case, pixels: Pixels) -> Explanation | None:
    rescale = case.reference_files.preprocessor_config.get("rescale_factor") or 1 / 255
    sides = {"reference": (pixels.reference, pixels.candidate), "candidate": (pixels.candidate, pixels.reference)}
    for side, (coarse, fine) in sides.items():
        for name, bits in HALF_TYPES.items():
            if [np.array_equal(keeping_bits(few, bits), few) for few in map(sample, (coarse, fine))] != [True, False]:
                continue
            levels = (planes(fine) - pixels.black) / pixels.level
            levels = np.where(np.abs(levels - np.rint(levels)) < 0.01, np.rint(levels), levels)
            for how, normalize in (("rounds its pixels to", _at_the_end), ("rescales and normalises in", _in_steps)):
                redo = partial(normalize, pixels, rescale, bits)
                redone = (redo(levels) * planes(fine).any(axis=1, keepdims=True)).reshape(fine.shape)
                evidence = f"the {side} {how} {name}, and the other side does not"
                # The rounding of two resizes may be larger than this error. All values must then be this way's own.
                if pixels.agree(redone, coarse) and (
                    _takes_only(coarse, redo(np.arange(256, dtype=np.float32)))
                    or pixels.gap(redone, coarse).rms < pixels.error.rms / 5
                ):
                    return pixels.account(evidence, redone, coarse)
    return None
