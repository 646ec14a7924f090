"""Blocks that make the views of a picture, and give them their values. Each writes statements about `picture`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from enabler_utils.blocks.rules import Rounding
from enabler_utils.blocks.settings import Key, side_keys
from enabler_utils.blocks.sizes import GridRule
from enabler_utils.blocks.source import Writer

SCALING = "height, width = target_size(picture.height, picture.width, settings)"
_TILING = "rows, columns = tile_grid(picture.height, picture.width, tile, settings)"


@dataclass(frozen=True)
class Square:
    """Before all else, the picture is padded to a square with the mean colour."""

    when: str | None = "do_pad"

    def lines(self, writer: Writer) -> list[str]:
        mean = writer.read("image_mean", "list[float]")
        return writer.when(
            self.when,
            "side = max(picture.height, picture.width)",
            f"fill = (int({mean}[0] * 255), int({mean}[1] * 255), int({mean}[2] * 255))",
            "top, left = (side - picture.height) // 2, (side - picture.width) // 2",
            "picture = picture.crop(-top, -left, side, side, fill)",
        )


class Framing(ABC):
    @abstractmethod
    def lines(self, writer: Writer, resample: str) -> list[str]:
        """They return the views."""


@dataclass(frozen=True)
class Whole(Framing):
    """The scaled picture is used whole."""

    def lines(self, writer: Writer, resample: str) -> list[str]:
        return ["return [picture]"]


@dataclass(frozen=True)
class CentreCrop(Framing):
    """The centre of the scaled picture is kept, and padded with black where it is too small."""

    size: str = "crop_size"
    rounding: Rounding = "down"  # of the corner
    when: str | None = None

    def lines(self, writer: Writer, resample: str) -> list[str]:
        height, width = map(writer.read, side_keys(self.size))
        cropping = writer.when(
            self.when,
            f"top = rules.whole((picture.height - {height}) / 2, {self.rounding!r})",
            f"left = rules.whole((picture.width - {width}) / 2, {self.rounding!r})",
            f"picture = picture.crop(top, left, {height}, {width})",
        )
        return [*cropping, "return [picture]"]


@dataclass(frozen=True)
class Tiles(Framing):
    tile: Key
    grid: GridRule
    thumbnail: Literal["first", "last"] | None = None  # of the whole picture, in the size of a tile
    lone_tile_has_thumbnail: bool = False

    def _cutting(self, whole: str, resample: str) -> list[str]:
        """Of `canvas`. A thumbnail is made from `whole`."""
        tiles = "canvas.tiles(tile, tile)"
        if not self.thumbnail:
            return [f"return {tiles}"]
        return [
            *["if rows * columns == 1:", "    return [canvas]"] * (not self.lone_tile_has_thumbnail),
            f"thumbnail = {whole}.resize(tile, tile, {resample})",
            f"return [thumbnail] + {tiles}" if self.thumbnail == "first" else f"return {tiles} + [thumbnail]",
        ]


@dataclass(frozen=True)
class StretchedTiles(Tiles):
    """The scaled picture is stretched over a grid of tiles."""

    thumbnail_of: Literal["picture", "canvas"] = "picture"
    when: str | None = None  # if it is off, the picture is stretched to one tile

    def lines(self, writer: Writer, resample: str) -> list[str]:
        return [
            *["rows, columns = 1, 1"] * bool(self.when),
            *writer.when(self.when, _TILING),
            f"canvas = picture.resize(rows * tile, columns * tile, {resample})",
            *self._cutting(self.thumbnail_of, resample),
        ]


@dataclass(frozen=True)
class PaddedTiles(Tiles):
    """The picture is scaled, and laid on a black grid of tiles."""

    at: Literal["centre", "corner"] = "centre"

    def lines(self, writer: Writer, resample: str) -> list[str]:
        corner = "-((rows * tile - height) // 2), -((columns * tile - width) // 2)" if self.at == "centre" else "0, 0"
        canvas = f"canvas = picture.resize(height, width, {resample}).crop({corner}, rows * tile, columns * tile)"
        return [_TILING, SCALING, canvas, *self._cutting("picture", resample)]


@dataclass(frozen=True)
class Resampling:
    """An antialiased 8-bit resize, as Pillow does it."""

    filter: Key = "resample"  # Pillow's number for it
    width_first: bool = False  # as torchvision does it


@dataclass(frozen=True)
class Normalization:
    """Values are rescaled, and then normalised by a mean and a deviation."""

    dtype: Literal["float32", "bfloat16"] = "float32"  # to which every step rounds


@dataclass(frozen=True)
class Planes:
    """The vision model takes [tiles, 3, height, width]."""


@dataclass(frozen=True)
class Patches:
    """The vision model takes one row for each patch, with the patches of a token side by side."""

    patch: Key = "patch_size"
    merge: Key = "merge_size"
    frames: Key = "temporal_patch_size"  # how often a still picture is repeated in each row
