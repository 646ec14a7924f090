"""What a block may ask of the vision encoder that holds it. A family may have overridden any of these methods."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from enabler_utils.blocks.settings import Settings, Size


@dataclass(frozen=True)
class Preprocessed:
    inputs: dict[str, np.ndarray]  # by the names of the vision IR's inputs
    grid: Size = (1, 1)  # rows and columns of tiles or tokens, as the family needs them
    original: Size = (0, 0)  # the picture's height and width
    groups: int = 1  # of frames, which follow each other on the first axis of each input


class Encoder(Protocol):
    parts: dict[str, Any]
    blocks: Any

    @property
    def read(self) -> Settings: ...

    def target_size(self, height: int, width: int) -> Size: ...

    def tile_grid(self, height: int, width: int, tile: int) -> Size: ...

    def resize(self, image: np.ndarray, height: int, width: int) -> np.ndarray: ...

    def split(self, image: np.ndarray) -> tuple[np.ndarray, Size]: ...

    def patch_positions(self, side: int) -> np.ndarray: ...
