"""Size rules: the height and width to which a picture is scaled first.

Each keeps the order of operations that processors use, since another order can round to another size.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from enabler_utils.blocks.host import Encoder
from enabler_utils.blocks.settings import PATCH, ROUNDINGS, Key, Rounding, Settings, Size
from enabler_utils.errors import BadInput


class SizeRule(ABC):
    @abstractmethod
    def apply(self, encoder: Encoder, height: int, width: int) -> Size: ...

    def token_side(self, read: Settings) -> int:
        """The pixels along one token, for a rule that gives whole tokens, and else 1."""
        return 1


@dataclass(frozen=True)
class Unchanged(SizeRule):
    """The picture keeps its size."""

    def apply(self, encoder: Encoder, height: int, width: int) -> Size:
        return height, width


@dataclass(frozen=True)
class FixedSize(SizeRule):
    """The picture is stretched to one size."""

    size: str = "size"

    def apply(self, encoder: Encoder, height: int, width: int) -> Size:
        return encoder.read.size(self.size)


@dataclass(frozen=True)
class ShortestEdge(SizeRule):
    """The shorter side gets a set length."""

    edge: Key = "size.shortest_edge"
    rounding: Rounding = "down"

    def apply(self, encoder: Encoder, height: int, width: int) -> Size:
        edge, shorter, whole = encoder.read(self.edge), min(height, width), ROUNDINGS[self.rounding]
        return whole(edge * height / shorter), whole(edge * width / shorter)


@dataclass(frozen=True)
class FitInside(SizeRule):
    """The picture is scaled until it just fits a box."""

    size: str = "size"
    rounding: Rounding = "half_even"

    def apply(self, encoder: Encoder, height: int, width: int) -> Size:
        return _inside((height, width), encoder.read.size(self.size), self.rounding)


def _inside(size: Size, box: Size, rounding: Rounding) -> Size:
    (height, width), whole = size, ROUNDINGS[rounding]
    if box[1] / width < box[0] / height:
        return min(max(whole(height * (box[1] / width)), 1), box[0]), box[1]
    return box[0], min(max(whole(width * (box[0] / height)), 1), box[1])


def with_longer_side(height: int, width: int, edge: int, multiple: int = 1, rounding: Rounding = "down") -> Size:
    """The shorter side is rounded, and then raised to a multiple."""
    ratio = width / height
    shorter = ROUNDINGS[rounding](edge / ratio if width >= height else edge * ratio)
    shorter = max(math.ceil(shorter / multiple) * multiple, 1)
    return (shorter, edge) if width >= height else (edge, shorter)


@dataclass(frozen=True)
class LongestEdge(SizeRule):
    """The longer side gets a set length."""

    edge: Key = "size.longest_edge"
    rounding: Rounding = "down"
    multiple: int = 1  # of the shorter side
    cap: int | None = None  # a longer side that the processor never passes, whatever its file says
    otherwise: str | None = None  # a fixed size, for a file that gives no edge

    def apply(self, encoder: Encoder, height: int, width: int) -> Size:
        if self.otherwise and encoder.read.get(self.edge) is None:
            return encoder.read.size(self.otherwise)
        size = with_longer_side(height, width, encoder.read(self.edge), self.multiple, self.rounding)
        return with_longer_side(*size, self.cap) if self.cap and max(size) > self.cap else size


@dataclass(frozen=True)
class WholeTokens(SizeRule):
    """A large picture shrinks to a limit, and each side is rounded to whole tokens."""

    edge: Key = "size.longest_edge"
    patch: Key = PATCH
    merge: Key = 1
    rounding: Rounding = "up"
    otherwise: str | None = None  # a limit for each side, for a file that gives no edge

    def token_side(self, read: Settings) -> int:
        return read(self.patch) * read(self.merge)

    def apply(self, encoder: Encoder, height: int, width: int) -> Size:
        read, unit = encoder.read, self.token_side(encoder.read)
        limits = read.size(self.otherwise) if self.otherwise and read.get(self.edge) is None else (read(self.edge),) * 2
        shrink = max(height / limits[0], width / limits[1], 1)
        rows, columns = (ROUNDINGS[self.rounding](int(side / shrink) / unit) for side in (height, width))
        if not (rows and columns):  # transformers refuses these too
            raise BadInput(f"A {width}x{height} picture is too thin: it shrinks to nothing. Pad its shorter side.")
        return rows * unit, columns * unit


@dataclass(frozen=True)
class AreaLimits(SizeRule):
    """Each side is rounded to whole tokens, within limits on the area."""

    least: Key = "min_pixels"
    most: Key = "max_pixels"
    patch: Key = "patch_size"
    merge: Key = "merge_size"
    rounding: Rounding = "half_even"
    most_ratio: int | None = None  # a picture whose sides differ more is refused

    def token_side(self, read: Settings) -> int:
        return read(self.patch) * read(self.merge)

    def apply(self, encoder: Encoder, height: int, width: int) -> Size:
        if self.most_ratio and max(height, width) > self.most_ratio * min(height, width):
            raise BadInput(
                f"A {width}x{height} picture is too thin: one side may be {self.most_ratio} times the other. "
                "Pad its shorter side."
            )
        unit, least, most = self.token_side(encoder.read), encoder.read(self.least), encoder.read(self.most)
        counts = [ROUNDINGS[self.rounding](side / unit) for side in (height, width)]
        if math.prod(counts) * unit**2 > most:
            counts = [max(math.floor(side / math.sqrt(height * width / most) / unit), 1) for side in (height, width)]
        elif math.prod(counts) * unit**2 < least:
            counts = [math.ceil(side * math.sqrt(least / (height * width)) / unit) for side in (height, width)]
        return counts[0] * unit, counts[1] * unit


@dataclass(frozen=True)
class ToCanvas(SizeRule):
    """The picture is scaled until it just fits the grid that `PaddedTiles` chooses."""

    rounding: Rounding = "up"
    enlarges: bool = True  # otherwise a picture grows only as far as one tile

    def apply(self, encoder: Encoder, height: int, width: int) -> Size:
        tile = encoder.read(encoder.blocks.framing.tile)
        rows, columns = encoder.tile_grid(height, width, tile)
        box = rows * tile, columns * tile
        if not self.enlarges:
            box = min(max(height, tile), box[0]), min(max(width, tile), box[1])
        return _inside((height, width), box, self.rounding)
