"""Blocks that choose a size or a grid. Each writes an expression of `height` and `width`, and for a grid of `tile`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from enabler_utils.blocks.rules import Rounding
from enabler_utils.blocks.settings import PATCH, Key, Settings, side_keys
from enabler_utils.blocks.source import Writer


class SizeRule(ABC):
    """The height and width to which a picture is scaled first."""

    @abstractmethod
    def source(self, writer: Writer) -> str: ...

    @property
    def token_factors(self) -> tuple[Key, ...]:
        """Their product is the pixels along one token, for a rule that gives whole tokens."""
        return ()


def _edge_or_box(writer: Writer, edge: Key, box: str | None) -> str:
    """Three arguments, with 0 for each that the file lacks."""
    if not box:
        return f"{writer.read(edge)}, 0, 0"
    return ", ".join(f"rules.or_zero({writer.read(key, 'int | None')})" for key in (edge, *side_keys(box)))


@dataclass(frozen=True)
class Unchanged(SizeRule):
    """The picture keeps its size."""

    def source(self, writer: Writer) -> str:
        return "height, width"


@dataclass(frozen=True)
class FixedSize(SizeRule):
    """The picture is stretched to one size."""

    size: str = "size"

    def source(self, writer: Writer) -> str:
        return writer.listed(*side_keys(self.size))


@dataclass(frozen=True)
class ShortestEdge(SizeRule):
    """The shorter side gets a set length."""

    edge: Key = "size.shortest_edge"
    rounding: Rounding = "down"

    def source(self, writer: Writer) -> str:
        return f"rules.shortest_edge(height, width, {writer.read(self.edge)}, {self.rounding!r})"


@dataclass(frozen=True)
class FitInside(SizeRule):
    """The picture is scaled until it just fits a box."""

    size: str = "size"
    rounding: Rounding = "half_even"

    def source(self, writer: Writer) -> str:
        return f"rules.inside(height, width, {writer.listed(*side_keys(self.size))}, {self.rounding!r})"


@dataclass(frozen=True)
class LongestEdge(SizeRule):
    """The longer side gets a set length."""

    edge: Key = "size.longest_edge"
    rounding: Rounding = "down"
    multiple: int = 1  # of the shorter side
    cap: int | None = None  # a longer side that the processor never passes, whatever its file says
    otherwise: str | None = None  # a fixed size, for a file that gives no edge

    def source(self, writer: Writer) -> str:
        limits = f"{_edge_or_box(writer, self.edge, self.otherwise)}, {writer.listed(self.multiple, self.cap or 0)}"
        return f"rules.longest_edge(height, width, {limits}, {self.rounding!r})"


@dataclass(frozen=True)
class WholeTokens(SizeRule):
    """A large picture shrinks to a limit, and each side is rounded to whole tokens."""

    edge: Key = "size.longest_edge"
    patch: Key = PATCH
    merge: Key = 1
    rounding: Rounding = "up"
    otherwise: str | None = None  # a limit for each side, for a file that gives no edge

    @property
    def token_factors(self) -> tuple[Key, ...]:
        return self.patch, self.merge

    def source(self, writer: Writer) -> str:
        limits = f"{_edge_or_box(writer, self.edge, self.otherwise)}, {writer.listed(*self.token_factors)}"
        return f"rules.whole_tokens(height, width, {limits}, {self.rounding!r})"


@dataclass(frozen=True)
class AreaLimits(SizeRule):
    """Each side is rounded to whole tokens, within limits on the area."""

    least: Key = "min_pixels"
    most: Key = "max_pixels"
    patch: Key = "patch_size"
    merge: Key = "merge_size"
    rounding: Rounding = "half_even"
    most_ratio: int | None = None  # a picture whose sides differ more is refused

    @property
    def token_factors(self) -> tuple[Key, ...]:
        return self.patch, self.merge

    def source(self, writer: Writer) -> str:
        limits = writer.listed(self.least, self.most, *self.token_factors, self.most_ratio or 0)
        return f"rules.area_limits(height, width, {limits}, {self.rounding!r})"


@dataclass(frozen=True)
class ToCanvas(SizeRule):
    """The picture is scaled until it just fits the grid that `PaddedTiles` chooses."""

    rounding: Rounding = "up"
    enlarges: bool = True  # otherwise a picture grows only as far as one tile

    def source(self, writer: Writer) -> str:
        grid = "tile_grid(height, width, tile, settings)"
        return f"rules.to_canvas(height, width, tile, {grid}, {self.enlarges!r}, {self.rounding!r})"


class GridRule(ABC):
    """Into how many rows and columns of square tiles a picture is cut."""

    @abstractmethod
    def source(self, writer: Writer) -> str: ...

    def most_tiles(self, read: Settings, tile: int) -> int | None:
        """None where only the size of the scaled picture limits them."""
        return read(most) if (most := getattr(self, "most", None)) else None


@dataclass(frozen=True)
class CoveringGrid(GridRule):
    """As many tiles as cover the picture."""

    def source(self, writer: Writer) -> str:
        return "rules.covering_grid(height, width, tile)"


@dataclass(frozen=True)
class ListedCanvas(GridRule):
    """The listed canvas that keeps most of the picture's pixels. Of equals, the smallest."""

    canvases: str = "image_grid_pinpoints"

    def source(self, writer: Writer) -> str:
        return f"rules.listed_canvas(height, width, tile, {writer.read(self.canvases, 'list[list[int]]')})"

    def most_tiles(self, read: Settings, tile: int) -> int | None:
        return max(map(math.prod, read(self.canvases))) // tile**2


@dataclass(frozen=True)
class SmallestCanvas(GridRule):
    """The grid that enlarges least, or else shrinks least. Of equals, the one with the fewest tiles."""

    most: Key = "max_patches"

    def source(self, writer: Writer) -> str:
        return f"rules.smallest_canvas(height, width, tile, {writer.read(self.most)})"


@dataclass(frozen=True)
class ClosestRatio(GridRule):
    """The grid with the nearest aspect ratio. Of equals, the largest that the picture fills by more than half."""

    least: Key = "min_patches"
    most: Key = "max_patches"

    def source(self, writer: Writer) -> str:
        return f"rules.closest_ratio(height, width, tile, {writer.listed(self.least, self.most)})"
