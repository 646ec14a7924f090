"""Llama 4: a picture is laid on a grid of tiles with a thumbnail, and normalised in bf16."""

from typing import Any, ClassVar

from PIL import Image

from enabler_utils.blocks import (
    Expansion,
    ImageBlocks,
    Normalization,
    PaddedTiles,
    PromptBlocks,
    Resampling,
    SmallestCanvas,
    ToCanvas,
)
from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.vision_encoder import VisionEncoder


class Llama4VisionEncoder(VisionEncoder):
    defaults: ClassVar[dict[str, Any]] = {
        "resample": Image.Resampling.BILINEAR,
        "size": {"height": 336, "width": 336},
        "max_patches": 16,
    }
    blocks = ImageBlocks(
        size=ToCanvas(rounding="down", enlarges=False),
        resampling=Resampling(width_first=True),
        framing=PaddedTiles("size.height", SmallestCanvas(), "last", at="corner"),
        normalization=Normalization("bfloat16"),
    )


class Llama4InputsEmbedder(InputsEmbedder):
    vision_encoder_class = Llama4VisionEncoder
    blocks = PromptBlocks(
        expansion=Expansion(
            tag="<|image|>",
            start="<|image_start|>",
            between_columns="<|tile_x_separator|>",
            between_rows="<|tile_y_separator|>",
            after_grid="<|tile_y_separator|>",
            thumbnail="<|image|>",
            end="<|image_end|>",
        )
    )
