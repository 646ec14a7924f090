"""Framing: how a picture becomes the tiles that the vision model sees."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from enabler_utils.blocks.grids import GridRule
from enabler_utils.blocks.host import Encoder
from enabler_utils.blocks.render import window
from enabler_utils.blocks.settings import ROUNDINGS, Key, Rounding, Settings, Size

Cut = tuple[np.ndarray, Size]  # [tiles, height, width, 3], and their grid
NO_GRID = (0, 0)  # the whole picture as one tile


def split_into_tiles(image: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """[height, width, 3] to [rows * columns, tile height, tile width, 3], row by row."""
    height, width = image.shape[0] // rows, image.shape[1] // columns
    return image.reshape(rows, height, columns, width, 3).swapaxes(1, 2).reshape(-1, height, width, 3)


def _centred(image: np.ndarray, size: Size, rounding: Rounding, fill: np.ndarray | int = 0) -> np.ndarray:
    top, left = (ROUNDINGS[rounding]((have - want) / 2) for have, want in zip(image.shape, size, strict=False))
    return window(image, top, left, size, fill)


def scaled(encoder: Encoder, image: np.ndarray) -> np.ndarray:
    return encoder.resize(image, *encoder.target_size(*image.shape[:2])) if encoder.read("do_resize") else image


@dataclass(frozen=True)
class Square:
    """Before all else, the picture is padded to a square with the mean colour."""

    when: str | None = "do_pad"

    def apply(self, read: Settings, image: np.ndarray) -> np.ndarray:
        if not read.is_on(self.when):
            return image
        side = max(image.shape[:2])
        return _centred(image, (side, side), "towards_zero", (np.array(read("image_mean")) * 255).astype(np.uint8))


class Framing(ABC):
    @abstractmethod
    def cut(self, encoder: Encoder, image: np.ndarray) -> Cut: ...


@dataclass(frozen=True)
class Whole(Framing):
    """The scaled picture is used whole."""

    def cut(self, encoder: Encoder, image: np.ndarray) -> Cut:
        image, unit = scaled(encoder, image), encoder.blocks.size.token_side(encoder.read)
        return image[None], (1, 1) if unit == 1 else (image.shape[0] // unit, image.shape[1] // unit)


@dataclass(frozen=True)
class CentreCrop(Framing):
    """The centre of the scaled picture is kept, and padded with black where it is too small."""

    size: str = "crop_size"
    rounding: Rounding = "down"  # of the corner
    when: str | None = None

    def cut(self, encoder: Encoder, image: np.ndarray) -> Cut:
        image, read = scaled(encoder, image), encoder.read
        return (_centred(image, read.size(self.size), self.rounding) if read.is_on(self.when) else image)[None], (1, 1)


@dataclass(frozen=True)
class Tiles(Framing):
    tile: Key
    grid: GridRule
    thumbnail: Literal["first", "last"] | None = None  # of the whole picture, in the size of a tile
    lone_tile_has_thumbnail: bool = False

    def _with_thumbnail(self, encoder: Encoder, canvas: np.ndarray, grid: Size, source: np.ndarray) -> Cut:
        tiles, side = split_into_tiles(canvas, *grid), encoder.read(self.tile)
        if not self.thumbnail:
            return tiles, grid
        if len(tiles) == 1 and not self.lone_tile_has_thumbnail:
            return tiles, NO_GRID
        thumbnail = encoder.resize(source, side, side)[None]
        return np.concatenate([thumbnail, tiles] if self.thumbnail == "first" else [tiles, thumbnail]), grid


@dataclass(frozen=True)
class StretchedTiles(Tiles):
    """The scaled picture is stretched over a grid of tiles."""

    thumbnail_of: Literal["picture", "canvas"] = "picture"
    when: str | None = None  # if it is off, the picture is stretched to one tile

    def cut(self, encoder: Encoder, image: np.ndarray) -> Cut:
        return encoder.split(scaled(encoder, image))

    def split(self, encoder: Encoder, image: np.ndarray) -> Cut:
        side = encoder.read(self.tile)
        grid = encoder.tile_grid(image.shape[0], image.shape[1], side) if encoder.read.is_on(self.when) else (1, 1)
        canvas = encoder.resize(image, grid[0] * side, grid[1] * side)
        return self._with_thumbnail(encoder, canvas, grid, canvas if self.thumbnail_of == "canvas" else image)


@dataclass(frozen=True)
class PaddedTiles(Tiles):
    """The scaled picture is laid on a black grid of tiles."""

    at: Literal["centre", "corner"] = "centre"

    def cut(self, encoder: Encoder, image: np.ndarray) -> Cut:
        side = encoder.read(self.tile)
        grid = encoder.tile_grid(image.shape[0], image.shape[1], side)
        size, fitted = (grid[0] * side, grid[1] * side), encoder.resize(image, *encoder.target_size(*image.shape[:2]))
        canvas = _centred(fitted, size, "towards_zero") if self.at == "centre" else window(fitted, 0, 0, size)
        return self._with_thumbnail(encoder, canvas, grid, image)
