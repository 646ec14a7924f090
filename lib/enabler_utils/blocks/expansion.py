"""What stands for one picture in the prompt."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from enabler_utils.blocks.settings import Size

TEXTS = ("tag", "start", "cell", "between_columns", "between_rows", "after_grid", "thumbnail", "end")


def numbered(cell: str, row: int, column: int) -> str:
    return cell.replace("{row}", str(row)).replace("{column}", str(column))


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

    @property
    def follows_grid(self) -> bool:
        return any((self.cell, self.between_columns, self.between_rows, self.after_grid, self.thumbnail))

    def renamed(self, markers: Mapping[str, str]) -> "Expansion":
        changed = {name: getattr(self, name) for name in TEXTS if getattr(self, name)}
        for old, new in markers.items():
            changed = {name: text.replace(old, new) for name, text in changed.items()}
        return replace(self, **changed)

    def write(self, placeholder: str, grid: Size, count: int) -> str:
        """`count` placeholders in all."""
        if not self.follows_grid:
            return self.start + placeholder * count + self.end
        (rows, columns), first = grid, self.first_number
        each = placeholder * (count // (rows * columns + (self.thumbnail is not None)))
        lines = [
            self.between_columns.join(numbered(self.cell, row, at) + each for at in range(first, first + columns))
            for row in range(first, first + rows)
        ]
        cells = self.between_rows.join(lines) + self.after_grid if lines else ""
        return self.start + cells + ("" if self.thumbnail is None else self.thumbnail + each) + self.end
