"""How processors cut a picture to size. One counts for a model only if it gives the reference's pixels."""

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
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import all_families
from enabler_utils.prototype.family_files import load_family
from enabler_utils.prototype.vision_encoder import VisionEncoder

_CROP = CentreCrop(rounding="down")
CROPPED = "scaled and cropped at the centre"
_BUILT_IN = {one.pixel_scheme: name for name, one in all_families().items() if one.pixel_scheme}
_COMPOSED = {
    "padded to a listed canvas": ImageBlocks(
        size=ToCanvas(), framing=PaddedTiles("crop_size.height", ListedCanvas(), "first", lone_tile_has_thumbnail=True)
    ),
    "cut into patches": ImageBlocks(size=AreaLimits(), layout=Patches()),
    "stretched": ImageBlocks(size=FixedSize("crop_size")),
    CROPPED: ImageBlocks(size=ShortestEdge(), framing=_CROP),
    "scaled and padded": ImageBlocks(size=FitInside("crop_size"), framing=CentreCrop(rounding="towards_zero")),
}
SCHEMES = (*_BUILT_IN, *_COMPOSED)


def encoder_for(scheme: str, files: ModelFiles, changed: dict[str, object]) -> VisionEncoder:
    """With `changed` in place of the model's own settings."""
    kind = load_family(_BUILT_IN[scheme]).vision_encoder_class if scheme in _BUILT_IN else VisionEncoder
    encoder = kind(files, {})
    encoder.settings |= changed
    if scheme in _COMPOSED:
        encoder.blocks = _COMPOSED[scheme]
        _fill_in(encoder.settings)
    return encoder


def _fill_in(settings: dict) -> None:
    """Files give the same sizes under several keys, and a wrong candidate may use a scheme that lacks its own."""
    size = settings.get("size")
    size = size if isinstance(size, dict) else {}
    box = settings.setdefault("crop_size", size)
    if isinstance(box, dict) and "height" in box and "shortest_edge" not in size:
        settings["size"] = size | {"shortest_edge": min(box.values())}
    for limit, edge in (("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge")):
        if "merge_size" in settings and edge in size:
            settings.setdefault(limit, size[edge])
    settings.setdefault("temporal_patch_size", 1)
