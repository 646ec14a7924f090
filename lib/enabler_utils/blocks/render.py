"""The pixels of views, and the other vision inputs of a description, as arrays."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from enabler_utils.blocks.description import Attention, Input, Pixels, Resizing
from enabler_utils.blocks.views import BLACK, Shown, Step, View

AXES = ("view", "frame", "channel", "row", "merge_row", "y", "column", "merge_column", "x")
_SUPPORTS = {1: 3, 2: 1, 3: 2}  # of the Lanczos, bilinear and bicubic filters, by Pillow's numbers


def window(image: np.ndarray, top: int, left: int, size: tuple[int, int], fill: Any = 0) -> np.ndarray:
    """The part of the picture that has this corner and size, with `fill` where it lies outside."""
    seen = image[max(top, 0) : max(top + size[0], 0), max(left, 0) : max(left + size[1], 0)]
    canvas = np.full((*size, 3), fill, image.dtype if np.min(fill) >= 0 else np.float32)
    canvas[max(-top, 0) :, max(-left, 0) :][: seen.shape[0], : seen.shape[1]] = seen
    return canvas


def resized(image: np.ndarray, height: int, width: int, resample: int, how: Resizing) -> np.ndarray:
    if image.shape[:2] == (height, width):
        return image
    kind = Image.Resampling(resample)
    if how == "float":
        planes = (Image.fromarray(image[..., channel].astype(np.float32)) for channel in range(3))
        return np.stack([np.asarray(plane.resize((width, height), kind)) for plane in planes], axis=-1)
    if how == "aliased" and resample:
        values = _interpolated(_interpolated(image.astype(np.float32), width, 1, resample), height, 0, resample)
        return values.round().clip(0, 255).astype(np.uint8)
    if how == "width_first" and resample in _SUPPORTS:
        return _in_int16(_in_int16(image, width, 1, resample), height, 0, resample)
    return np.asarray(Image.fromarray(image).resize((width, height), kind))


def _in_int16(image: np.ndarray, length: int, axis: int, resample: int) -> np.ndarray:
    """One pass of torchvision: Pillow's filter, with as many bits as keep the largest weight within an int16."""
    if (given := image.shape[axis]) == length:
        return image
    stretch = max(given / length, 1)
    support, centres = _SUPPORTS[resample] * stretch, (np.arange(length)[:, None] + 0.5) * (given / length)
    taps = np.floor(centres - support + 0.5).astype(int) + np.arange(2 * int(np.ceil(support)) + 1)
    x = np.abs(taps - centres + 0.5) * (1 / stretch)
    cubic = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4))
    weights = {1: np.sinc(x) * np.sinc(x / 3), 2: 1 - x, 3: cubic}[resample]
    weights *= (x * stretch < support) & (taps >= 0) & (taps < given)
    weights /= weights.sum(axis=1, keepdims=True)
    bits = next((bits for bits in range(22) if int(0.5 + weights.max() * (2 << bits)) >= 1 << 15), 22)
    fixed = np.trunc(weights * (1 << bits) + np.copysign(0.5, weights)).astype(np.int32)
    lines = np.ascontiguousarray(image.swapaxes(0, axis))
    total = np.full((length, *lines.shape[1:]), 1 << bits - 1, np.int32)
    for places, factors in zip(taps.T, fixed.T, strict=True):
        total += factors[:, None, None] * lines.take(places, 0, mode="clip")
    return (total >> bits).clip(0, 255).astype(np.uint8).swapaxes(0, axis)


def _interpolated(values: np.ndarray, length: int, axis: int, resample: int) -> np.ndarray:
    """Between the nearest two or four pixels, as PyTorch does without antialiasing."""
    places = ((np.arange(length) + 0.5) * (values.shape[axis] / length) - 0.5).astype(np.float32)
    is_cubic, total = resample == Image.Resampling.BICUBIC, np.float32(0)
    for offset in (-1, 0, 1, 2) if is_cubic else (0, 1):
        taps = np.floor(places) + offset
        d = np.abs(places - taps)
        cubic = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
        weights = (cubic if is_cubic else 1 - d).reshape(-1, *[1] * (2 - axis))
        total = total + weights * values.take(taps.astype(int), axis, mode="clip")
    return np.asarray(total)


def rendered(
    views: Sequence[View], picture: np.ndarray, resize: Callable[[np.ndarray, int, int, int], np.ndarray]
) -> list[np.ndarray]:
    """[height, width, 3] each. `resize` takes a picture, its new height and width, and the filter."""
    done: dict[tuple[Step, ...], np.ndarray] = {(): picture}
    for view in views:
        for at, step in enumerate(view.steps):
            image, steps = done[tuple(view.steps[:at])], tuple(view.steps[: at + 1])
            if steps in done:
                continue
            if step.resample is None:
                done[steps] = window(image, step.top, step.left, (step.height, step.width), step.fill)
            else:
                done[steps] = resize(image, step.height, step.width, step.resample)
    return [done[tuple(view.steps)] for view in views]


def _coverage(view: View) -> np.ndarray:
    """[height, width, 3]: 0 where the view was padded since its last resize, and else 1."""
    last = max((at for at, step in enumerate(view.steps) if step.resample is not None), default=-1)
    covered = np.ones((view.steps[last].height, view.steps[last].width, 3) if last >= 0 else (0, 0, 3), np.uint8)
    for step in view.steps[last + 1 :]:
        covered = window(covered, step.top, step.left, (step.height, step.width), BLACK)
    return covered


def to_bfloat16(values: np.ndarray) -> np.ndarray:
    """The nearest bf16 of each float32, with ties to even. NumPy has no such type."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    return ((bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) & np.uint32(0xFFFF0000)).view(np.float32)


def normalized(image: np.ndarray, rescale: float, mean: Any, std: Any, dtype: str) -> np.ndarray:
    """[..., height, width, 3] to float32 [..., 3, height, width]."""
    rounded = to_bfloat16 if dtype == "bfloat16" else lambda values: np.asarray(values, np.float32)
    mean, std = (rounded(np.array(constant, np.float32, ndmin=1)) for constant in (mean, std))

    def of(levels: np.ndarray) -> np.ndarray:
        return rounded(rounded(rounded(levels.astype(np.float64) * rescale) - mean) / std)

    if image.dtype != np.uint8:
        return np.moveaxis(of(image), -1, -3)
    table = of(np.arange(256)[:, None].repeat(3, axis=1))
    return np.stack([table[:, channel][image[..., channel]] for channel in range(3)], axis=-3)


@cache
def groups_of(layout: str) -> list[list[str]]:
    groups = [group.strip("()").split() for group in re.findall(r"\([^)]*\)|\S+", layout)]
    if unknown := {axis for group in groups for axis in group} - {*AXES, "1"}:
        raise KeyError(f"the layout {layout!r} has the axis {min(unknown)!r}, and may have {', '.join(AXES)} and 1")
    return [[axis for axis in group if axis != "1"] for group in groups]


def by_axes(planes: np.ndarray, patch: int, merge: int) -> np.ndarray:
    """[views, frames, channels, height, width] with the sides split, as `AXES` lists them."""
    height, width = planes.shape[-2:]
    y, x = (patch, patch) if patch else (height, width)
    return planes.reshape(*planes.shape[:3], height // (y * merge), merge, y, width // (x * merge), merge, x)


def _laid_out(values: np.ndarray, groups: list[list[str]]) -> np.ndarray:
    order = [AXES.index(axis) for group in groups for axis in group]
    shape = [int(np.prod([values.shape[AXES.index(axis)] for axis in group])) for group in groups]
    return values.transpose(*order, *(axis for axis in range(len(AXES)) if axis not in order)).reshape(shape)


def _filled(values: np.ndarray, axis: int, length: int) -> np.ndarray:
    return np.pad(values, [(0, max(length - size, 0) * (at == axis)) for at, size in enumerate(values.shape)])


def planes_of(
    spec: Pixels, views: list[View], frames: Sequence[np.ndarray], settings: Any, nearest: bool = False
) -> list[np.ndarray]:
    """[frames, channels, height, width] for each view. `nearest` is for a caller that wants only the shapes."""
    steps = (spec.rescales, spec.rescale, 1), (spec.normalizes, spec.mean, 0), (spec.normalizes, spec.std, 1)
    rescale, mean, std = (
        getattr(settings, name) if name and (not switch or getattr(settings, switch)) else neutral
        for switch, name, neutral in steps
    )
    whole = Step(frames[0].shape[0], frames[0].shape[1], resample=0)
    covered = [
        _coverage(View(view.height, view.width, [whole, *view.steps]))[None, None, ..., 0]
        for view in (views if spec.mask or spec.blank_padding else ())
    ]
    if spec.mask:
        return covered

    def resize(image: np.ndarray, height: int, width: int, resample: int) -> np.ndarray:
        return resized(image, height, width, 0 if nearest else resample, spec.resizing)

    images = zip(*(rendered(views, frame, resize) for frame in frames), strict=True)
    planes = [normalized(np.stack(of_view), rescale, mean, std, spec.dtype) for of_view in images]
    return [np.where(mask, one, 0) for one, mask in zip(planes, covered, strict=True)] if covered else planes


def pixels(
    spec: Pixels, frames: Sequence[np.ndarray], shown: Shown, settings: Any, nearest: bool = False
) -> np.ndarray | None:
    """None where there is no view."""
    views = spec.views(shown, settings)
    return as_tensor(spec, planes_of(spec, views, frames, settings, nearest), shown, settings) if views else None


def as_tensor(spec: Pixels, of_views: Iterable[np.ndarray], shown: Shown, settings: Any) -> np.ndarray:
    """From what `planes_of` gives. The last frame repeats to fill the axis of that name."""
    patch, merge, length = (getattr(settings, name) if name else 0 for name in (spec.patch, spec.merge, spec.frames))
    groups, slots = groups_of(spec.layout), spec.slots(shown, settings) if spec.slots else 0
    joined = next((at for at, group in enumerate(groups) if "view" in group), 0)
    pieces = []
    for planes in of_views:
        planes = planes.take(range(length), axis=0, mode="clip") if length and length > len(planes) else planes
        piece = _laid_out(by_axes(planes[None], patch, merge or 1), groups)
        pieces.append(_filled(piece, spec.slot_axis, slots) if slots and spec.slot_axis != joined else piece)
    values = np.concatenate(pieces, axis=joined)
    return _filled(values, joined, slots) if slots and spec.slot_axis == joined else values


def arrays(
    inputs: Mapping[str, Input], frames: Sequence[np.ndarray], shown: Shown, settings: Any, nearest: bool = False
) -> dict[str, np.ndarray]:
    """Pixels without a view are left out."""
    made = {}
    for name, spec in inputs.items():
        if isinstance(spec, Attention):
            groups = np.array(spec.groups(shown, settings))
            made[name] = np.where(groups[:, None] == groups, np.float32(0), np.float32(-np.inf))[None]
        elif not isinstance(spec, Pixels):
            made[name] = np.array(spec(shown, settings))
        elif (values := pixels(spec, frames, shown, settings, nearest)) is not None:
            made[name] = values
    return made


def gathered(data: np.ndarray, order: list[list[int]], filler: Sequence[float] | None = None) -> np.ndarray:
    """What `Rows` makes of the data."""
    rows = data.reshape(-1, data.shape[-1])
    if filler is not None:
        rows = np.concatenate([rows, np.array([filler], rows.dtype)])
    return rows[np.array(order)].swapaxes(1, 2).reshape(len(order), -1)
