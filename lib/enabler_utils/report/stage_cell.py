"""One cell of a table of stages by probes, the same in HTML, Markdown and the plot."""

from dataclasses import dataclass

from enabler_utils.report import wording
from enabler_utils.verdict.records import ProbeRecord, StageRecord

_OWN, _ENTANGLED = "diverged, own", "diverged*"
_STRENGTH = {"diverged": 0.7, _OWN: 0.7, _ENTANGLED: 0.4, "inherited": 0.2, "n/a": 0.1}
_MEANING = {
    _OWN: "a further fault",
    _ENTANGLED: "could not be isolated from an earlier stage",
    "inherited": "comes from an earlier stage",
}


@dataclass(frozen=True)
class StageCell:
    word: str
    error: str
    noise: str  # empty unless it was measured
    first: bool  # the probe's first divergence

    @classmethod
    def of(cls, stage: StageRecord, probe: ProbeRecord) -> "StageCell":
        word, divergence = wording.verdict_word(stage), probe["first_divergence"]
        first = divergence is not None and divergence["stage"] == stage["stage"]
        if word == "diverged" and not first:
            word = _OWN if stage["origin"] == "own" else _ENTANGLED
        return cls(word, wording.number(stage["error"]), wording.noise(stage), first)

    @property
    def strength(self) -> float:
        """Of its colour: what needs a fix stands out."""
        return _STRENGTH.get(self.word, 0.32)

    @property
    def meaning(self) -> str:
        return _MEANING.get(self.word, "")

    def __str__(self) -> str:
        return f"{self.word} {self.error}".strip() + (f" ({self.noise})" if self.noise else "")
