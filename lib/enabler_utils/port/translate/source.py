"""The source of a live function or class: its tree, its comments, and errors that name its lines."""

import ast
import inspect
import io
import textwrap
import tokenize
from typing import Any

from enabler_utils.errors import Blocked
from enabler_utils.port.translate.text import cpp_comment

_HARMLESS_DECORATORS = ("cache", "lru_cache", "property", "cached_property", "staticmethod", "override", "final")


class Untranslatable(Blocked):
    def __init__(self, reason: str, file: str = "", line: int = 0, code: str = "") -> None:
        place = f"{file}, line {line}: `{code}` has no C++ form: " if file else ""
        super().__init__(f"{place}{reason}")
        self.reason, self.file, self.line = reason, file, line


class Source:
    def __init__(self, defined: Any) -> None:
        try:
            lines, self._first = inspect.getsourcelines(defined)
            text = textwrap.dedent("".join(lines))
            self.tree = ast.parse(text).body[0]
        except (OSError, TypeError, SyntaxError) as error:
            raise Untranslatable(f"the source of {defined!r} cannot be read. Write it with `def` in a file.") from error
        self._file, self._lines = inspect.getfile(defined), text.split("\n")
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        found = ((token.start[0], token.string[1:].strip()) for token in tokens if token.type == tokenize.COMMENT)
        self._comments = {line: cpp_comment(text) for line, text in found if not text.startswith(("noqa", "type:"))}
        for decorator in self.tree.decorator_list if isinstance(self.tree, ast.FunctionDef) else ():
            if ast.unparse(decorator).partition("(")[0].rpartition(".")[2] not in _HARMLESS_DECORATORS:
                raise self.refusal(decorator, "a decorator may change the result. Write what it does in the function.")

    def refusal(self, node: ast.AST, reason: str) -> Untranslatable:
        line = getattr(node, "lineno", 1)
        return Untranslatable(reason, self._file, self._first + line - 1, ast.unparse(node).split("\n")[0][:80])

    def with_comments(self, node: ast.stmt, code: list[str]) -> list[str]:
        """`code` with the blank line and comments above the statement, and those within its own lines."""
        above, line = [], node.lineno - 1
        while line > 1 and self._lines[line - 1].lstrip()[:1] in ("", "#"):
            above.append(f"// {self._comments[line]}" if line in self._comments else "")
            line -= 1
        body = getattr(node, "body", None)
        own = range(node.lineno, (body[0].lineno if body else (node.end_lineno or 0) + 1))
        beside = [self._comments[at] for at in own if at in self._comments and self._lines[at - 1].lstrip()[0] != "#"]
        if code and len(beside) == 1:
            return [*above[::-1], f"{code[0]}  // {beside[0]}", *code[1:]]
        return [*above[::-1], *(f"// {text}" for text in beside), *code]


def source_of(defined: Any) -> Source:
    """A function that was rewritten brings its own."""
    return getattr(defined, "source", None) or Source(defined)


def documentation(text: str | None) -> list[str]:
    return [f"/// {cpp_comment(line)}".rstrip() for line in inspect.cleandoc(text or "").splitlines()]


def indented(lines: list[str]) -> list[str]:
    return [line and f"    {line}" for line in lines]
