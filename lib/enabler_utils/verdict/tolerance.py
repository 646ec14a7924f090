"""The policy that says how far floats may differ. docs/how-it-works.md gives the reasons for its numbers."""

from dataclasses import dataclass

import numpy as np

from enabler_utils.core.words import amount, some_of
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.measures import Distance

FLOAT_NOISE = "float_noise"


@dataclass(frozen=True)
class Tolerance:
    chosen: float | None = None  # by the user; it then stands alone, and no noise is measured
    default: float = 1e-4
    noise_factor: float = 5  # a row may be this many times its measured noise
    most_noise: float = 1e-2  # a larger error is never put down to noise

    @property
    def limit(self) -> float:
        """For the relative L2 error of a row whose noise is not known."""
        return self.chosen or self.default

    @property
    def ceiling(self) -> float:
        """For any row."""
        return self.chosen or self.most_noise

    def limits(self, noise: np.ndarray) -> np.ndarray:
        """Row by row: a few rows of a trained model are noisy, and must not hide a fault in the quiet ones."""
        return np.clip(self.noise_factor * noise, self.limit, self.ceiling)

    def check(self, distance: Distance, noise: np.ndarray | None = None) -> Check:
        """`noise` has a value for each row of the distance."""
        name, errors, error = distance.name.split("/", 1)[-1], distance.errors, distance.worst
        verdict, row = Verdict.MATCH, None
        detail = f"the error in {name} is {amount(error)}" if error else f"there is no difference in {name}"
        worst_noise = None if noise is None else float(noise.max(initial=0))
        if len(over := np.flatnonzero(errors > (self.limit if noise is None else self.limits(noise)))):
            verdict = Verdict.DIVERGED
            row = int(over[0] if isinstance(distance.rows, slice) else distance.rows[over[0]])
            both = "" if noise is None else f" and {self.noise_factor:g} times the row's float noise"
            detail += (
                f", over the tolerance of {self.limit:.1e}{both} in {some_of(len(over), len(errors), 'row')}, "
                f"first in row {over[0]} (cosine {distance.cosine:.6f})"
            )
        elif error > self.limit:
            verdict = Verdict.CLOSE
            detail += f", which is float noise: rounding alone moves the reference by {worst_noise:.1e} on this input"
        harmless = FLOAT_NOISE if verdict is Verdict.CLOSE else None
        return Check(
            distance.name, verdict, detail, error, self.limit, harmless, turn=distance.turn, noise=worst_noise, row=row
        )


DEFAULT = Tolerance()
