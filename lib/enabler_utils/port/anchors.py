"""Edits to a C++ file that are placed by anchors: a few of its tokens, which must occur exactly once."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from enabler_utils.port.checkout import SOURCES, missing_anchor

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
_CLOSING = {"{": "}", "(": ")"}
_INDENT = " " * 4


@dataclass(frozen=True, kw_only=True)
class Edit:
    """An anchor ignores white space and comments, and its `...` stands for any part of one statement."""

    file: str
    text: str
    within: str = ""  # the head of the function or class whose body holds the anchor
    before: str = ""  # lines go above this one, and above the comment that it has
    after: str = ""  # lines go below this one
    replace: str = ""
    argument_of: str = ""  # the text becomes the last argument of this call or declaration, given up to its `(`

    def __post_init__(self) -> None:
        if sum(map(bool, (self.before, self.after, self.replace, self.argument_of))) != 1:
            raise ValueError(f"An edit of {self.file} needs one of before, after, replace and argument_of.")

    @property
    def anchor(self) -> str:
        return self.before or self.after or self.replace or self.argument_of

    def applied_to(self, source: str) -> str:
        """Where the longest line of its code is already there, the source is left as it is."""
        code, structure = blanked(source, literals=False), blanked(source, literals=True)
        start, end = self._scope(code, structure)
        longest = max(blanked(self.text, literals=False).splitlines(), key=lambda line: len(line.strip()))
        if _pattern(longest).search(code, start, end):
            return source

        found = self._find_once(self.anchor, code, start, end)
        if self.replace:
            return source[: found.start()] + self.text + source[found.end() :]
        if self.argument_of:
            at = len(code[: self._closing(structure, found.end() - 1)].rstrip())
            separator = f"\n{_indent_at(source, at)}" if "\n" in source[found.end() : at] else " "
            return f"{source[:at]},{separator}{self.text}{source[at:]}"

        indent = _indent_at(source, found.start()) + _INDENT * self.after.endswith("{")
        lines = "".join(f"{indent}{line}\n" if line else "\n" for line in self.text.splitlines())
        at = _above(source, code, found.start()) if self.before else _below(source, found.end())
        # Other code on the anchor's line would end up on the wrong side of the new lines.
        beside = (
            structure[_line_start(source, found.start()) : found.start()] if self.before else code[found.end() : at]
        )
        if re.search(r"[;{}]" if self.before else r"\S", beside):
            raise missing_anchor(self.file, f"a line that holds no other statement than `{self.anchor}`")
        return source[:at] + lines + source[at:]

    def _scope(self, code: str, structure: str) -> tuple[int, int]:
        if not self.within:
            return 0, len(code)
        head = self._find_once(self.within, code, 0, len(code))
        parameters_end = self._closing(structure, head.end() - 1) if self.within.endswith("(") else head.start()
        opening = re.compile(r"[^;{]*\{").match(structure, parameters_end)
        if not opening:
            raise missing_anchor(self.file, f"a body after `{self.within}`")
        return opening.end(), self._closing(structure, opening.end() - 1)

    def _find_once(self, anchor: str, code: str, start: int, end: int) -> re.Match[str]:
        found = list(_pattern(anchor).finditer(code, start, end))
        if len(found) != 1:
            place = f" within `{self.within}`" if self.within and anchor != self.within else ""
            raise missing_anchor(self.file, f"exactly one `{anchor}`{place} (found {len(found)})")
        return found[0]

    def _closing(self, structure: str, opening: int) -> int:
        bracket, depth = structure[opening], 0
        for found in re.compile(f"[{bracket}{_CLOSING[bracket]}]").finditer(structure, opening):
            depth += 1 if found[0] == bracket else -1
            if not depth:
                return found.start()
        raise missing_anchor(self.file, f"the `{_CLOSING[bracket]}` that closes `{self.within or self.anchor}`")


def read_edits(entries: Iterable[Mapping[str, str]]) -> list[Edit]:
    """From the `[[edit]]` tables of a TOML file, whose paths start in GenAI's folder of sources."""
    return [Edit(**{**entry, "file": f"{SOURCES}/{entry['file']}"}) for entry in entries]


def blanked(source: str, *, literals: bool) -> str:
    """With spaces for comments, and for literals if asked, so that every offset stays the same."""
    return _COMMENT_OR_LITERAL.sub(
        lambda found: re.sub(r"[^\n]", " ", found[0]) if literals or found[0][0] == "/" else found[0], source
    )


def _pattern(anchor: str) -> re.Pattern[str]:
    def token(text: str) -> str:
        return r"[^;{}]*?" if text == "..." else rf"\b{text}\b" if re.match(r"\w", text) else re.escape(text)

    return re.compile(r"\s*".join(map(token, re.findall(r"\.\.\.|\w+|\S", anchor))))


def _line_start(source: str, offset: int) -> int:
    return source.rfind("\n", 0, offset) + 1


def _indent_at(source: str, offset: int) -> str:
    line = source[_line_start(source, offset) :]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _above(source: str, code: str, offset: int) -> int:
    start = _line_start(source, offset)
    while start:
        line = slice(_line_start(source, start - 1), start)
        if code[line].strip() or not source[line].strip():
            break
        start = line.start
    return start


def _below(source: str, offset: int) -> int:
    return (source + "\n").index("\n", offset) + 1
