"""Markdown in which text from a model stays text."""

import html
import json
import re
from collections.abc import Iterable, Sequence

_TOKEN = r"<[\w|/-]+>"
_LONE_TOKEN = re.compile(rf"(?<!\S)({_TOKEN})(?=[,.;]?(?: |$))")
_MARKUP = re.compile(r"[&<>*\[`$\\|#~]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_SAFE_AS_CODE = re.compile(rf"[\w .,:()\[\]{{}}=*/+'-]+|[<>=,.\d]+|{_TOKEN}")


def text(value: object) -> str:
    """One line that renders as exactly these characters. A special token becomes code, which also reads well raw."""
    pieces = _LONE_TOKEN.split(" ".join(str(value).split()))
    return "".join(f"`{piece}`" if index % 2 else _MARKUP.sub(_entity, piece) for index, piece in enumerate(pieces))


def _entity(found: re.Match[str]) -> str:
    return html.escape(found[0]) if found[0] in "&<>" else f"&#{ord(found[0])};"


def code(value: object) -> str:
    """A code span, or plain text where renderers disagree on where a span ends."""
    return f"`{value}`" if _SAFE_AS_CODE.fullmatch(str(value)) else text(value)


def codes(values: Iterable[object]) -> str:
    return ", ".join(map(code, values)) or "none"


def quoted(value: str) -> str:
    """A code block with whitespace made visible. Being one line that starts with a quote, it cannot end the block."""
    return f"```text\n{json.dumps(value)}\n```"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(re.sub("`(.*?)`", _span_in_cell, cell) for cell in line) + " |" for line in lines
    )


def _span_in_cell(span: re.Match[str]) -> str:
    """A bar ends a cell even inside a code span, and renderers disagree on how to escape it there."""
    return f"<code>{_MARKUP.sub(_entity, span[1])}</code>" if "|" in span[1] else span[0]


def bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {text(sentence)}" for sentence in sentences) or "None."
