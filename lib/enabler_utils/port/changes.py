"""A change to one file of a checkout, and its form in a git patch."""

import difflib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass


def decode(content: bytes) -> str:
    """Text from which `encode` gives back the same bytes, whatever they were."""
    return content.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def uses_crlf(text: str) -> bool:
    return 0 < text.count("\n") == text.count("\r\n")


def _lines(text: str | None) -> list[str]:
    """Split as git does, on line feeds alone."""
    return re.findall(r"[^\n]*\n|[^\n]+", text or "")


@dataclass(frozen=True)
class Change:
    """`before` is None for a new file, and `after` for a deleted one."""

    path: str
    before: str | None
    after: str | None

    @property
    def is_binary(self) -> bool:
        return "\0" in (self.before or "") or "\0" in (self.after or "")

    def added_lines(self) -> Iterator[tuple[int, str]]:
        """Each new or rewritten line, with its number."""
        after = _lines(self.after)
        for kind, _, _, start, end in difflib.SequenceMatcher(None, _lines(self.before), after).get_opcodes():
            if kind in ("insert", "replace"):
                yield from ((index + 1, after[index].rstrip("\r\n")) for index in range(start, end))

    def diff(self) -> str:
        old = "/dev/null" if self.before is None else f"a/{self.path}"
        new = "/dev/null" if self.after is None else f"b/{self.path}"
        header = f"diff --git a/{self.path} b/{self.path}\n"
        if self.before is None or self.after is None:
            header += f"{'new' if self.before is None else 'deleted'} file mode 100644\n"
        if self.is_binary:
            return f"{header}Binary files {old} and {new} differ\n"
        lines = difflib.unified_diff(_lines(self.before), _lines(self.after), old, new)
        return header + "".join(x if x.endswith("\n") else f"{x}\n\\ No newline at end of file\n" for x in lines)


def patch_bytes(changes: Iterable[Change]) -> bytes:
    return encode("".join(change.diff() for change in changes))
