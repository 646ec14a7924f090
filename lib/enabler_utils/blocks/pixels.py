"""The values of pixels: their filter, their normalisation and their layout."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from enabler_utils.blocks.render import normalized, resized
from enabler_utils.blocks.settings import Key, Settings


@dataclass(frozen=True)
class Resampling:
    """An antialiased 8-bit resize, as Pillow does it."""

    filter: Key = "resample"  # Pillow's number for it
    # Pillow chooses the order of its two passes by the shape. Each pass rounds and clips, so the order shows.
    width_first: bool = False  # always, as torchvision does

    def apply(self, read: Settings, image: np.ndarray, height: int, width: int) -> np.ndarray:
        return resized(image, height, width, read(self.filter), "width_first" if self.width_first else "pillow")


@dataclass(frozen=True)
class Normalization:
    """Values are rescaled, and then normalised by a mean and a deviation."""

    dtype: Literal["float32", "bfloat16"] = "float32"  # to which every step rounds

    def apply(self, read: Settings, image: np.ndarray) -> np.ndarray:
        """[..., height, width, 3] to float32 [..., 3, height, width]."""
        mean, std = (read("image_mean"), read("image_std")) if read("do_normalize") else (0, 1)
        return normalized(image, read("rescale_factor") if read("do_rescale") else 1, mean, std, self.dtype)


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
