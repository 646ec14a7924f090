"""The values of pixels: their filter, their normalisation and their layout."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from enabler_utils.blocks.settings import Key, Settings


@dataclass(frozen=True)
class Resampling:
    """An antialiased 8-bit resize, as Pillow does it."""

    filter: Key = "resample"  # Pillow's number for it
    # Pillow chooses the order of its two passes by the shape. Each pass rounds and clips, so the order shows.
    width_first: bool = False  # always, as torchvision does

    def apply(self, read: Settings, image: np.ndarray, height: int, width: int) -> np.ndarray:
        picture, kind = Image.fromarray(image), Image.Resampling(read(self.filter))
        if self.width_first:
            picture = picture.resize((width, picture.height), kind)
        return np.asarray(picture.resize((width, height), kind))


def _to_bfloat16(values: np.ndarray) -> np.ndarray:
    """The nearest bf16 of each float32, with ties to even. NumPy has no such type."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    return ((bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) & np.uint32(0xFFFF0000)).view(np.float32)


@dataclass(frozen=True)
class Normalization:
    """Values are rescaled, and then normalised by a mean and a deviation."""

    dtype: Literal["float32", "bfloat16"] = "float32"  # to which every step rounds

    def apply(self, read: Settings, image: np.ndarray) -> np.ndarray:
        """[..., height, width, 3] to float32 [..., 3, height, width]."""
        if image.dtype != np.uint8:
            return np.moveaxis(self._of(read, image), -1, -3)
        table = self._of(read, np.arange(256)[:, None].repeat(3, axis=1))
        return np.stack([table[:, channel][image[..., channel]] for channel in range(3)], axis=-3)

    def _of(self, read: Settings, levels: np.ndarray) -> np.ndarray:
        rounded = _to_bfloat16 if self.dtype == "bfloat16" else lambda values: np.asarray(values, np.float32)
        values = rounded(levels.astype(np.float64) * (read("rescale_factor") if read("do_rescale") else 1))
        if not read("do_normalize"):
            return values
        mean, deviation = (rounded(np.array(read(name), np.float32, ndmin=1)) for name in ("image_mean", "image_std"))
        return rounded(rounded(values - mean) / deviation)


@dataclass(frozen=True)
class Planes:
    """The vision model takes [tiles, 3, height, width]."""

    def apply(self, read: Settings, pixels: np.ndarray) -> np.ndarray:
        return pixels


@dataclass(frozen=True)
class Patches:
    """The vision model takes one row for each patch, with the patches of a token side by side."""

    patch: Key = "patch_size"
    merge: Key = "merge_size"
    frames: Key = "temporal_patch_size"  # how often a still picture is repeated in each row

    def apply(self, read: Settings, pixels: np.ndarray) -> np.ndarray:
        patch, merge = read(self.patch), read(self.merge)
        rows, columns = (side // (patch * merge) for side in pixels.shape[-2:])
        squares = pixels.reshape(3, rows, merge, patch, columns, merge, patch).transpose(1, 4, 2, 5, 0, 3, 6)
        patches = squares.reshape(-1, 3, 1, patch * patch).repeat(read(self.frames), axis=2)
        return patches.reshape(len(patches), -1)


Layout = Planes | Patches
