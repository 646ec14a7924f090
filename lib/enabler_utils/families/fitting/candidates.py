"""The compositions that are tried on a processor, the simplest first."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Literal

from enabler_utils import blocks
from enabler_utils.blocks import ImageBlocks
from enabler_utils.blocks.framing import Framing
from enabler_utils.blocks.readings import TILING_SWITCHES, area_rules, canvas_rules, given, ratio_rules
from enabler_utils.blocks.settings import Key, Rounding, Settings
from enabler_utils.blocks.sizes import SizeRule

_ROUNDINGS: tuple[Rounding, ...] = ("down", "up", "half_even", "half_up")
_CORNERS: tuple[Rounding, ...] = ("down", "towards_zero", "half_even")
_THUMBNAILS: tuple[Literal["first", "last"] | None, ...] = (None, "last", "first")
_BOXES = ("size", "crop_size")
_TILES = ("max_image_size.longest_edge", "crop_size.height", "size.height", "size.shortest_edge")
_MERGES = ("merge_size", "config.spatial_merge_size", "config.vision_config.spatial_merge_size")
_FILTERS: tuple[Key, ...] = ("resample", 3, 2, 1)  # some processors take another filter than their file names


def _switches(read: Settings, *keys: str) -> list[str | None]:
    """A processor may also ignore a switch in its file."""
    return [*given(read, keys), None]


def _size_rules(read: Settings) -> Iterator[SizeRule]:
    for rounding, rule, ratio in product(_ROUNDINGS[::-1], areas := area_rules(read), (None, 200)):
        yield replace(rule, rounding=rounding, most_ratio=ratio)
    if areas:  # such a file's edges are areas too
        return
    yield from map(blocks.FixedSize, _BOXES)
    yield blocks.Unchanged()
    merges: list[Key] = [*given(read, _MERGES), 1]
    box = None if read.get("size.longest_edge") else "size"
    for rounding in _ROUNDINGS:
        yield blocks.ShortestEdge(rounding=rounding)
        yield from (blocks.FitInside(size, rounding) for size in _BOXES)
        yield from (blocks.LongestEdge(rounding=rounding, multiple=multiple) for multiple in (1, 2))
        yield from (blocks.WholeTokens(merge=merge, rounding=rounding, otherwise=box) for merge in merges)


def _framings(read: Settings) -> Iterator[Framing]:
    yield blocks.Whole()
    for size, corner, when in product(_BOXES[::-1], _CORNERS, _switches(read, "do_center_crop")):
        yield blocks.CentreCrop(size, corner, when)
    grids, switches = [blocks.CoveringGrid(), *ratio_rules(read)], _switches(read, *TILING_SWITCHES)
    for tile, grid, thumbnail, when in product(given(read, _TILES), grids, _THUMBNAILS, switches):
        yield (tiles := blocks.StretchedTiles(tile, grid, thumbnail, when=when))
        if thumbnail:
            yield replace(tiles, thumbnail_of="canvas")


def _on_canvas(read: Settings) -> Iterator[tuple[SizeRule, Framing]]:
    for tile, grid, thumbnail, enlarges, rounding in product(
        given(read, _TILES),
        canvas_rules(read),
        _THUMBNAILS,
        (True, False),
        _ROUNDINGS,
    ):
        for always in (False, True) if thumbnail else (False,):
            centred = blocks.PaddedTiles(tile, grid, thumbnail, always)
            yield from ((blocks.ToCanvas(rounding, enlarges), one) for one in (centred, replace(centred, at="corner")))


def geometries(read: Settings, takes_patches: bool) -> Iterator[ImageBlocks]:
    """Most cannot be read from a given model's files, and drop out at their first picture."""
    frames: Key = "temporal_patch_size" if read.get("temporal_patch_size") else 1
    layout = blocks.Patches(frames=frames) if takes_patches else blocks.Planes()
    for padding in (None, blocks.Square()) if read.get("do_pad") else (None,):
        plain = ((size, framing) for framing, size in product(_framings(read), _size_rules(read)))
        for size, framing in (*plain, *_on_canvas(read)):
            yield ImageBlocks(padding=padding, size=size, framing=framing, layout=layout)


def value_variants(geometry: ImageBlocks) -> Iterator[ImageBlocks]:
    normalizations = (blocks.Normalization(), blocks.Normalization("bfloat16"))
    for kind, width_first, normalization in product(_FILTERS, (False, True), normalizations):
        yield replace(geometry, resampling=blocks.Resampling(kind, width_first), normalization=normalization)
