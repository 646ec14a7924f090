"""The blocks of which a family is composed. Each module here has its C++ in `cpp/`, as one macro for each block."""

from enabler_utils.blocks.composition import ImageBlocks, PromptBlocks
from enabler_utils.blocks.expansion import Expansion
from enabler_utils.blocks.framing import CentreCrop, PaddedTiles, Square, StretchedTiles, Whole
from enabler_utils.blocks.grids import ClosestRatio, CoveringGrid, ListedCanvas, SmallestCanvas
from enabler_utils.blocks.language import ImageTokenTypes, InOrder, OnGrid
from enabler_utils.blocks.pixels import Normalization, Patches, Planes, Resampling
from enabler_utils.blocks.sizes import (
    AreaLimits,
    FitInside,
    FixedSize,
    LongestEdge,
    ShortestEdge,
    ToCanvas,
    Unchanged,
    WholeTokens,
)
from enabler_utils.blocks.vision import MergeSquares, Run, Unpad
from enabler_utils.blocks.vision_inputs import (
    BucketedPositions,
    FullAttention,
    FullPatchMask,
    RotaryPositions,
    WindowAttention,
    WindowOrder,
)
from enabler_utils.models.traits import TensorRule

__all__ = [
    "AreaLimits",
    "BucketedPositions",
    "CentreCrop",
    "ClosestRatio",
    "CoveringGrid",
    "Expansion",
    "FitInside",
    "FixedSize",
    "FullAttention",
    "FullPatchMask",
    "ImageBlocks",
    "ImageTokenTypes",
    "InOrder",
    "ListedCanvas",
    "LongestEdge",
    "MergeSquares",
    "Normalization",
    "OnGrid",
    "PaddedTiles",
    "Patches",
    "Planes",
    "PromptBlocks",
    "Resampling",
    "RotaryPositions",
    "Run",
    "ShortestEdge",
    "SmallestCanvas",
    "Square",
    "StretchedTiles",
    "TensorRule",
    "ToCanvas",
    "Unchanged",
    "Unpad",
    "Whole",
    "WholeTokens",
    "WindowAttention",
    "WindowOrder",
]
