"""The resize filters that implementations use."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

from enabler_utils.blocks.description import Resizing
from enabler_utils.blocks.render import resized

Resize = Callable[[np.ndarray, int, int], np.ndarray]  # [h, w, 3] to [height, width, 3]
Kernel = Callable[[np.ndarray], np.ndarray]


def _pillow(resample: int, how: Resizing, image: np.ndarray, height: int, width: int) -> np.ndarray:
    return resized(image, height, width, resample, how).clip(0, 255)


def _cubic(a: float, distance: np.ndarray) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, a * (distance - 1) * (distance - 2) ** 2)


def _centres(old: int, new: int) -> np.ndarray:
    return (np.arange(new) + 0.5) * old / new - 0.5


def _interpolate(
    kernel: Kernel, reach: int, places: Callable[[int, int], np.ndarray], image: np.ndarray, height: int, width: int
) -> np.ndarray:
    """In floats, with a kernel that does not widen as the picture shrinks: what OpenVINO, OpenCV and torch do."""
    for axis, new in ((1, width), (0, height)):
        if (old := image.shape[axis]) == new:
            continue
        at = places(old, new)
        result = np.zeros((*image.shape[:axis], new, *image.shape[axis + 1 :]), np.float32)
        for tap in np.floor(at).astype(int) + np.arange(1 - reach, 1 + reach)[:, None]:
            weights = kernel(np.abs(at - tap)).astype(np.float32).reshape(-1, *[1] * (2 - axis))
            result += image.take(tap.clip(0, old - 1), axis) * weights
        image = result
    return image.clip(0, 255)


def pillow_name(resample: int) -> str:
    return f"Pillow's {Image.Resampling(resample).name.lower()}"


_bilinear = partial(_interpolate, lambda distance: np.maximum(1 - distance, 0), 1)
_SMOOTH = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)
_COARSE = (Image.Resampling.NEAREST, Image.Resampling.BOX, Image.Resampling.HAMMING)
# The likeliest first: the search ends at an exact match.
FILTERS: dict[str, Resize] = {
    **{pillow_name(kind): partial(_pillow, kind, "pillow") for kind in _SMOOTH},
    "bicubic (a = -0.75) without antialiasing": partial(_interpolate, partial(_cubic, -0.75), 2, _centres),
    "bilinear without antialiasing": partial(_bilinear, _centres),
    **{pillow_name(kind): partial(_pillow, kind, "pillow") for kind in _COARSE},
    # As in torchvision. Pillow chooses the order by the shape, and each pass rounds and clips.
    **{f"{pillow_name(kind)} with the width first": partial(_pillow, kind, "width_first") for kind in _SMOOTH},
    **{f"{pillow_name(kind)}, in floats": partial(_pillow, kind, "float") for kind in _SMOOTH[1:]},
    "bicubic (a = -0.5) without antialiasing": partial(_interpolate, partial(_cubic, -0.5), 2, _centres),
    "bilinear with aligned corners": partial(_bilinear, lambda old, new: np.linspace(0, old - 1, new)),
    "bilinear without the half-pixel offset": partial(_bilinear, lambda old, new: np.arange(new) * old / new),
    "nearest without the half-pixel offset": partial(_bilinear, lambda old, new: np.arange(new) * old // new),
}
