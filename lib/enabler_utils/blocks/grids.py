"""Grid rules: into how many rows and columns of square tiles a picture is cut."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from enabler_utils.blocks.settings import Key, Settings, Size
from enabler_utils.blocks.sizes import with_longer_side


class GridRule(ABC):
    @abstractmethod
    def apply(self, read: Settings, height: int, width: int, tile: int) -> Size: ...

    def most_tiles(self, read: Settings, tile: int) -> int | None:
        """None where only the size of the scaled picture limits them."""
        return read(most) if (most := getattr(self, "most", None)) else None


def _grids(least: int, most: int) -> list[Size]:
    """From the fewest tiles up, and of equal ones the narrowest first."""
    found = [(rows, columns) for columns in range(1, most + 1) for rows in range(1, most // columns + 1)]
    return sorted((grid for grid in found if math.prod(grid) >= least), key=math.prod)


@dataclass(frozen=True)
class CoveringGrid(GridRule):
    """As many tiles as cover the picture."""

    def apply(self, read: Settings, height: int, width: int, tile: int) -> Size:
        height, width = with_longer_side(height, width, math.ceil(max(height, width) / tile) * tile)
        return math.ceil(height / tile), math.ceil(width / tile)


@dataclass(frozen=True)
class ListedCanvas(GridRule):
    """The listed canvas that keeps most of the picture's pixels. Of equals, the smallest."""

    canvases: str = "image_grid_pinpoints"

    def apply(self, read: Settings, height: int, width: int, tile: int) -> Size:
        def merit(canvas: Size) -> tuple[int, int]:
            scale = min(canvas[0] / height, canvas[1] / width)
            return min(int(height * scale) * int(width * scale), height * width), -math.prod(canvas)

        canvas = max(read(self.canvases), key=merit)
        return canvas[0] // tile, canvas[1] // tile

    def most_tiles(self, read: Settings, tile: int) -> int | None:
        return max(map(math.prod, read(self.canvases))) // tile**2


@dataclass(frozen=True)
class SmallestCanvas(GridRule):
    """The grid that enlarges least, or else shrinks least. Of equals, the one with the fewest tiles."""

    most: Key = "max_patches"

    def apply(self, read: Settings, height: int, width: int, tile: int) -> Size:
        def cost(grid: Size) -> tuple[bool, float]:
            scale = min(grid[0] * tile / height, grid[1] * tile / width)
            return scale < 1, scale if scale >= 1 else -scale

        return min(_grids(1, read(self.most)), key=cost)


@dataclass(frozen=True)
class ClosestRatio(GridRule):
    """The grid with the nearest aspect ratio. Of equals, the largest that the picture fills by more than half."""

    least: Key = "min_patches"
    most: Key = "max_patches"

    def apply(self, read: Settings, height: int, width: int, tile: int) -> Size:
        best, best_distance = (1, 1), math.inf
        for rows, columns in _grids(read(self.least), read(self.most)):
            distance = abs(width / height - columns / rows)
            is_filled = 2 * height * width > rows * columns * tile**2
            if distance < best_distance or (distance == best_distance and is_filled):
                best, best_distance = (rows, columns), distance
        return best
