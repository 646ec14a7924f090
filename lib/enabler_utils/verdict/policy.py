"""What the user allows. With the evidence, it is all that a verdict depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from enabler_utils.verdict.acceptance import Entry
from enabler_utils.verdict.semantic import THRESHOLD
from enabler_utils.verdict.tolerance import DEFAULT, Tolerance


@dataclass(frozen=True)
class Policy:
    tolerance: Tolerance = DEFAULT
    accepted: Mapping[str, Entry] = field(default_factory=dict)
    same_answers: bool = False  # a harmless difference may not change a single token
    least_meaning: float = THRESHOLD  # of two answers that differ
