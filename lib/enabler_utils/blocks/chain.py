"""Blocks from pixels to the language model's rows: sub-models, their further inputs, and what is done between them.

Each writes a function that calls `views` or `grid`, and gives the source that stands for it in a `Medium`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from enabler_utils.blocks.settings import PATCH, Key
from enabler_utils.blocks.source import GRID, TILES, Writer, call, mapping

_MERGE = "config.vision_config.spatial_merge_size"
_SIDES = "layout.rows, layout.columns"


class VisionInput(ABC):
    @abstractmethod
    def source(self, writer: Writer, name: str) -> str: ...


@dataclass(frozen=True)
class FullPatchMask(VisionInput):
    """Every patch of every tile counts."""

    patch: Key = PATCH

    def source(self, writer: Writer, name: str) -> str:
        patch = writer.read(self.patch)
        mask = f"[[[True] * (tiles[0].width // {patch})] * (tiles[0].height // {patch})] * len(tiles)"
        return writer.define(name, "list[list[list[bool]]]", TILES, f"return {mask}")


@dataclass(frozen=True)
class BucketedPositions(VisionInput):
    """Each patch of a tile takes a place in the learned grid of positions."""

    patch: Key = PATCH
    learned: Key = "config.vision_config.image_size"  # the side, in pixels, that the grid was learned for

    def source(self, writer: Writer, name: str) -> str:
        patch = writer.read(self.patch)
        places = f"return rules.bucketed_positions(side, {writer.read(self.learned)} // {patch})"
        writer.define("patch_positions", "list[int]", places, takes="side: int")
        each = f"return [patch_positions(tiles[0].width // {patch}, settings)] * len(tiles)"
        return writer.define(name, "list[list[int]]", TILES, each)


@dataclass(frozen=True)
class FullAttention(VisionInput):
    """Every patch attends to every other."""

    def source(self, writer: Writer, name: str) -> str:
        patch = writer.read("patch_size")
        groups = f"return [0] * sum([(tile.height // {patch}) * (tile.width // {patch}) for tile in tiles])"
        return call("Attention", writer.define(name, "list[int]", TILES, groups))


@dataclass(frozen=True)
class RotaryPositions(VisionInput):
    """Each patch gets the rotary angles of its row and of its column."""

    width: Key = "config.vision_config.hidden_size"
    heads: Key = "config.vision_config.num_heads"
    merge: Key = _MERGE
    theta: Key = 10000.0

    def source(self, writer: Writer, name: str) -> str:
        head = f"{writer.read(self.width)} // {writer.read(self.heads)}"
        angles = f"rules.rotary_angles({_SIDES}, {writer.read(self.merge)}, {head}, {writer.read(self.theta, 'float')})"
        return writer.define(name, "list[list[float]]", GRID, f"return {angles}")


@dataclass(frozen=True)
class _Windows(VisionInput):
    window: Key = "config.vision_config.window_size"
    patch: Key = PATCH
    merge: Key = _MERGE

    def _side(self, writer: Writer) -> str:
        """In tokens."""
        return " // ".join(map(writer.read, (self.window, self.merge, self.patch)))


@dataclass(frozen=True)
class WindowOrder(_Windows):
    """The tokens are listed window by window."""

    def source(self, writer: Writer, name: str) -> str:
        return writer.define(name, "list[int]", GRID, f"return rules.window_order({_SIDES}, {self._side(writer)})")


@dataclass(frozen=True)
class WindowAttention(_Windows):
    """A patch attends only to those of its window."""

    def source(self, writer: Writer, name: str) -> str:
        groups = f"return rules.window_groups({_SIDES}, {self._side(writer)}, {writer.read(self.merge)})"
        return call("Attention", writer.define(name, "list[int]", GRID, groups))


@dataclass(frozen=True)
class Run:
    """A sub-model runs on what the chain holds so far."""

    part: str = "vision_embeddings"
    takes: str = "pixel_values"  # the name of that input
    extras: Mapping[str, VisionInput] = field(default_factory=dict)

    def inputs(self, writer: Writer) -> dict[str, str]:
        return {name: block.source(writer, name) for name, block in self.extras.items()}

    def source(self, writer: Writer) -> str:
        inputs = mapping(self.inputs(writer)) if self.extras else None
        return call("Part", repr(self.part), repr(self.takes), inputs=inputs)


@dataclass(frozen=True)
class MergeSquares:
    """The patches of each token are joined into one row, feature by feature."""

    merge: Key = "config.spatial_merge_size"

    def source(self, writer: Writer) -> str:
        order = f"return rules.merged_squares({_SIDES}, {writer.read(self.merge)})"
        return call("Rows", writer.define("merged_rows", "list[list[int]]", GRID, order))


@dataclass(frozen=True)
class Unpad:
    """After the thumbnail, the tiles are joined, lose the rows that show padding, and end each line with a vector."""

    newline: str = "config.image_newline"

    def source(self, writer: Writer) -> str:
        name = writer.define(
            "unpadded_rows",
            "list[list[int]]",
            TILES,
            f"side = tiles[0].width // {writer.read(PATCH)}",
            "height, width = shown.picture.height, shown.picture.width",
            "return rules.unpadded(height, width, tile_rows(tiles), tile_columns(tiles), side)",
        )
        return call("Rows", name, filler=repr(writer.field(self.newline, "list[float]")))
