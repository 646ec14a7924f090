"""What a family is made of: a description of views and pure functions, or a composition of ready blocks."""

from enabler_utils.blocks.composition import ImageBlocks, PromptBlocks
from enabler_utils.blocks.description import (
    Attention,
    Description,
    Medium,
    Part,
    Pixels,
    Required,
    Rows,
    Unwritten,
    setting,
)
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
from enabler_utils.blocks.views import Grid, Shown, View, tile_columns, tile_rows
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
    "Attention",
    "BucketedPositions",
    "CentreCrop",
    "ClosestRatio",
    "CoveringGrid",
    "Description",
    "Expansion",
    "FitInside",
    "FixedSize",
    "FullAttention",
    "FullPatchMask",
    "Grid",
    "ImageBlocks",
    "ImageTokenTypes",
    "InOrder",
    "ListedCanvas",
    "LongestEdge",
    "Medium",
    "MergeSquares",
    "Normalization",
    "OnGrid",
    "PaddedTiles",
    "Part",
    "Patches",
    "Pixels",
    "Planes",
    "PromptBlocks",
    "Required",
    "Resampling",
    "RotaryPositions",
    "Rows",
    "Run",
    "ShortestEdge",
    "Shown",
    "SmallestCanvas",
    "Square",
    "StretchedTiles",
    "TensorRule",
    "ToCanvas",
    "Unchanged",
    "Unpad",
    "Unwritten",
    "View",
    "Whole",
    "WholeTokens",
    "WindowAttention",
    "WindowOrder",
    "setting",
    "tile_columns",
    "tile_rows",
]
