"""The chain from pixels to the rows that the language model reads: sub-models, and what is done between them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from enabler_utils.blocks import rules
from enabler_utils.blocks.host import Encoder, Preprocessed
from enabler_utils.blocks.render import gathered
from enabler_utils.blocks.settings import Key, Size
from enabler_utils.blocks.vision_inputs import VisionInput
from enabler_utils.errors import BadInput


@dataclass(frozen=True)
class Run:
    """A sub-model runs on what the chain holds so far."""

    part: str = "vision_embeddings"
    takes: str = "pixel_values"  # the name of that input
    extras: Mapping[str, VisionInput] = field(default_factory=dict)

    def inputs(self, encoder: Encoder, data: np.ndarray, grid: Size) -> dict[str, np.ndarray]:
        return {self.takes: data} | {name: one.make(encoder, grid, data.shape) for name, one in self.extras.items()}

    def infer(self, encoder: Encoder, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        if self.part not in encoder.parts:
            raise BadInput(f"The family runs openvino_{self.part}_model.xml, which this export lacks.")
        return next(iter(encoder.parts[self.part](inputs).values()))

    def apply(self, encoder: Encoder, data: np.ndarray, picture: Preprocessed) -> np.ndarray:
        return self.infer(encoder, self.inputs(encoder, data, picture.grid))


@dataclass(frozen=True)
class MergeSquares:
    """The patches of each token are joined into one row, feature by feature."""

    merge: Key = "config.spatial_merge_size"

    def apply(self, encoder: Encoder, data: np.ndarray, picture: Preprocessed) -> np.ndarray:
        return gathered(data, rules.merged_squares(*picture.grid, encoder.read(self.merge)))


@dataclass(frozen=True)
class Unpad:
    """After the thumbnail, the tiles are joined, lose the rows that show padding, and end each line with a vector."""

    newline: str = "config.image_newline"

    def apply(self, encoder: Encoder, data: np.ndarray, picture: Preprocessed) -> np.ndarray:
        order = rules.unpadded(*picture.original, *picture.grid, math.isqrt(data.shape[1]))
        return gathered(data, order, encoder.read(self.newline))


Link = Run | MergeSquares | Unpad
