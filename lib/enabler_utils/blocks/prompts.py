"""Blocks for what stands for a picture in the prompt, and for the language model's further inputs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from enabler_utils.blocks.description import SpecialTokens
from enabler_utils.blocks.source import GRID, Writer

_TEXTS = ("tag", "start", "cell", "between_columns", "between_rows", "after_grid", "thumbnail", "end")


def _joined(*sources: str) -> str:
    return " + ".join(source for source in sources if source != "''") or "''"


@dataclass(frozen=True)
class Expansion:
    """The template's tag becomes one placeholder for each row of embeddings, with marker texts among them."""

    tag: str | None = None  # what the chat template writes for a picture, if not the placeholder itself
    start: str = ""
    cell: str = ""  # before each cell of the grid, with {row} and {column} counted from `first_number`
    between_columns: str = ""
    between_rows: str = ""
    after_grid: str = ""
    thumbnail: str | None = None  # before the thumbnail, which follows the grid
    end: str = ""
    first_number: int = 1
    # The name under which a model's processor or tokenizer may give another text, for each marker that has one.
    named: Mapping[str, str] = field(default_factory=dict)

    def renamed(self, markers: Mapping[str, str]) -> "Expansion":
        changed = {name: getattr(self, name) for name in _TEXTS if getattr(self, name)}
        for old, new in markers.items():
            changed = {name: text.replace(old, new) for name, text in changed.items()}
        return replace(self, **changed)

    def source(self, writer: Writer, placeholder: str) -> str:
        start, end = repr(self.start), repr(self.end)
        if not any((self.cell, self.between_columns, self.between_rows, self.after_grid, self.thumbnail)):
            return writer.define("prompt", "str", f"return {_joined(start, f'{placeholder!r} * shown.tokens', end)}")
        cell = [
            f"str({piece[1:-1]} + {self.first_number})" if at % 2 else repr(piece)
            for at, piece in enumerate(re.split(r"(\{row\}|\{column\})", self.cell))
        ]
        thumbnail = [] if self.thumbnail is None else [repr(self.thumbnail), "each"]
        gap = f"({self.between_columns!r} if column > 0 else '')" if self.between_columns else "''"
        return writer.define(
            "prompt",
            "str",
            GRID,
            f"each = {placeholder!r} * (shown.tokens // (layout.rows * layout.columns{' + 1' * bool(thumbnail)}))",
            f"text = {start}",
            "for row in range(layout.rows):",
            *[f"    text += {self.between_rows!r} if row > 0 else ''"] * bool(self.between_rows),
            "    for column in range(layout.columns):",
            f"        text += {_joined(gap, *cell, 'each')}",
            *["if layout.rows > 0:", f"    text += {self.after_grid!r}"] * bool(self.after_grid),
            f"return {_joined('text', *thumbnail, end)}",
        )


@dataclass(frozen=True)
class InOrder:
    """Positions count the tokens."""

    def source(self, writer: Writer) -> str | None:
        return None


@dataclass(frozen=True)
class OnGrid:
    """Positions have axes for time, row and column. Text counts on all three, and a picture follows its grid."""

    def source(self, writer: Writer) -> str | None:
        return define_positions(writer, "return rules.on_grid(kinds, grids, 0)")


def define_positions(writer: Writer, *lines: str) -> str:
    return writer.define("positions", "list[list[int]]", *lines, takes="kinds: list[int], grids: list[Grid]")


@dataclass(frozen=True)
class ImageTokenTypes:
    """Placeholders have the type 1, and all other tokens 0."""

    def source(self, writer: Writer) -> str:
        types = "return [min(kind, 1) for kind in kinds]"
        return writer.define("token_types", "list[int]", types, takes="kinds: list[int]")


@dataclass(frozen=True, kw_only=True)
class PromptBlocks:
    expansion: Expansion = field(default_factory=Expansion)
    special_tokens: SpecialTokens = "unless_written"
    positions: InOrder | OnGrid = field(default_factory=InOrder)
    token_types: ImageTokenTypes | None = None
