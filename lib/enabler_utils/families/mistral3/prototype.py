"""Mistral 3: a picture keeps its aspect ratio, and each square of patches becomes one token in a row of tokens."""

from typing import Any, ClassVar

from enabler_utils.blocks import Expansion, ImageBlocks, MergeSquares, PromptBlocks, Run, WholeTokens
from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.vision_encoder import VisionEncoder


class Mistral3VisionEncoder(VisionEncoder):
    defaults: ClassVar[dict[str, Any]] = {"size": {"longest_edge": 1024}}
    blocks = ImageBlocks(
        size=WholeTokens(merge="config.spatial_merge_size", otherwise="size"),
        chain=(Run(), MergeSquares(), Run("multi_modal_projector", "image_features")),
    )


class Mistral3InputsEmbedder(InputsEmbedder):
    vision_encoder_class = Mistral3VisionEncoder
    blocks = PromptBlocks(
        expansion=Expansion(
            between_rows="[IMG_BREAK]",
            end="[IMG_END]",
            named={"[IMG_BREAK]": "image_break_token", "[IMG_END]": "image_end_token"},
        )
    )
