"""What it means for a model of the error to fit, and which of several is told."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

_MOST_LEFT = 0.3  # of the error's root mean square, so that a fit explains over 90% of its square
_MOST_LEFT_AS_NOISE = 0.7
_AS_GOOD = 1.25
_SIDES = ("the reference", "the candidate")


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))


def lines(x: np.ndarray, y: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """A slope and an offset for each column (axis 0) or row (axis 1)."""
    centred = x - x.mean(axis, keepdims=True)
    slopes = np.nan_to_num((centred * y).sum(axis, keepdims=True) / np.square(centred).sum(axis, keepdims=True), nan=1)
    return slopes, (y - slopes * x).mean(axis, keepdims=True)


def figure(value: float) -> str:
    return f"{float(value) + 0:.4g}"


def spans(indices: np.ndarray) -> str:
    """Such as "3, 8 to 15 and 20", or "2, 5, 8, ... 62"."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    words = [f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs]
    if len(words) > 4:
        steps = {int(later[0] - earlier[0]) for earlier, later in pairwise(runs)}
        return f"{', '.join(words[:3])}, ... {words[-1]}" + (f", in steps of {steps.pop()}" if len(steps) == 1 else "")
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


@dataclass(frozen=True)
class Fit:
    pattern: str
    words: str
    left: float = 0.0  # the share of the error that it does not explain
    in_noise: bool = True  # what it leaves is what sound implementations differ by

    @classmethod
    def impression(cls, pattern: str, words: str) -> "Fit":
        """What the error looks like, where no rule gives it."""
        return cls(pattern, words, 1.0, in_noise=False)

    def __str__(self) -> str:
        share = min(1 - self.left**2, 0.999)
        return f"{self.words}; that explains {share:.1%} of the error" if share and not self.in_noise else self.words


@dataclass(frozen=True)
class Samples:
    """Values of both sides as [rows, columns]. A model predicts `found` from `given`."""

    given: np.ndarray
    found: np.ndarray
    noise: float  # the root mean square by which sound implementations differ
    sides: tuple[str, str] = _SIDES

    @property
    def swapped(self) -> "Samples":
        """For a step that the candidate leaves out, which is a step that the reference adds."""
        return replace(self, given=self.found, found=self.given, sides=self.sides[::-1])

    def within(self, rows: np.ndarray | slice, columns: np.ndarray | slice = slice(None)) -> "Samples":
        return replace(self, given=self.given[rows][:, columns], found=self.found[rows][:, columns])

    def at_most(self, values: int) -> "Samples":
        count = max(values // self.given.shape[1], 16)
        rows = np.sort(np.random.RandomState(0).choice(len(self.given), min(count, len(self.given)), replace=False))
        return replace(self, given=self.given[rows].astype(np.float64), found=self.found[rows].astype(np.float64))

    @cached_property
    def error(self) -> float:
        return rms(self.found - self.given)

    @cached_property
    def _to_explain(self) -> float:
        # Any model that predicts zero explains most of the error of a tensor that is merely far too small.
        return min(self.error, float(self.found.std()) or np.inf)

    def fit(self, pattern: str, words: str, predicted: np.ndarray) -> Fit:
        residual = rms(predicted - self.found)
        left = residual / self._to_explain if self._to_explain else np.inf
        return Fit(pattern, words, left, residual <= self.noise and left < _MOST_LEFT_AS_NOISE)


def best_of(fits: Iterable[Fit | None]) -> Fit | None:
    """The first that is about as good as any. Models come simplest first."""
    good = []
    for fit in fits:
        if fit and (fit.in_noise or fit.left < _MOST_LEFT):
            if fit.in_noise and fit.left < _MOST_LEFT / 3:
                return fit
            good.append(fit)
    return next((fit for fit in good if fit.left <= _AS_GOOD * min(other.left for other in good)), None)
