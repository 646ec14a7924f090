"""What a matrix run shows: the outcome of each cell, and how it differs from the last run."""

from dataclasses import dataclass, field

OF_THE_FILES = ("model_id", "candidate_model", "weight_format")
AXES = (*OF_THE_FILES, "candidate", "device", "ov_config", "scheduler_config", "genai_build")
FAILING = ("diverged", "rejected")


@dataclass(frozen=True)
class Outcome:
    verdict: str
    summary: str = ""  # a few words, or the reason for a blocked cell
    findings: list[str] = field(default_factory=list)  # without measurements, so that two runs can be compared
    details: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reports: dict[str, str] = field(default_factory=dict)  # relative to the matrix's folder; the first is the cell's
    seconds: float = 0
    reused: bool = False
    bad_input: bool = False
    may_clear: bool = False  # something was blocked, which may have been bad luck

    def __str__(self) -> str:
        return f"{self.verdict} ({'; '.join(self.findings)})" if self.findings else self.verdict


@dataclass(frozen=True)
class Entry:
    id: str
    labels: dict[str, str]
    outcome: Outcome

    @property
    def name(self) -> str:
        rest = [f"{axis}={label}" for axis, label in self.labels.items() if axis != "model_id"]
        return " ".join([self.labels["model_id"], *rest])


@dataclass(frozen=True)
class MatrixResult:
    title: str
    entries: list[Entry]
    before: list[Entry] | None = None  # of the last run that finished

    @property
    def counts(self) -> dict[str, int]:
        """From the gravest verdict down."""
        verdicts = [entry.outcome.verdict for entry in self.entries]
        order = (*FAILING, "blocked", "close", "match", "accepted")
        return {verdict: verdicts.count(verdict) for verdict in order if verdict in verdicts}

    @property
    def tally(self) -> str:
        return ", ".join(f"{count} {verdict}" for verdict, count in self.counts.items())

    @property
    def changes(self) -> dict[str, Outcome | None]:
        """By id, what each changed cell was before. None for a new one."""
        if self.before is None:
            return {}
        earlier = {entry.id: entry.outcome for entry in self.before}
        return {e.id: earlier.get(e.id) for e in self.entries if str(earlier.get(e.id)) != str(e.outcome)}

    @property
    def removed(self) -> list[Entry]:
        present = {entry.id for entry in self.entries}
        return [entry for entry in self.before or [] if entry.id not in present]

    @property
    def exit_status(self) -> int:
        if any(verdict in self.counts for verdict in FAILING):
            return 1
        if all(entry.outcome.bad_input for entry in self.entries):
            return 2
        return 3 if "blocked" in self.counts else 0
