"""Finds how a processor lays the pixels of its views out in a tensor, and which values it gives them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from enabler_utils.blocks import Pixels, Shown, View
from enabler_utils.blocks.render import AXES, by_axes, pixels, planes_of

_VARIANTS: tuple[dict[str, Any], ...] = ({"resizing": "float"}, {"dtype": "bfloat16"})
Cut = tuple[str | None, str | None, str | None]  # names of settings, for `patch`, `merge` and `frames`
_LEVELS = 3.0  # by which a pixel in the right place may differ, before the best arithmetic is known


@dataclass(frozen=True)
class Sample:
    shown: Shown
    frames: Sequence[np.ndarray]
    wanted: np.ndarray


def level_of(spec: Pixels, settings: Any) -> float:
    """How far one 8-bit level moves a value."""
    if spec.mask:
        return 0.01
    dark, light = (np.full((1, 1, 3), level, np.uint8) for level in (0, 255))
    ends = [planes_of(replace(spec, blank_padding=False), [View(1, 1)], [one], settings)[0] for one in (dark, light)]
    return float(np.abs(ends[1] - ends[0]).max() / 255)


def error_of(spec: Pixels, sample: Sample, settings: Any) -> tuple[float, float]:
    """The mean and the largest, in levels."""
    try:
        found = pixels(spec, sample.frames, sample.shown, settings)
    except ValueError:
        found = None
    if found is None or found.shape != sample.wanted.shape:
        return math.inf, math.inf
    errors = np.abs(found - sample.wanted.astype(np.float32)) / level_of(spec, settings)
    return float(errors.mean()), float(errors.max())


def layouts(spec: Pixels, sample: Sample, settings: Any, cuts: Sequence[Cut]) -> Iterator[Pixels]:
    """Each that puts the first view's pixels where the sample has them. `slots` is then a constant."""
    views, tolerance = spec.views(sample.shown, settings), _LEVELS * level_of(spec, settings)
    planes = planes_of(spec, views[:1], sample.frames, settings)[0]
    for patch, merge, frames in cuts:
        side, joined, length = (getattr(settings, name) if name else 0 for name in (patch, merge, frames))
        if side and any(size % (side * (joined or 1)) for size in planes.shape[-2:]):
            continue
        values = by_axes(planes.take(range(length or 1), axis=0, mode="clip")[None], side, joined or 1)
        for view_axis, slot_axis, block in _first_view(sample.wanted, values.size):
            order = _order(values, block.ravel(), (), tolerance)
            if order is not None and (groups := _groups(order, values.shape, block.shape)):
                groups[view_axis].insert(0, "view")
                layout = " ".join(f"({' '.join(one)})" if one[1:] else "".join(one) or "1" for one in groups)
                found = replace(spec, layout=layout, patch=patch, merge=merge, frames=frames)
                yield found if slot_axis == view_axis else _with_slots(found, sample.wanted.shape, slot_axis)
                if slot_axis == view_axis:
                    yield _with_slots(found, sample.wanted.shape, slot_axis)


def _with_slots(spec: Pixels, shape: tuple[int, ...], axis: int) -> Pixels:
    return replace(spec, slots=lambda shown, settings: shape[axis], slot_axis=axis)


def _first_view(tensor: np.ndarray, size: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each corner of the tensor with that many values: the axis of the views, the one that is cut, and the corner."""
    axes = range(tensor.ndim)
    for view_axis, cut_axis in [*zip(axes, axes, strict=True), *((a, b) for a in axes for b in axes if a < b)]:
        shape = [1 if axis in (view_axis, cut_axis) else length for axis, length in enumerate(tensor.shape)]
        shape[cut_axis], rest = divmod(size, math.prod(shape))
        if not rest and shape[cut_axis] <= tensor.shape[cut_axis]:
            yield view_axis, cut_axis, tensor[tuple(map(slice, shape))]


def _order(values: np.ndarray, wanted: np.ndarray, inner: tuple[int, ...], tolerance: float) -> tuple[int, ...] | None:
    """The order of the axes, found from the innermost outwards."""
    if not (left := [axis for axis, length in enumerate(values.shape) if length > 1 and axis not in inner]):
        return inner
    for axis in reversed(left):
        rest = [other for other in range(values.ndim) if other != axis and other not in inner]
        block = values.transpose(*rest, axis, *inner)[(0,) * len(rest)]
        fits = np.abs(block.ravel() - wanted[: block.size].astype(np.float32)).max() <= tolerance
        if fits and (found := _order(values, wanted, (axis, *inner), tolerance)) is not None:
            return found
    return None


def _groups(order: tuple[int, ...], lengths: tuple[int, ...], shape: tuple[int, ...]) -> list[list[str]] | None:
    groups, waiting = [], list(order)
    for length in shape:
        group: list[int] = []
        while waiting and math.prod(lengths[axis] for axis in group) < length:
            group.append(waiting.pop(0))
        if math.prod(lengths[axis] for axis in group) != length:
            return None
        groups.append([AXES[axis] for axis in group])
    return groups


def with_best_arithmetic(spec: Pixels, samples: Sequence[Sample], settings: Any) -> tuple[Pixels, float]:
    """And its largest error in levels. Of equals, the one that was given."""

    def errors(one: Pixels) -> tuple[float, float]:
        found = [error_of(one, sample, settings) for sample in samples]
        return sum(mean for mean, _ in found), max(largest for _, largest in found)

    best = errors(spec)
    for change in _VARIANTS:
        if best[1] > 0.01 and (found := errors(other := replace(spec, **change)))[0] < 0.9 * best[0]:
            spec, best = other, found
    return spec, best[1]
