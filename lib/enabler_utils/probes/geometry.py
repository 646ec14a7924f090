"""The image sizes that matter to a model, as the blocks would read them from whichever keys its files have."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from enabler_utils.blocks import ListedCanvas
from enabler_utils.blocks.readings import TILING_SWITCHES, area_rules, canvas_rules
from enabler_utils.blocks.settings import Settings
from enabler_utils.models.files import ModelFiles

Size = tuple[int, int]  # width, height

# Where patches grow with the image, attention grows with their square. This many still pass Qwen2-VL's default
# limit of 5,120, which a port that ignores the configured one would apply.
_MOST_PATCHES = 6144
_LONGEST_SIDE = 4200
_USUAL_PATCH, _USUAL_GRID, _USUAL_TILES = 14, 12, 4


@dataclass(frozen=True)
class Geometry:
    native: Size  # a size that needs no resizing: that of the vision model, or of one tile
    patch: int
    unit: int  # the side that one image token covers
    fixed: bool  # the vision model always gets `native`; otherwise its input follows the image
    most_tiles: int  # 1 for a model that does not tile
    longest_edge: int | None
    min_pixels: int | None
    max_pixels: int | None

    @property
    def largest_side(self) -> int:
        """Of a square that is still affordable."""
        return _LONGEST_SIDE if self.fixed else math.isqrt(_MOST_PATCHES * self.patch**2)

    @property
    def limit_side(self) -> int:
        """Of the largest square that is not scaled down."""
        if self.max_pixels:
            return math.isqrt(self.max_pixels)
        return self.longest_edge or max(self.native) * math.isqrt(self.most_tiles)

    def tie(self, multiple: int) -> int:
        """The side halfway between this many units and one more."""
        return multiple * self.unit + self.unit // 2


def geometry_of(files: ModelFiles) -> Geometry:
    sources = (files.preprocessor_config, files.processor_config, files.config, files.vision_config)

    def find(*keys: str) -> Any:
        return next((source[key] for source in sources for key in keys if source.get(key) is not None), None)

    patch = (_size(find("patch_size")) or (_USUAL_PATCH,))[0]
    unit = patch * (_positive(find("merge_size", "spatial_merge_size", "pooling_kernel_size", "scale_factor")) or 1)
    size = files.preprocessor_config.get("size")
    edges = size if isinstance(size, dict) else {}
    shortest, longest = (_positive(edges.get(key)) for key in ("shortest_edge", "longest_edge"))
    read = Settings(files, {key: v for source in sources[::-1] for key, v in source.items() if v is not None})
    areas = [(_positive(read.get(rule.least)), _positive(read.get(rule.most))) for rule in area_rules(read)]
    min_pixels, max_pixels = (next(filter(None, limits), None) for limits in zip(*areas, (None, None), strict=True))
    if "merge_size" in files.preprocessor_config:  # its edges are areas
        shortest = longest = None
    if tokens := _positive(find("max_soft_tokens")):
        max_pixels = tokens * unit**2

    cropped = _size(find("crop_size")) if find("do_center_crop") is not False else None
    fixed = _size(find("max_image_size", "scale_resolution")) or cropped or _size(shortest)
    if not (fixed or longest or max_pixels):
        fixed = _size(size) or _size(find("force_image_size", "image_size"))
    limit = math.isqrt(max_pixels) if max_pixels else longest or _USUAL_GRID * unit
    side = max(min(_USUAL_GRID, limit // unit), math.ceil(math.sqrt(min_pixels or 1) / unit)) * unit
    native = (min(fixed[0], _LONGEST_SIDE // 2), min(fixed[1], _LONGEST_SIDE // 2)) if fixed else (side, side)

    tiles = _most_tiles(read, max(native))
    if fixed and longest and not find(ListedCanvas.canvases):
        tiles = math.ceil(longest / max(fixed)) ** 2
    tiles = tiles if fixed and find(*TILING_SWITCHES) is not False else 1
    return Geometry(native, patch, unit, bool(fixed), max(tiles, 1), longest, min_pixels, max_pixels)


def _most_tiles(read: Settings, tile: int) -> int:
    for rule in canvas_rules(read):
        with suppress(TypeError, ValueError):  # no list of canvases
            if count := _positive(rule.most_tiles(read, tile)):
                return count
    return _USUAL_TILES if any(map(read.get, TILING_SWITCHES)) else 1


def _positive(value: Any) -> int | None:
    return int(value) if isinstance(value, int | float) and 1 <= value < math.inf else None


def _size(value: Any) -> Size | None:
    """From a side, a [height, width] pair, or a dictionary of edges."""
    if isinstance(value, dict):
        value = [value["height"], value.get("width")] if "height" in value else value.get("longest_edge")
    height, width = map(_positive, value if isinstance(value, list) and len(value) == 2 else (value, value))
    return (width, height) if width and height else None


def is_sliver(size: Size) -> bool:
    """A model need not take a picture this thin."""
    return min(size) <= 3
