"""Pixel errors in 8-bit levels, where the rounding of a resize may lie on top of any fault."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from enabler_utils.diagnosis.case import Case, Explanation, Untestable, once_per_case
from enabler_utils.models.files import ModelFiles
from enabler_utils.runners.traces.assembly import PIXELS
from enabler_utils.verdict.measures import relative_error
from enabler_utils.verdict.stages.processor import level_size

# Slightly over the comparison's own bound for rounding, since a fitted constant is not exact.
ROUNDING_PEAK, ROUNDING_RMS = 2.5, 0.75
_EXACT = 0.02
_SAMPLE = 50_000


class Gap(NamedTuple):
    """In levels."""

    peak: float
    rms: float

    @property
    def is_exact(self) -> bool:
        return self.peak < _EXACT

    @property
    def is_rounding(self) -> bool:
        return self.peak <= ROUNDING_PEAK and self.rms <= ROUNDING_RMS


def planes(pixels: np.ndarray) -> np.ndarray:
    """A view [rows, 3, values], for tiles and for flattened patches alike."""
    return pixels.reshape(len(pixels), 3, -1)


def content(pixels: np.ndarray) -> np.ndarray:
    """False in empty tiles, which are zero after normalisation."""
    return planes(pixels).any(axis=1, keepdims=True).repeat(3, axis=1).reshape(pixels.shape)


def sample(pixels: np.ndarray) -> np.ndarray:
    """[1, 3, values] from all over the tensor, at places that depend on its shape alone."""
    view = planes(pixels)
    if view.size <= 3 * _SAMPLE:
        return np.moveaxis(view, 1, 0).reshape(1, 3, -1)
    random = np.random.RandomState(0)
    return view[random.randint(len(view), size=_SAMPLE), :, random.randint(view.shape[2], size=_SAMPLE)].T[None]


def likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of the green channels, which neither a wrong constant nor a swap of red and blue changes."""
    if first.shape != second.shape:
        return 0.0
    return float(np.nan_to_num(np.corrcoef(sample(first)[0, 1], sample(second)[0, 1])[0, 1]))


def normalization_of(files: ModelFiles) -> tuple[np.ndarray, np.ndarray]:
    """[3, 1] each: the size of a level and the value of black, as the files configure them."""
    config = files.preprocessor_config
    black = np.zeros(3)
    if config.get("do_normalize") is not False:
        black -= np.asarray(config.get("image_mean") or 0) / np.asarray(config.get("image_std") or 1)
    return level_size(files)[:, None].astype(np.float32), black[:, None].astype(np.float32)


@dataclass(frozen=True)
class Pixels:
    reference: np.ndarray
    candidate: np.ndarray
    level: np.ndarray  # [3, 1]
    black: np.ndarray  # [3, 1]
    undone: Mapping[str, str] = field(default_factory=dict)  # the evidence of each cause that was taken out of them

    def without(self, cause: str, evidence: str, **sides: Any) -> "Pixels":
        """With the `reference` or the `candidate` as it is once that cause is undone."""
        return replace(self, undone={**self.undone, cause: evidence}, **sides)

    @property
    def same_shape(self) -> bool:
        return self.reference.shape == self.candidate.shape

    def gap(self, first: np.ndarray, second: np.ndarray) -> Gap:
        if first.shape != second.shape or not first.size:
            return Gap(np.inf, np.inf)
        levels = np.abs(planes(first - second))
        levels /= self.level
        return Gap(float(levels.max()), float(np.sqrt(np.square(levels).mean())))

    @cached_property
    def error(self) -> Gap:
        return self.gap(self.reference, self.candidate)

    def agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        """But for rounding. A sample rejects most guesses early."""
        is_near = first.shape == second.shape and self.gap(sample(first), sample(second)).is_rounding
        return is_near and self.gap(first, second).is_rounding

    def levels(self, values: np.ndarray) -> np.ndarray:
        """Before normalisation, from 0 to 255."""
        return ((planes(values) - self.black) / self.level).reshape(values.shape)

    def normalized(self, levels: np.ndarray) -> np.ndarray:
        return (planes(levels) * self.level + self.black).reshape(levels.shape)

    def agree_far_better(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Than these pixels do."""
        return self.agree(first, second) and self.gap(first, second).rms <= 0.7 * self.error.rms

    def finding(self, evidence: str, first: np.ndarray, second: np.ndarray, **also: str) -> Explanation | None:
        """Holds if two tensors, one of them changed as the evidence says, agree far better than the traces do."""
        return self.account(evidence, first, second, **also) if self.agree_far_better(first, second) else None

    def account(self, evidence: str, first: np.ndarray, second: np.ndarray, **also: str) -> Explanation:
        left, residual = self.gap(first, second), relative_error(first, second)
        evidence += f"; undoing {' and '.join(['that', *also])} leaves an error of {residual:.1e}"
        evidence += f", which is 8-bit rounding of at most {left.peak:.1f} levels" * (not left.is_exact)
        evidence += f" (the pixels differed by up to {self.error.peak:.3g} levels)" * self.same_shape
        return Explanation(evidence, residual, also)


@once_per_case
def wrong_pixels(case: Case) -> Pixels | None:
    """None where they agree."""
    if not case.fails(PIXELS) or not case.pair.has(PIXELS):
        return None
    reference, candidate = case.pair.get(PIXELS)
    if reference[0].size % 3 or candidate[0].size % 3:
        raise Untestable("the pixels are not in three channels")
    return Pixels(reference, candidate, *normalization_of(case.reference_files))


def comparable_pixels(case: Case) -> Pixels | None:
    if (pixels := wrong_pixels(case)) and not pixels.same_shape:
        raise Untestable("the pixels have different shapes")
    return pixels


def comparable_tiles(case: Case) -> Pixels | None:
    if (pixels := comparable_pixels(case)) and pixels.reference.ndim != 4:
        raise Untestable("the pixels are flattened patches, and not tiles")
    return pixels
