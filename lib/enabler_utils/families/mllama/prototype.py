"""Llama 3.2 Vision: images stay out of the text, and reach it as keys and values of cross-attention layers."""

import math
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from enabler_utils.blocks import rules
from enabler_utils.prototype.inputs import NamedInputs, RepeatLast, SetOnce
from enabler_utils.prototype.inputs_embedder import InputsEmbedder, Prompt
from enabler_utils.prototype.vision_encoder import EncodedImage, Preprocessed, VisionEncoder, split_into_tiles


class MllamaVisionEncoder(VisionEncoder):
    defaults: ClassVar[dict[str, Any]] = {"resample": Image.Resampling.BILINEAR, "max_image_tiles": 4}

    def encode(self, image: np.ndarray) -> EncodedImage:
        preprocessed = self.preprocess(image)
        # Each state is [1, heads, tile slots * patches, head size].
        return EncodedImage(preprocessed.grid, states=self.parts["vision_embeddings"](preprocessed.inputs))

    def preprocess(self, image: np.ndarray) -> Preprocessed:
        tile, slots = self.settings["size"]["height"], self.settings["max_image_tiles"]
        rows, columns = grid = self.tile_grid(*image.shape[:2])
        image = self.resize(image, *self.target_size(*image.shape[:2]))
        canvas = np.zeros((rows * tile, columns * tile, 3), np.uint8)
        canvas[: image.shape[0], : image.shape[1]] = image
        pixels = np.zeros((1, 1, slots, 3, tile, tile), np.float32)
        pixels[0, 0, : rows * columns] = self.normalize(split_into_tiles(canvas, rows, columns))
        inputs = {
            "pixel_values": pixels,
            "aspect_ratio_ids": np.array([[self.grids().index(grid) + 1]]),  # 0 stands for no image
            "aspect_ratio_mask": (np.arange(slots) < rows * columns)[None, None],
        }
        return Preprocessed(inputs, grid)

    def grids(self) -> list[tuple[int, int]]:
        """Every (rows, columns) that fits, in the order of their ids."""
        slots = self.settings["max_image_tiles"]
        return [(rows, columns) for rows in range(1, slots + 1) for columns in range(1, slots // rows + 1)]

    def tile_grid(self, height: int, width: int) -> tuple[int, int]:  # type: ignore[override]
        return rules.smallest_canvas(height, width, self.settings["size"]["height"], self.settings["max_image_tiles"])

    def target_size(self, height: int, width: int) -> tuple[int, int]:
        """Within the grid, with the aspect ratio kept. Only a picture smaller than one tile is enlarged."""
        tile = self.settings["size"]["height"]
        return rules.to_canvas(height, width, tile, self.tile_grid(height, width), False, "down")


class MllamaInputsEmbedder(InputsEmbedder):
    vision_encoder_class = MllamaVisionEncoder
    traits = frozenset({"cross_attention_layers", "max_image_tiles"})
    # In transformers, the tokens before the first image attend to all images, even those of later turns.
    images_affect_earlier_tokens = True

    def get_language_model_inputs(self, prompt: Prompt) -> NamedInputs:
        return {
            **super().get_language_model_inputs(prompt),
            "cross_attention_mask": RepeatLast(self.cross_attention_mask(prompt)[None, prompt.cached :]),
            # Tells real images from the placeholder, and from the padding of a batch.
            "image_mask": SetOnce(np.ones((1, len(prompt.images))) if prompt.images else np.zeros((1, 1))),
            **{name: SetOnce(state) for name, state in self.cross_states(prompt.images).items()},
        }

    def cross_attention_mask(self, prompt: Prompt) -> np.ndarray:
        """[tokens, images, tile slots]: a token sees the latest run of adjacent images, as far as it has come."""
        if not prompt.images:
            return np.zeros((len(prompt.ids), 1, 1), np.int64)
        slots = self.vision_encoder.settings["max_image_tiles"]
        mask = np.zeros((len(prompt.ids), len(prompt.images), slots), np.int64)
        starts = np.flatnonzero(prompt.ids == self.image_token_id)
        for index, (start, image) in enumerate(zip(starts, prompt.images, strict=True)):
            if index and start > starts[index - 1] + 1:
                mask[start:] = 0
            mask[start:, index, : math.prod(image.grid)] = 1
        return mask

    def cross_states(self, images: list[EncodedImage]) -> dict[str, np.ndarray]:
        """Each layer's keys and values for all images, or placeholders of one position."""
        if images:
            return {name: np.concatenate([image.states[name] for image in images], axis=2) for name in images[0].states}
        ports = self.parts["vision_embeddings"].compiled.outputs
        text = self.files.text_config
        shape = (1, text["num_key_value_heads"], 1, text["hidden_size"] // text["num_attention_heads"])
        return {port.any_name: np.zeros(shape, np.float32) for port in ports}
