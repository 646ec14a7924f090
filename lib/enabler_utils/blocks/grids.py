"""Grid rules: into how many rows and columns of square tiles a picture is cut."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from enabler_utils.blocks import rules
from enabler_utils.blocks.settings import Key, Read, Rule, Settings, Size


class GridRule(ABC):
    @abstractmethod
    def rule(self) -> Rule: ...

    def apply(self, read: Settings, height: int, width: int, tile: int) -> Size:
        return self.rule()(read, height, width, tile)

    def most_tiles(self, read: Settings, tile: int) -> int | None:
        """None where only the size of the scaled picture limits them."""
        return read(most) if (most := getattr(self, "most", None)) else None


@dataclass(frozen=True)
class CoveringGrid(GridRule):
    """As many tiles as cover the picture."""

    def rule(self) -> Rule:
        return Rule(rules.covering_grid)


@dataclass(frozen=True)
class ListedCanvas(GridRule):
    """The listed canvas that keeps most of the picture's pixels. Of equals, the smallest."""

    canvases: str = "image_grid_pinpoints"

    def rule(self) -> Rule:
        return Rule(rules.listed_canvas, (Read(self.canvases, "list[list[int]]"),))

    def most_tiles(self, read: Settings, tile: int) -> int | None:
        return max(map(math.prod, read(self.canvases))) // tile**2


@dataclass(frozen=True)
class SmallestCanvas(GridRule):
    """The grid that enlarges least, or else shrinks least. Of equals, the one with the fewest tiles."""

    most: Key = "max_patches"

    def rule(self) -> Rule:
        return Rule(rules.smallest_canvas, (Read(self.most),))


@dataclass(frozen=True)
class ClosestRatio(GridRule):
    """The grid with the nearest aspect ratio. Of equals, the largest that the picture fills by more than half."""

    least: Key = "min_patches"
    most: Key = "max_patches"

    def rule(self) -> Rule:
        return Rule(rules.closest_ratio, (Read(self.least), Read(self.most)))
