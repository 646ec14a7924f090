"""How processors cut a picture to size. One counts for a model only if it gives the reference's pixels."""

import math
from dataclasses import replace

from enabler_utils.blocks import (
    AreaLimits,
    CentreCrop,
    FitInside,
    FixedSize,
    ImageBlocks,
    ListedCanvas,
    PaddedTiles,
    Patches,
    ShortestEdge,
    ToCanvas,
)
from enabler_utils.blocks.readings import given
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import all_families
from enabler_utils.prototype.family_files import load_family
from enabler_utils.prototype.vision_encoder import VisionEncoder

_CROP = CentreCrop(rounding="down")
CROPPED, PATCHES, STRETCHED = "scaled and cropped at the centre", "cut into patches", "stretched"
_BUILT_IN = {one.pixel_scheme: name for name, one in all_families().items() if one.pixel_scheme}
_COMPOSED = {
    "padded to a listed canvas": ImageBlocks(
        size=ToCanvas(), framing=PaddedTiles("crop_size.height", ListedCanvas(), "first", lone_tile_has_thumbnail=True)
    ),
    PATCHES: ImageBlocks(size=AreaLimits(), layout=Patches()),
    STRETCHED: ImageBlocks(size=FixedSize("crop_size")),
    CROPPED: ImageBlocks(size=ShortestEdge(), framing=_CROP),
    "scaled and padded": ImageBlocks(size=FitInside("crop_size"), framing=CentreCrop(rounding="towards_zero")),
}
_AREA_KEYS = (
    ("min_pixels", "size.min_pixels", "size.shortest_edge"),
    ("max_pixels", "size.max_pixels", "size.longest_edge"),
)
SCHEMES = (*_BUILT_IN, *_COMPOSED)


def encoder_for(scheme: str, files: ModelFiles, changed: dict[str, object]) -> VisionEncoder:
    """With `changed` in place of the model's own settings."""
    kind = load_family(_BUILT_IN[scheme]).vision_encoder_class if scheme in _BUILT_IN else VisionEncoder
    encoder = kind(files, {})
    settings = encoder.settings
    settings |= changed
    encoder.blocks = _COMPOSED.get(scheme, encoder.blocks)
    size = settings["size"] if isinstance(settings.get("size"), dict) else {}
    if scheme == PATCHES:
        settings.setdefault("temporal_patch_size", 1)
        least, most = (next(iter(given(encoder.read, keys)), keys[0]) for keys in _AREA_KEYS)
        encoder.blocks = replace(encoder.blocks, size=AreaLimits(least, most))
    elif "merge_size" in settings:  # such a processor keeps areas under the names of edges
        settings["size"] = {name: side for name, side in size.items() if not name.endswith("_edge")}
    elif scheme in _COMPOSED:  # a wrong candidate may use a scheme that lacks settings of its own
        box = settings.setdefault("crop_size", size)
        if isinstance(box, dict) and "height" in box and "shortest_edge" not in size:
            settings["size"] = size | {"shortest_edge": min(box.values())}
    return encoder


def area_limits(encoder: VisionEncoder) -> dict[str, int]:
    """The least and the most pixels, by their keys. Empty for an encoder that limits no area."""
    rule = encoder.blocks.size
    return {str(key): encoder.read(key) for key in (rule.least, rule.most)} if isinstance(rule, AreaLimits) else {}


def framed_area(encoder: VisionEncoder, height: int, width: int) -> int:
    """The pixels that padding, empty tiles or repeated frames make of a picture, known before any is made."""
    framing, read = encoder.blocks.framing, encoder.read
    if isinstance(framing, CentreCrop):
        return math.prod(read.size(framing.size))
    if isinstance(framing, PaddedTiles):
        return math.prod(encoder.tile_grid(height, width, read(framing.tile))) * read(framing.tile) ** 2
    if "max_image_tiles" in encoder.defaults:
        return read("max_image_tiles") * read("size.height") ** 2
    frames = read(layout.frames) if isinstance(layout := encoder.blocks.layout, Patches) else 1
    return math.prod(encoder.target_size(height, width)) * frames
