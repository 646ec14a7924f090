"""What a vision sub-model takes besides its data. Each is made from the grid and the shape of that data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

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
        learned = read(self.learned) // read(self.patch)
        # Since 4.55, transformers shrinks each coordinate slightly, so a patch on a boundary takes the lower index.
        buckets = np.maximum(np.arange(side) * learned - 1, 0) // side
        return (buckets[:, None] * learned + buckets).ravel()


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
        read, (rows, columns) = encoder.read, grid
        merge, half = read(self.merge), read(self.width) // read(self.heads) // 2
        frequencies = 1 / np.float32(read(self.theta)) ** (np.arange(0, half, 2, dtype=np.float32) / half)
        places = np.indices((rows * merge, columns * merge), np.float32).reshape(2, rows, merge, columns, merge)
        return (places.transpose(1, 3, 2, 4, 0).reshape(-1, 2, 1) * frequencies).reshape(shape[0], -1)


@dataclass(frozen=True)
class _Windows(VisionInput):
    window: Key = "config.vision_config.window_size"
    patch: Key = PATCH
    merge: Key = _MERGE

    def _of_tokens(self, read: Settings, grid: Size) -> np.ndarray:
        """The number of each token's window."""
        rows, columns = np.indices(grid) // (read(self.window) // read(self.merge) // read(self.patch))
        return (rows * grid[1] + columns).ravel()


@dataclass(frozen=True)
class WindowOrder(_Windows):
    """The tokens are listed window by window."""

    def make(self, encoder: Encoder, grid: Size, shape: tuple[int, ...]) -> np.ndarray:
        return np.argsort(self._of_tokens(encoder.read, grid), kind="stable")


@dataclass(frozen=True)
class WindowAttention(_Windows):
    """A patch attends only to those of its window."""

    def make(self, encoder: Encoder, grid: Size, shape: tuple[int, ...]) -> np.ndarray:
        windows = np.sort(self._of_tokens(encoder.read, grid)).repeat(encoder.read(self.merge) ** 2)
        return np.where(windows[:, None] == windows, np.float32(0), np.float32(-np.inf))[None]
