"""Lines up two tensors that hold the same values in another padding or packing. NumPy only."""

from collections.abc import Iterator

import numpy as np

_ALIKE = 0.05  # relative error; far above rounding, and far below that of values in a wrong order


def _unpadded(values: np.ndarray) -> list[np.ndarray]:
    """For each row, the flat indices of what is left without the zeros at the end of each axis."""
    pieces = []
    for row, places in zip(values, np.arange(values.size).reshape(values.shape), strict=True):
        if filled := [int(along.max()) + 1 for along in np.nonzero(np.atleast_1d(row)) if along.size]:
            pieces.append(np.atleast_1d(places)[tuple(map(slice, filled))])
    return pieces


def _readings(values: np.ndarray) -> Iterator[np.ndarray]:
    """The indices of the values in each order that joining the rows along one axis gives."""
    if not (pieces := _unpadded(values)):
        return
    yield np.concatenate([piece.ravel() for piece in pieces])
    for axis in range(1, pieces[0].ndim):
        if len({piece.shape[:axis] for piece in pieces}) == 1 and pieces[1:]:
            yield np.concatenate([piece.reshape(*piece.shape[:axis], -1) for piece in pieces], axis=-1).ravel()


def repacked(values: np.ndarray, like: np.ndarray) -> np.ndarray | None:
    """`values` in the shape of `like`, or None unless the two are alike once their padding is gone."""
    if min(values.ndim, like.ndim) < 1 or values.dtype.kind != like.dtype.kind:
        return None
    limit, ours = _ALIKE * np.linalg.norm(like) * (like.dtype.kind == "f"), list(_readings(values))
    for places in _readings(like):
        for taken in (values.ravel()[one] for one in ours if len(one) == len(places)):
            if np.linalg.norm(taken - like.ravel()[places]) <= limit:
                result = np.zeros(like.size, values.dtype)
                result[places] = taken
                return result.reshape(like.shape)
    return None
