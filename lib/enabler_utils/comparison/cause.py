"""What a divergence is put down to."""

from dataclasses import dataclass

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    evidence: str
    residual: float | None = None  # the error left once the cause is undone
    fix: str = ""
    also: tuple["Diagnosis", ...] = ()  # further causes that had to be undone with it
    ruled_out: tuple[str, ...] = ()
    untested: tuple[tuple[str, str], ...] = ()  # causes that could not be tested, each with the reason
    layer: str | None = None  # the module path of the first faulty layer
    pattern: str | None = None  # the general model that describes an error of unknown cause
