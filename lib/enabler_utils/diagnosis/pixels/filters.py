"""The resize filters that implementations use."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

Resize = Callable[[np.ndarray, int, int], np.ndarray]  # [h, w, 3] to [height, width, 3]
Kernel = Callable[[np.ndarray], np.ndarray]


def _pillow(resample: Image.Resampling, image: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize((width, height), resample))


def _width_first(resample: Image.Resampling, image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Pillow chooses the order of its passes by the shape. Each pass rounds and clips, so the order shows."""
    return _pillow(resample, _pillow(resample, image, len(image), width), height, width)


def _in_floats(resample: Image.Resampling, image: np.ndarray, height: int, width: int) -> np.ndarray:
    """What overshoots at a sharp edge is not clipped between the passes."""
    planes = [_pillow(resample, image[..., channel].astype(np.float32), height, width) for channel in range(3)]
    return np.stack(planes, axis=-1).clip(0, 255)


def _linear(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - distance, 0)


def _cubic(a: float, distance: np.ndarray) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, a * (distance - 1) * (distance - 2) ** 2)


def _centres(old: int, new: int) -> np.ndarray:
    return (np.arange(new) + 0.5) * old / new - 0.5


def _corners(old: int, new: int) -> np.ndarray:
    return np.linspace(0, old - 1, new)


def _origins(old: int, new: int) -> np.ndarray:
    return np.arange(new) * old / new


def _whole_origins(old: int, new: int) -> np.ndarray:
    return np.floor(_origins(old, new))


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


_SMOOTH = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)
_COARSE = (Image.Resampling.NEAREST, Image.Resampling.BOX, Image.Resampling.HAMMING)
# The likeliest first: the search ends at an exact match.
FILTERS: dict[str, Resize] = {
    **{pillow_name(resample): partial(_pillow, resample) for resample in _SMOOTH},
    "bicubic (a = -0.75) without antialiasing": partial(_interpolate, partial(_cubic, -0.75), 2, _centres),
    "bilinear without antialiasing": partial(_interpolate, _linear, 1, _centres),
    **{pillow_name(resample): partial(_pillow, resample) for resample in _COARSE},
    **{f"{pillow_name(kind)} with the width first, as in torchvision": partial(_width_first, kind) for kind in _SMOOTH},
    **{f"{pillow_name(resample)}, in floats": partial(_in_floats, resample) for resample in _SMOOTH[1:]},
    "bicubic (a = -0.5) without antialiasing": partial(_interpolate, partial(_cubic, -0.5), 2, _centres),
    "bilinear with aligned corners": partial(_interpolate, _linear, 1, _corners),
    "bilinear without the half-pixel offset": partial(_interpolate, _linear, 1, _origins),
    "nearest without the half-pixel offset": partial(_interpolate, _linear, 1, _whole_origins),
}
