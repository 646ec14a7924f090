"""Fills the templates. What users or models wrote passes through a filter that keeps it text."""

import re
from pathlib import Path
from typing import Any

import jinja2


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _block(text: str, language: str = "text") -> str:
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def code(text: str) -> str:
    """As inline code in Markdown."""
    line = " ".join(text.split())
    return f"{_fence(line, 1)} {line} {_fence(line, 1)}" if "`" in line else f"`{line}`"


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(literal=repr, block=_block, code=code)
    return environment.get_template(f"{template}.jinja").render(values)
