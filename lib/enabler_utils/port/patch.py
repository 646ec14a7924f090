"""Edits are drafted in memory, saved as a git patch, and reach the checkout only when asked: all or none."""

import contextlib
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from enabler_utils.core.store.edits import write_editable
from enabler_utils.errors import Blocked
from enabler_utils.port.anchors import Edit
from enabler_utils.port.changes import Change, encode, patch_bytes, uses_crlf
from enabler_utils.port.checkout import Checkout, missing_anchor
from enabler_utils.port.outcome import Outcome


@dataclass(frozen=True, kw_only=True)
class Patch(Outcome):
    """Pending, the file holds what remains to be applied. Applied, it holds those files' changes since HEAD."""

    title = "Patch for the GenAI checkout"
    state: Literal["pending", "applied", "unneeded", "withheld"]
    path: Path | None = None
    files: tuple[str, ...] = ()

    @property
    def diff(self) -> str:
        return self.path.read_text(encoding="utf-8", errors="replace") if self.path else ""

    def facts(self) -> dict[str, str]:
        meaning = {
            "pending": "not applied: review it, then set apply_patch or use git apply",
            "applied": "applied to the checkout",
            "unneeded": "nothing to change",
            "withheld": "withheld until the port is finished",
        }
        located = {"Patch": str(self.path), "Files": "\n".join(self.files)} if self.path else {}
        return {"State": meaning[self.state], **located}


class Draft:
    """The checkout as it would be after our edits. Text has line feeds here, and gets its own line ends back."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self.notes: list[str] = []
        self._originals: dict[str, str | None] = {}
        self._edited: dict[str, str | None] = {}

    def get(self, path: str) -> str | None:
        if path not in self._originals:
            self._originals[path] = self.checkout.read(path)
        text = self._edited.get(path, self._originals[path])
        return text.replace("\r\n", "\n") if text and uses_crlf(text) else text

    def __getitem__(self, path: str) -> str:
        if (text := self.get(path)) is None:
            raise missing_anchor("the checkout", f"the file {path}")
        return text

    def __setitem__(self, path: str, text: str | None) -> None:
        """None deletes the file."""
        self.get(path)
        self._edited[path] = text.replace("\n", "\r\n") if text and uses_crlf(self._originals[path] or "") else text

    def find(self, path: str, pattern: str, meaning: str = "") -> list[re.Match[str]]:
        """All matches, of which there must be one. `meaning` says in the error what the file lacks."""
        if not (found := list(re.finditer(pattern, self[path], re.MULTILINE))):
            raise missing_anchor(path, meaning or f"a match of `{pattern}`")
        return found

    def edit(self, edits: Iterable[Edit]) -> None:
        for edit in edits:
            self[edit.file] = edit.applied_to(self[edit.file])

    def insert(self, path: str, offset: int, addition: str) -> None:
        text = self[path]
        self[path] = text[:offset] + addition + text[offset:]

    def finish(
        self,
        target: Path,
        concerned: Sequence[str],
        *,
        apply: bool,
        problems: Sequence[str] = (),
        select: Callable[[list[Change]], list[Change]] = list,
    ) -> Patch:
        """Save the patch as `target`, and apply it if asked. `concerned` are all the files that it is about.

        `select` gives the changes that belong in this patch, where others go to one of their own.
        """
        drafted = (Change(path, self._originals[path], text) for path, text in sorted(self._edited.items()))
        changes = [change for change in drafted if change.before != change.after]
        pending = bool(changes) and not apply
        if not pending:
            _apply(self.checkout, changes)
            changes = [self.checkout.change(path) for path in self.checkout.changed_paths(under=concerned)]
        changes = select(changes)
        write_editable(target, patch_bytes(changes) or None)
        return Patch(
            state="unneeded" if not changes else "pending" if pending else "applied",
            path=target if changes else None,
            files=tuple(change.path for change in changes),
            notes=tuple(self.notes),
            problems=tuple(problems),
        )


def _apply(checkout: Checkout, changes: Sequence[Change]) -> None:
    """Write every new text beside its file first, so that a full disk or a read-only folder changes nothing."""
    with contextlib.ExitStack() as undo, contextlib.ExitStack() as tidy:
        try:
            staged = []
            for change in changes:
                file = checkout.root / change.path
                if checkout.read(change.path) != change.before:
                    raise Blocked(f"{file} was edited while the patch was being made. Nothing was changed. Run again.")
                for folder in reversed([one for one in file.parents if not one.exists()]):
                    folder.mkdir()
                    undo.callback(folder.rmdir)
                partial = file.with_name(f".{file.name}.partial")
                tidy.callback(partial.unlink, missing_ok=True)
                partial.write_bytes(encode(change.after or ""))
                if change.before is not None:
                    shutil.copymode(file, partial)
                staged.append((change, partial, file))
            for change, partial, file in staged:
                partial.replace(file)
                if change.after is None:
                    file.unlink()
                if change.before is None:
                    undo.callback(file.unlink)
                else:
                    undo.callback(file.write_bytes, encode(change.before))
        except OSError as error:
            raise Blocked(f"The patch cannot be applied to {checkout.root}: {error}. Nothing was changed.") from error
        undo.pop_all()
