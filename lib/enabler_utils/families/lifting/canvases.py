"""Pictures whose pixels spell their own place, so that any crop, padding or tile can be read off a tensor."""

from bisect import bisect_right
from collections.abc import Collection
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from enabler_utils.blocks.views import BLACK, Colour, Step, View

_CODES = 1 << 24
_GIVEN = -1  # the filter of the step that stands for the picture itself
_BELOW_BLACK = -1  # a level with which some processors pad
_MOST_TILES, _LARGEST_PATCH = 512, 64


class TooLarge(Exception):
    """Three channels of 8 bits cannot tell that many pixels apart, or there are too many tiles to read."""


class Place(NamedTuple):
    """A view as one window on its last resize. Views with the same pixels have the same place."""

    canvas: Any  # None for a view that shows only padding
    top: int
    left: int
    height: int
    width: int
    visible: tuple[int, int, int, int]  # top, left, bottom and right on the canvas
    fill: Colour | None


def given(height: int, width: int) -> View:
    return View(height, width, [Step(height, width, _GIVEN)])


def place_of(view: View) -> Place:
    at = Place(None, 0, 0, 0, 0, (0, 0, 0, 0), None)
    for step in view.steps:
        height, width = step.height, step.width
        if step.resample is None:
            top, left, (y0, x0, y1, x1) = at.top + step.top, at.left + step.left, at.visible
            frame = top, left, top + height, left + width
            visible = max(y0, top), max(x0, left), min(y1, frame[2]), min(x1, frame[3])
            is_inside = min(step.top, step.left, at.height - step.top - height, at.width - step.left - width) >= 0
            fill = None if visible == frame else at.fill if is_inside else step.fill
            at = Place(at.canvas, top, left, height, width, visible, fill)
        elif (height, width) != (at.height, at.width):
            at = Place((at, step), 0, 0, height, width, (0, 0, height, width), None)
    is_blank = at.visible[0] >= at.visible[2] or at.visible[1] >= at.visible[3]
    return Place(None, 0, 0, at.height, at.width, (0, 0, 0, 0), None) if is_blank else at


@cache
def _table() -> np.ndarray:
    return np.ascontiguousarray(np.arange(_CODES, dtype="<u4").view(np.uint8).reshape(-1, 4)[:, :3].T)


def _codes(pixels: np.ndarray) -> np.ndarray:
    """Of [3, ...]. Raises ValueError for values that are not 8-bit levels."""
    levels = np.nan_to_num(pixels).astype(np.int64)
    if pixels.dtype != np.uint8 and ((levels & 255 != pixels) & (pixels != _BELOW_BLACK)).any():
        raise ValueError("no levels")
    return np.asarray(levels[0] | levels[1] << 8 | levels[2] << 16)


class Canvases:
    """The picture of one run, and the result of each resize."""

    def __init__(self, patch_sizes: Collection[int]) -> None:
        self._patch_sizes = {size for size in patch_sizes if size <= _LARGEST_PATCH}
        self._starts, self._views, self._end = list[int](), list[View](), 1
        self._start_of: dict[Place, int] = {}

    def paint(self, view: View) -> np.ndarray:
        """uint8 [3, height, width]."""
        area = view.height * view.width
        if (place := place_of(view)) not in self._start_of:
            if self._end + area > _CODES:
                raise TooLarge
            self._starts.append(self._end)
            self._views.append(view)
            self._start_of[place], self._end = self._end, self._end + area
        return _table()[:, self._start_of[place] :][:, :area].reshape(3, view.height, view.width)

    def read(self, array: np.ndarray) -> tuple[list[View], int] | None:
        """The views that an array of planes shows, and its axis of channels."""
        for axis in (-3, -1):
            if array.ndim < 3 or array.shape[axis] != 3 or not array.size:
                continue
            planes = np.moveaxis(array, axis, -3)
            count = planes.size // (3 * planes.shape[-2] * planes.shape[-1])
            if count > 1 and planes.shape[-1] in self._patch_sizes:
                continue
            try:
                views = [self._read(planes[at]) for at in islice(np.ndindex(planes.shape[:-3]), _MOST_TILES)]
            except ValueError:
                continue
            if count <= _MOST_TILES:
                return views, axis
            if place_of(views[0]).canvas and min(planes.shape[-2:]) > 3:
                raise TooLarge
        return None

    def _read(self, plane: np.ndarray) -> View:
        height, width = plane.shape[1:]
        if not (anchor := self._anchor(plane)):
            return given(1, 1).crop(1, 1, height, width)
        y, x = anchor
        code = int(_codes(plane[:, y, x]))
        if not 0 < code < self._end:
            raise ValueError("no code")
        canvas = self._views[at := bisect_right(self._starts, code) - 1]
        row, column = divmod(code - self._starts[at], canvas.width)
        left, right, beside = _run(_codes(plane[:, y]), x, 1, column, canvas.width)
        top, bottom, above = _run(_codes(plane[:, :, x]), y, canvas.width, row, canvas.height)
        corner = code + (bottom - 1 - y) * canvas.width + right - 1 - x
        if len(fills := beside | above) > 1 or _codes(plane[:, bottom - 1, right - 1]) != corner:
            raise ValueError("no window")
        fill = next(
            ((one & 255, one >> 8 & 255, one >> 16) if one >= 0 else (_BELOW_BLACK,) * 3 for one in fills), BLACK
        )
        visible = canvas.crop(row - y + top, column - x + left, bottom - top, right - left)
        return visible.crop(-top, -left, height, width, fill)

    @staticmethod
    def _anchor(plane: np.ndarray) -> tuple[int, int] | None:
        """A pixel that is no padding. Codes never repeat, and padding does."""
        height, width = plane.shape[1:]
        for y, x in ((height // 2, width // 2), (0, 0)):
            around = _codes(plane[:, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2])
            if (around == _codes(plane[:, y, x])).sum() == 1:
                return y, x
        differs = (plane != plane[:, :1, :1]).any(axis=0)
        return divmod(int(differs.argmax()), width) if differs.any() else None


def _run(line: np.ndarray, at: int, stride: int, place: int, length: int) -> tuple[int, int, set[int]]:
    """Where the line follows the canvas around `at`, which is `place` of its `length`, and the codes elsewhere."""
    offsets = np.arange(len(line)) - at
    follows = (line == line[at] + offsets * stride) & (offsets + place >= 0) & (offsets + place < length)
    others = np.flatnonzero(~follows)
    start, stop = int(others[others < at].max(initial=-1)) + 1, int(others[others > at].min(initial=len(line)))
    return start, stop, {*np.unique(line[:start]).tolist(), *np.unique(line[stop:]).tolist()}
