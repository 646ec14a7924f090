"""The records on which a family's pure functions compute. They hold numbers, and no pixels."""

from dataclasses import dataclass, field, replace

Colour = tuple[int, int, int]
BLACK = (0, 0, 0)
TEXT, IMAGE, VIDEO = 0, 1, 2  # the kinds of tokens


@dataclass(frozen=True)
class Step:
    """A resize to this size, or else the window of this size at (top, left), with `fill` where it lies outside."""

    height: int
    width: int
    resample: int | None = None  # Pillow's number for the filter of a resize
    top: int = 0
    left: int = 0
    fill: Colour = BLACK


@dataclass(frozen=True)
class View:
    """What becomes of a picture after some steps."""

    height: int
    width: int
    steps: list[Step] = field(default_factory=list)
    # For a tile: the grid that it was cut from.
    rows: int = 0
    columns: int = 0

    def resize(self, height: int, width: int, resample: int) -> "View":
        if height < 1 or width < 1:
            raise ValueError("it is too thin, and shrinks to nothing. Pad its shorter side")
        return View(height, width, [*self.steps, Step(height, width, resample)], self.rows, self.columns)

    def crop(self, top: int, left: int, height: int, width: int, fill: Colour = BLACK) -> "View":
        """The window may reach outside."""
        return View(height, width, [*self.steps, Step(height, width, None, top, left, fill)], self.rows, self.columns)

    def pad(self, top: int, left: int, bottom: int, right: int, fill: Colour = BLACK) -> "View":
        return self.crop(-top, -left, top + self.height + bottom, left + self.width + right, fill)

    def tiles(self, height: int, width: int) -> "list[View]":
        """All whole tiles of that size, row by row."""
        rows, columns = self.height // height, self.width // width
        return [
            replace(self.crop(row * height, column * width, height, width), rows=rows, columns=columns)
            for row in range(rows)
            for column in range(columns)
        ]


@dataclass(frozen=True)
class Shown:
    """One picture or video of a conversation."""

    picture: View  # as it was given; of a video, any frame
    number: int = 0  # how many of its kind come before it in the conversation; only the prompt knows
    tokens: int = 0  # the rows that the vision model gave for it; only the prompt and the grid know
    length: int = 1  # of a video, in frames
    fps: float = 0.0
    frames: list[int] = field(default_factory=list)  # those that were sampled


@dataclass(frozen=True)
class Grid:
    """How the tokens of one picture or video are laid out, for their positions."""

    rows: int
    columns: int
    frames: int = 1
    seconds: float = 1.0  # that one of these frames stands for


def tile_rows(views: list[View]) -> int:
    """0 where nothing was cut into tiles."""
    return max([0] + [view.rows for view in views])


def tile_columns(views: list[View]) -> int:
    return max([0] + [view.columns for view in views])
