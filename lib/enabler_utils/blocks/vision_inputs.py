"""What a vision sub-model takes besides its data. Each is made from the grid and the shape of that data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from enabler_utils.blocks import rules
from enabler_utils.blocks.host import Encoder
from enabler_utils.blocks.settings import PATCH, Key, Settings, Size

_MERGE = "config.vision_config.spatial_merge_size"


class VisionInput(ABC):
    @abstractmethod
    def make(self, encoder: Encoder, grid: Size, shape: tuple[int, ...]) -> np.ndarray: ...


@dataclass(frozen=True)
class FullPatchMask(VisionInput):
    """Every patch of every tile counts."""

    patch: Key = PATCH

    def make(self, encoder: Encoder, grid: Size, shape: tuple[int, ...]) -> np.ndarray:
        return np.ones((shape[0], *(side // encoder.read(self.patch) for side in shape[-2:])), bool)


@dataclass(frozen=True)
class BucketedPositions(VisionInput):
    """Each patch of a tile takes a place in the learned grid of positions."""

    patch: Key = PATCH
    learned: Key = "config.vision_config.image_size"  # the side, in pixels, that the grid was learned for

    def make(self, encoder: Encoder, grid: Size, shape: tuple[int, ...]) -> np.ndarray:
        return np.tile(encoder.patch_positions(shape[-1] // encoder.read(self.patch)), (shape[0], 1))

    def of_tile(self, read: Settings, side: int) -> np.ndarray:
        return np.array(rules.bucketed_positions(side, read(self.learned) // read(self.patch)))


@dataclass(frozen=True)
class FullAttention(VisionInput):
    """Every patch attends to every other."""

    def make(self, encoder: Encoder, grid: Size, shape: tuple[int, ...]) -> np.ndarray:
        return np.zeros((1, shape[0], shape[0]), np.float32)


@dataclass(frozen=True)
class RotaryPositions(VisionInput):
    """Each patch gets the rotary angles of its row and of its column."""

    width: Key = "config.vision_config.hidden_size"
    heads: Key = "config.vision_config.num_heads"
    merge: Key = _MERGE
    theta: Key = 10000.0

    def make(self, encoder: Encoder, grid: Size, shape: tuple[int, ...]) -> np.ndarray:
        merge, width, heads, theta = map(encoder.read, (self.merge, self.width, self.heads, self.theta))
        return np.array(rules.rotary_angles(*grid, merge, width // heads, theta), np.float32)


@dataclass(frozen=True)
class _Windows(VisionInput):
    window: Key = "config.vision_config.window_size"
    patch: Key = PATCH
    merge: Key = _MERGE

    def _side(self, read: Settings) -> int:
        """In tokens."""
        return read(self.window) // read(self.merge) // read(self.patch)


@dataclass(frozen=True)
class WindowOrder(_Windows):
    """The tokens are listed window by window."""

    def make(self, encoder: Encoder, grid: Size, shape: tuple[int, ...]) -> np.ndarray:
        return np.array(rules.window_order(*grid, self._side(encoder.read)))


@dataclass(frozen=True)
class WindowAttention(_Windows):
    """A patch attends only to those of its window."""

    def make(self, encoder: Encoder, grid: Size, shape: tuple[int, ...]) -> np.ndarray:
        windows = np.array(rules.window_groups(*grid, self._side(encoder.read), encoder.read(self.merge)))
        return np.where(windows[:, None] == windows, np.float32(0), np.float32(-np.inf))[None]
