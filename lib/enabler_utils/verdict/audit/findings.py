"""What an audit finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from pydantic import TypeAdapter

Cause = Literal["ignored_weights", "overwritten_weights", "made_up_weights", "ignored_setting"]
CAUSES: tuple[str, ...] = get_args(Cause)


@dataclass(frozen=True)
class Finding:
    """Something in the user's files that the loaded model does not have as they give it."""

    cause: Cause
    text: str  # what it is, and the fix
    blocks: bool = True  # if not, it is known to leave this model's answers as they were meant, and only warns

    def __str__(self) -> str:
        return f"{self.text} ({self.cause})"


@dataclass(frozen=True)
class Audit:
    findings: tuple[Finding, ...] = ()
    tensors: int = 0  # how many stored tensors were accounted for
    unread: tuple[str, ...] = ()  # settings that no code reads, and that are not known to matter
    unchecked: tuple[str, ...] = ()  # why a part of the audit could not be done
    random_weights: bool = False

    def __add__(self, other: "Audit") -> "Audit":
        return Audit(
            tuple(dict.fromkeys(self.findings + other.findings)),
            self.tensors + other.tensors,
            self.unread + other.unread,
            self.unchecked + other.unchecked,
            self.random_weights or other.random_weights,
        )

    def of_another(self, folder: str, besides: "Audit") -> "Audit":
        """The findings that `besides` lacks, each with the name of the folder that it concerns."""
        new = (finding for finding in self.findings if finding not in besides.findings)
        return Audit(tuple(replace(finding, text=f"In {folder}: {finding.text}") for finding in new))


ADAPTER = TypeAdapter(Audit)


def some(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if names[shown:] else "")
