"""How each observed tensor is turned into rows: by a family's `TensorRule`, or else by a general one.

Rows from successive calls can be joined, so it does not matter whether a runner
encodes tiles one by one or all at once, or whether tokens lie on the batch axis, as under paged attention.
This module runs inside the user's own interpreter, so it needs nothing but NumPy.
"""

from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

import numpy as np

from enabler_utils.core.ir.parts import EMBEDS, HIDDEN, LOGITS, MASK, PIXEL_INPUTS, is_compared
from enabler_utils.errors import BadInput
from enabler_utils.models.registry import all_families
from enabler_utils.models.traits import NEGATIVE_ID, RowForm, TensorRule
from enabler_utils.runners.traces.packing import repacked

PIXEL_LABELS = tuple(f"vision_embeddings.in.{name}" for name in PIXEL_INPUTS)
_FIXED = (  # the stages rely on these
    TensorRule("text_embeddings.in.*", "ids"),
    TensorRule(f"{LOGITS}.*", "as_is"),
    TensorRule(MASK, "mask_length"),
    TensorRule("language.in.position_ids", "positions"),
    *(TensorRule(label, "last_axis") for label in (EMBEDS, HIDDEN)),
)
_DEFAULTS = (
    TensorRule("language.in.*", "tokens"),
    *(TensorRule(label, "tiles") for label in (*PIXEL_LABELS, "vision_embeddings*.in.*pixel_values*")),
    TensorRule("vision_embeddings.in.attention_mask", "square_mask"),
    *(TensorRule(f"vision_embeddings.in.{name}", "patches") for name in ("patch_attention_mask", "position_ids")),
    TensorRule("*", "last_axis"),
)


class Substitute(NamedTuple):
    """Another trace's rows, to be fed in the place of a runner's own."""

    rule: TensorRule
    rows: np.ndarray


def _last_axis(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, array.shape[-1] if array.ndim > 1 and array.dtype.kind == "f" else 1)


def _first_axes(array: np.ndarray, count: int) -> np.ndarray:
    return array.reshape(int(np.prod(array.shape[:count])), int(np.prod(array.shape[count:])))


def _square_mask(array: np.ndarray) -> np.ndarray:
    """In linear space: per patch, the first and last that it sees, their count, and a checksum."""
    if array.dtype.kind != "f" or array.ndim < 2 or array.shape[-1] != array.shape[-2]:
        return _last_axis(array)
    spans = np.zeros((array.size // array.shape[-1], 5), np.int64)
    for index, row in enumerate(array.reshape(-1, array.shape[-1])):
        seen = np.flatnonzero(row > -1e4)
        if len(offsets := seen - index % len(row)):
            spans[index] = offsets[0], offsets[-1], len(offsets), (offsets**2).sum(), np.count_nonzero(row[seen])
    return spans


def _patches(array: np.ndarray) -> np.ndarray:
    """A tile's patches in one line, whatever their type. Tiles of unequal length are then padded as pixels are."""
    return array.reshape(len(array), -1) if array.size == len(array) * array.shape[-1] else _last_axis(array)


def _unpadded(array: np.ndarray) -> np.ndarray:
    rows = _last_axis(array)
    return rows[rows.any(axis=1)]


Forms = dict[RowForm, Callable[[np.ndarray], np.ndarray]]
# These only move values about, so another trace's rows can be put in their place.
_REVERSIBLE: Forms = {
    "as_is": lambda array: array,
    "last_axis": _last_axis,
    "first_axis": lambda array: _first_axes(array, 1),
    "tokens": lambda array: _first_axes(array, 2),
    "flat": lambda array: array.reshape(-1, 1),
    "tiles": lambda array: array.reshape(-1, *array.shape[-3:]) if array.ndim >= 4 else _last_axis(array),
    "patches": _patches,
    "positions": lambda array: array.reshape(len(array), -1).T if array.ndim == 3 else array.reshape(-1, 1),
    "ids": lambda array: np.maximum(array.reshape(-1), NEGATIVE_ID),  # any negative id is a placeholder
}
_FORMS: Forms = _REVERSIBLE | {
    "mask_length": lambda array: np.array([[array.shape[-1], (array == 0).sum(axis=-1).max()]]),
    "square_mask": _square_mask,
    "zero_count": lambda array: (array == 0).sum(axis=-1).reshape(-1, 1),
    "unpadded": _unpadded,
    "indices": lambda array: (array.reshape(-1) - np.arange(array.size))[:, None],
}


@cache
def rule_for(label: str, own: tuple[TensorRule, ...] = ()) -> TensorRule | None:
    """Each field comes from the first rule that sets it. None for a tensor that no stage needs.

    After the model's `own` rules come those of all families: a relative that we do not know keeps their tensors' names.
    """
    shipped = (rule for family in all_families().values() for rule in family.tensors)
    rules = [rule for rule in (*_FIXED, *own, *shipped, *_DEFAULTS) if fnmatchcase(label, rule.label)]
    form = next(rule for rule in rules if rule.rows)
    if form.rows == "ignored" or not is_compared(label):
        return None
    return replace(
        form,
        label=label,
        handed_over_as=next((rule.handed_over_as for rule in rules if rule.handed_over_as), None),
        placed_by=next((rule.placed_by for rule in rules if rule.placed_by), None),
        videos_first=next((rule.videos_first for rule in rules if rule.videos_first is not None), None),
    )


def is_reversible(rule: TensorRule) -> bool:
    return rule.rows in _REVERSIBLE


def to_rows(rule: TensorRule, array: np.ndarray) -> np.ndarray:
    try:
        return _FORMS[rule.rows or "last_axis"](np.moveaxis(array, rule.axis, 0) if rule.axis else array)
    except (ValueError, IndexError) as error:
        raise BadInput(
            f"{rule.label} has the shape {list(array.shape)}, which rows={rule.rows!r} with axis={rule.axis} does not "
            "fit. Give it another TensorRule in the family file."
        ) from error


def from_rows(rule: TensorRule, rows: np.ndarray, like: np.ndarray) -> np.ndarray | None:
    """The tensor in the layout of `like` that has these rows, or None when they do not fit."""
    numbered = np.arange(like.size, dtype=np.float64 if like.dtype.kind == "f" else np.int64).reshape(like.shape)
    places = to_rows(rule, numbered)
    if rows.shape != places.shape and rule.label.startswith("vision"):
        rows = rows if (lined_up := repacked(rows, to_rows(rule, like))) is None else lined_up
    if rows.ndim == places.ndim == 4:
        rows = rows[..., : places.shape[2], : places.shape[3]]  # images of unequal size are stored padded
    elif rule.rows == "patches" and rows.ndim == 2:
        rows = rows[:, : places.shape[1]]
    if rows.shape != places.shape:
        return None
    result, changed = like.flatten(), rows != to_rows(rule, like)  # a placeholder keeps the runner's own value
    result[places.astype(np.int64)[changed]] = rows[changed]
    return result.reshape(like.shape)


def real_tiles(pixels: np.ndarray) -> np.ndarray | None:
    """Which tiles show something, or None if all do. One runner may fill a batch up with tiles of zeros, and another
    not. Once a mean is taken off, no colour is exactly zero."""
    if pixels.ndim != 4:
        return None
    real = np.asarray(pixels.any(axis=(1, 2, 3)))
    return None if real.all() or pixels.min() >= 0 else real
