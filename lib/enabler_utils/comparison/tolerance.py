"""The policy that says how far floats may differ. docs/tolerances.md gives the measurements behind each number."""

from dataclasses import dataclass

import numpy as np

from enabler_utils.comparison.checks import Check, Verdict
from enabler_utils.comparison.measures import Distance


@dataclass(frozen=True)
class Tolerance:
    chosen: float | None = None  # by the user
    default: float = 1e-4

    @property
    def limit(self) -> float:
        """For the relative L2 error of each row."""
        return self.chosen or self.default

    def check(self, distance: Distance) -> Check:
        name, errors, error = distance.name.split("/", 1)[-1], distance.errors, distance.worst
        verdict, detail = Verdict.MATCH, f"{name} has an error of {error:.1e}" if error else f"{name} is equal"
        if len(over := np.flatnonzero(errors > self.limit)):
            verdict = Verdict.DIVERGED
            detail += (
                f", over the tolerance of {self.limit:.0e} in {len(over)} of {len(errors)} rows, "
                f"first in row {over[0]} (cosine {distance.cosine:.6f})"
            )
        return Check(distance.name, verdict, detail, error, self.limit, turn=distance.turn)


DEFAULT = Tolerance()
