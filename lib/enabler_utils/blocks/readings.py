"""How blocks can read a model whose family is not known."""

from collections.abc import Iterable

from enabler_utils.blocks.settings import Settings
from enabler_utils.blocks.sizes import AreaLimits, GridRule, ListedCanvas, SmallestCanvas

_TILE_COUNTS = ("max_image_tiles", "max_patches", "max_slice_nums", "max_dynamic_patch", "num_crops", "dynamic_hd")
TILING_SWITCHES = ("do_image_splitting", "crop_to_patches", "dynamic_image_size")


def given(read: Settings, keys: Iterable[str]) -> list[str]:
    return [key for key in keys if read.get(key) is not None]


def area_rules(read: Settings) -> list[AreaLimits]:
    """Processors that merge patches keep areas under the names of edges too."""
    pairs = [("min_pixels", "max_pixels"), ("size.min_pixels", "size.max_pixels")]
    pairs += [("size.shortest_edge", "size.longest_edge")] * (read.get("merge_size") is not None)
    return [AreaLimits(least, most) for least, most in pairs if given(read, (least, most))]


def canvas_rules(read: Settings) -> list[GridRule]:
    """For a picture that is laid on its grid."""
    return [*map(ListedCanvas, given(read, [ListedCanvas.canvases])), *map(SmallestCanvas, given(read, _TILE_COUNTS))]
