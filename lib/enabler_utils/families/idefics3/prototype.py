"""Idefics3: a picture becomes a grid of tiles and a thumbnail, each announced by its own tokens."""

import math
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.vision_encoder import EncodedImage, Preprocessed, VisionEncoder, split_into_tiles

LARGEST_EDGE = 4096  # a limit of transformers' processor that no file states


class Idefics3VisionEncoder(VisionEncoder):
    defaults: ClassVar[dict[str, Any]] = {
        "resample": Image.Resampling.LANCZOS,
        "size": {"longest_edge": 1456},
        "max_image_size": {"longest_edge": 364},
        "do_image_splitting": True,
    }

    def preprocess(self, image: np.ndarray) -> Preprocessed:
        if self.settings["do_resize"]:
            image = self.resize(image, *self.target_size(*image.shape[:2]))
        return self.as_inputs(*self.split(image))

    def as_inputs(self, tiles: np.ndarray, grid: tuple[int, int]) -> Preprocessed:
        side = tiles.shape[1] // self.files.vision_config["patch_size"]
        inputs = {
            "pixel_values": self.normalize(tiles),  # [tiles, 3, tile, tile]
            "patch_attention_mask": np.ones((len(tiles), side, side), bool),
            "patch_position_ids": np.tile(self.patch_positions(side), (len(tiles), 1)),
        }
        return Preprocessed(inputs, grid)

    def target_size(self, height: int, width: int) -> tuple[int, int]:
        """The longer side gets the configured length, and the other an even one."""
        if "longest_edge" not in self.settings["size"]:
            return super().target_size(height, width)
        is_wide = width >= height
        height, width = _scaled(height, width, self.settings["size"]["longest_edge"])
        height, width = (max(height + height % 2, 1), width) if is_wide else (height, max(width + width % 2, 1))
        if max(height, width) > LARGEST_EDGE:
            height, width = _scaled(height, width, LARGEST_EDGE)
        return max(height, 1), max(width, 1)

    def tile_grid(self, height: int, width: int, tile: int) -> tuple[int, int]:
        height, width = _scaled(height, width, math.ceil(max(height, width) / tile) * tile)
        return max(math.ceil(height / tile), 1), max(math.ceil(width / tile), 1)

    def split(self, image: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
        """uint8 [tiles, tile, tile, 3] with the thumbnail last, and the grid: (0, 0) for a thumbnail alone."""
        tile = self.settings["max_image_size"]["longest_edge"]
        rows, columns = self.tile_grid(image.shape[0], image.shape[1], tile)
        if not self.settings["do_image_splitting"] or rows * columns == 1:
            return self.resize(image, tile, tile)[None], (0, 0)
        image = self.resize(image, rows * tile, columns * tile)
        thumbnail = self.resize(image, tile, tile)
        return np.concatenate([split_into_tiles(image, rows, columns), thumbnail[None]]), (rows, columns)

    def patch_positions(self, side: int) -> np.ndarray:
        """[side * side] indices into the learned grid of positions."""
        learned = self.files.vision_config["image_size"] // self.files.vision_config["patch_size"]
        # Since 4.55, transformers shrinks each coordinate slightly, so a patch on a boundary takes the lower index.
        coordinates = np.arange(side) / side * (1 - 1e-6)
        buckets = np.searchsorted(np.arange(1, learned) / learned, coordinates, side="right")
        return (buckets[:, None] * learned + buckets).ravel()


def _scaled(height: int, width: int, edge: int) -> tuple[int, int]:
    """The size with `edge` as its longer side. The order of operations decides how the other is cut off."""
    ratio = width / height
    return (int(edge / ratio), edge) if width >= height else (edge, int(edge * ratio))


class Idefics3InputsEmbedder(InputsEmbedder):
    vision_encoder_class = Idefics3VisionEncoder
    traits = frozenset({"max_image_size", "do_image_splitting", "scale_factor"})

    def markers(self) -> tuple[str, str]:
        """The token around every tile, and the one that announces the thumbnail."""
        return "<fake_token_around_image>", "<global-img>"

    def tokens_per_tile(self) -> int:
        vision = self.files.vision_config
        derived = (vision["image_size"] // vision["patch_size"] // self.files.config.get("scale_factor", 2)) ** 2
        return self.files.processor_config.get("image_seq_len", derived)

    def expand_image(self, image: EncodedImage) -> str:
        around, thumbnail = self.markers()
        placeholders = self.image_token * self.tokens_per_tile()
        rows, columns = image.grid
        lines = [
            "".join(f"{around}<row_{row + 1}_col_{column + 1}>{placeholders}" for column in range(columns)) + "\n"
            for row in range(rows)
        ]
        return "".join(lines) + ("\n" if lines else "") + around + thumbnail + placeholders + around
