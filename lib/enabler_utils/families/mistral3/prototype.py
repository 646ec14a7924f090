"""Mistral 3: a picture keeps its aspect ratio, and each square of patches becomes one token in a row of tokens."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from enabler_utils.errors import BadInput
from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.vision_encoder import EncodedImage, Preprocessed, VisionEncoder


class Mistral3VisionEncoder(VisionEncoder):
    defaults: ClassVar[dict[str, Any]] = {"size": {"longest_edge": 1024}}

    @property
    def token_side(self) -> int:
        """Pixels along the side of one token."""
        return self.files.vision_config["patch_size"] * self.files.config["spatial_merge_size"]

    def target_size(self, height: int, width: int) -> tuple[int, int]:
        size = self.settings["size"]
        limits = (size["longest_edge"],) * 2 if "longest_edge" in size else (size["height"], size["width"])
        shrink = max(height / limits[0], width / limits[1], 1)
        rows, columns = (math.ceil(int(side / shrink) / self.token_side) for side in (height, width))
        if not (rows and columns):  # transformers refuses these too
            raise BadInput(f"A {width}x{height} picture is too thin: it shrinks to nothing. Pad its shorter side.")
        return rows * self.token_side, columns * self.token_side

    def preprocess(self, image: np.ndarray) -> Preprocessed:
        preprocessed = super().preprocess(image)
        height, width = preprocessed.inputs["pixel_values"].shape[-2:]
        return replace(preprocessed, grid=(height // self.token_side, width // self.token_side))

    def embed(self, preprocessed: Preprocessed) -> np.ndarray:
        (rows, columns), merge = preprocessed.grid, self.files.config["spatial_merge_size"]
        patches = super().embed(preprocessed).reshape(rows, merge, columns, merge, -1)
        squares = patches.transpose(0, 2, 4, 1, 3).reshape(rows * columns, -1)  # [tokens, channels * merge * merge]
        return self.parts["multi_modal_projector"].first_output(squares)


class Mistral3InputsEmbedder(InputsEmbedder):
    vision_encoder_class = Mistral3VisionEncoder
    traits = frozenset({"spatial_merge_size", "image_break_token", "image_end_token"})

    def expand_image(self, image: EncodedImage) -> str:
        (rows, columns), names = image.grid, self.files.processor_config
        lines = [self.image_token * columns] * rows
        return names.get("image_break_token", "[IMG_BREAK]").join(lines) + names.get("image_end_token", "[IMG_END]")
