"""The shape that the wrong pixels of a tile make."""

import numpy as np

from enabler_utils.diagnosis.patterns.fit import spans

_DENSE = 0.5


def _lines(wrong: np.ndarray, noun: str, ends: tuple[str, str]) -> tuple[str, np.ndarray] | None:
    hit = wrong.max(axis=1)
    if hit.mean() > 0.75 or wrong[hit].any(axis=0).mean() < 0.9 or wrong[hit].mean() < _DENSE:
        return None
    places, words = np.flatnonzero(hit), f"pixel {noun}{'s' * bool(hit.sum() > 1)}"
    sides = [end for end, marked in zip(ends, (hit, hit[::-1]), strict=True) if marked[: len(places)].all()]
    words = f"the {sides[0]} {len(places)} {words}" if sides else f"{words} {spans(places)}"
    return words, np.broadcast_to(hit[:, None], wrong.shape)


def region_of(wrong: np.ndarray) -> tuple[str, np.ndarray] | None:
    """For [height, width]: words for the region that holds all wrong pixels, and its mask, if there is one."""
    if rows := _lines(wrong, "row", ("top", "bottom")):
        return rows
    if columns := _lines(wrong.T, "column", ("leftmost", "rightmost")):
        return columns[0], columns[1].T
    height, width = wrong.shape
    down, across = np.arange(height)[:, None], np.arange(width)
    (top, bottom), (left, right) = (np.flatnonzero(wrong.any(axis=axis))[[0, -1]] for axis in (1, 0))
    box = (top <= down) & (down <= bottom) & (left <= across) & (across <= right)
    depth = np.minimum(np.minimum(down, height - 1 - down), np.minimum(across, width - 1 - across))
    border = depth <= depth[wrong].max()
    if min(box.mean(), border.mean()) > 0.7:
        return None
    if border.mean() < box.mean():
        return f"a border of {depth[wrong].max() + 1} pixels", border
    return f"a rectangle of {right - left + 1}x{bottom - top + 1} pixels at x = {left}, y = {top}", box
