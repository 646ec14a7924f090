"""What came of a repair. It has no part in the verdict on the original."""

import textwrap
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from enabler_utils.report.wording import plain


def _lines(title: str, items: tuple[str, ...]) -> list[str]:
    return [f"  {title}: " + plain(item, 1500).replace("\n", "\\n") for item in items]


@dataclass(frozen=True)
class Change:
    cause: str | None  # None for a difference from the reference's files that no probe was seen to suffer from
    what: str
    files: tuple[str, ...]  # none for what the caller must do

    def __str__(self) -> str:
        return f"{self.what} ({'; '.join(filter(None, (self.cause, ', '.join(self.files))))})"


@dataclass(frozen=True)
class Repair:
    folder: Path | None  # None where nothing helped, and so nothing was written
    verdict: str  # with the changes, on the user's request and on `checked_on`
    changes: tuple[Change, ...] = ()
    python: str = ""  # what the caller must do as well; the verdict holds only with it
    reference: str = ""
    checked_on: tuple[str, ...] = ()  # probes that had no part in finding the changes
    left: tuple[str, ...] = ()
    reference_files: tuple[str, ...] = ()  # whose corrected form the reference read too, since it runs the same folder

    @property
    def repaired(self) -> bool:
        return bool(self.changes and self.checked_on) and self.verdict in ("match", "close")

    def record(self) -> dict[str, Any]:
        changes = [asdict(change) | {"files": list(change.files)} for change in self.changes]
        lists = {"changes": changes} | {n: list(getattr(self, n)) for n in ("checked_on", "left", "reference_files")}
        return asdict(self) | lists | {"folder": self.folder and str(self.folder), "repaired": self.repaired}

    def __str__(self) -> str:
        if not self.changes:
            return "\n".join(["NOT REPAIRED: no change was shown to help.", *_lines("Left", self.left)])
        needs = ", with the lines below," * bool(self.python)
        reference = " with the corrected ".join(filter(None, (self.reference, " and ".join(self.reference_files))))
        headline = (
            f"REPAIRED: {self.folder}{needs} is `{self.verdict}` against {reference}, on your request and on "
            f"{len(self.checked_on)} probes that had no part in finding the repair."
            if self.repaired
            else f"NOT REPAIRED: {self.folder}{needs} has fewer faults, and is still `{self.verdict}`."
        )
        lines = [headline, *_lines("Change", tuple(map(str, self.changes))), *_lines("Left", self.left)]
        return "\n".join(lines + ["  In your program:", "", textwrap.indent(self.python, "    ")] * bool(self.python))


@dataclass(frozen=True)
class GenAIPatch:
    path: Path | None  # None where no fix could be drafted
    fixes: tuple[str, ...]
    applied: bool
    before: str
    after: str | None = None  # the verdict of the patched build; None if none was made
    left: tuple[str, ...] = ()

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"path": self.path and str(self.path), "fixes": list(self.fixes), "left": list(self.left)}

    def __str__(self) -> str:
        if self.after:
            state = f"It is applied and built. The comparison was `{self.before}` before, and is `{self.after}` after."
        else:
            state = "It is applied, and not proven" if self.applied else "It is neither applied nor proven"
            state += ": with apply_patch, build_command and genai_build, the comparison runs before and after."
        headline = f"PATCH FOR GENAI: {self.path}. {state}" if self.path else "NO PATCH FOR GENAI could be written."
        return "\n".join([headline, *_lines("Fix", self.fixes), *_lines("Left", self.left)])
