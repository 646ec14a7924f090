"""The job of working a family out, and its result."""

from dataclasses import dataclass, field
from pathlib import Path

from enabler_utils.core.jobs.preloads import WITH_TRANSFORMERS
from enabler_utils.core.jobs.protocol import Request


@dataclass
class Findings:
    found: list[str] = field(default_factory=list)
    confirmed: list[str] = field(default_factory=list)
    unexplained: list[str] = field(default_factory=list)  # each names the method to write
    takes_pictures: bool = False  # nothing but video is left to write

    def lines(self) -> list[str]:
        """One line for each finding, whatever a model's text holds."""
        sections = {"Found": self.found, "Confirmed": self.confirmed, "Not explained": self.unexplained or ["Nothing."]}
        return [
            line
            for title, items in sections.items()
            if items
            for line in (f"{title}:", *(f"  {' '.join(item.split())}" for item in items))
        ]


@dataclass(frozen=True)
class Fit:
    code: str  # of a family file
    findings: Findings


@dataclass(frozen=True)
class FitFamily(Request[Fit]):
    preloads = WITH_TRANSFORMERS

    folder: Path  # an export; of a checkpoint, only the processor can be fitted
    trust_remote_code: bool = False

    def perform(self) -> Fit:
        from enabler_utils.families.fitting.family import fit_family

        return fit_family(self.folder, self.trust_remote_code)
