"""What a divergence is put down to."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the child that renders pages has no other use for it
    import numpy as np

UNKNOWN = "unknown"


@dataclass(frozen=True, eq=False)
class Descent:
    """The search for the first faulty layer."""

    account: str
    layer: str | None = None  # its module path
    errors: tuple[tuple[str, "np.ndarray"], ...] = ()  # each module's own, row by row, in the order of execution
    prompt_rows: int | None = None  # in a language model, the rows before decoding


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    evidence: str
    residual: float | None = None  # the error left once the cause is undone
    fix: str = ""
    also: tuple["Diagnosis", ...] = ()  # further causes that had to be undone with it
    ruled_out: tuple[str, ...] = ()
    untested: tuple[tuple[str, str], ...] = ()  # causes that could not be tested, each with the reason
    descent: Descent | None = None
    pattern: str | None = None  # the general model that describes an error of unknown cause

    def besides(self, other: "Diagnosis | None") -> "Diagnosis":
        """With another fault of the same stage. Each cause stays named, so that accepting one excuses no other."""
        named = {one.cause for one in (self, *self.also)}
        further = (replace(other, also=()), *other.also) if other else ()
        return replace(self, also=(*self.also, *(one for one in further if one.cause not in named)))
