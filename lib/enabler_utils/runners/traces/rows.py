"""Known layout differences between back ends, as data: how each observed tensor is turned into rows.

Rows from successive calls can be joined, so it does not matter whether a runner
encodes tiles one by one or all at once, or whether tokens lie on the batch axis, as under paged attention.
This module runs inside the user's own interpreter, so it needs nothing but NumPy.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from enabler_utils.core.ir.parts import is_compared
from enabler_utils.models.traits import NEGATIVE_ID


class Rule(NamedTuple):
    pattern: str
    to_rows: Callable[[np.ndarray], np.ndarray]
    reversible: bool = True  # only moves values about, so another trace's rows can be put in their place


def _last_axis(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, array.shape[-1] if array.ndim > 1 and array.dtype.kind == "f" else 1)


def _tiles(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, *array.shape[-3:]) if array.ndim >= 4 else _last_axis(array)  # [tiles, 3, h, w]


def _per_token(array: np.ndarray) -> np.ndarray:
    return array.reshape(int(np.prod(array.shape[:2])), int(np.prod(array.shape[2:])))  # [batch * tokens, rest]


def _positions(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1).T if array.ndim == 3 else array.reshape(-1, 1)  # [tokens, axes]


def _tokens_on(axis: int) -> Callable[[np.ndarray], np.ndarray]:
    def to_rows(array: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(array, axis, 0)
        return moved.reshape(len(moved), int(np.prod(moved.shape[1:])))

    return to_rows


def _mask_length(array: np.ndarray) -> np.ndarray:
    return np.array([[array.shape[-1], (array == 0).sum(axis=-1).max()]])  # [1, (length, hidden positions)]


def _attended_span(array: np.ndarray) -> np.ndarray:
    """A square mask in linear space: per patch, the first and last that it sees, their count, and a checksum."""
    if array.dtype.kind != "f" or array.ndim < 2 or array.shape[-1] != array.shape[-2]:
        return _last_axis(array)
    spans = np.zeros((array.size // array.shape[-1], 5), np.int64)
    for index, row in enumerate(array.reshape(-1, array.shape[-1])):
        seen = np.flatnonzero(row > -1e4)
        if len(offsets := seen - index % len(row)):
            spans[index] = offsets[0], offsets[-1], len(offsets), (offsets**2).sum(), np.count_nonzero(row[seen])
    return spans


def _relative_index(array: np.ndarray) -> np.ndarray:
    return (array.reshape(-1) - np.arange(array.size))[:, None]  # the same whichever images share the call


def _ids(array: np.ndarray) -> np.ndarray:
    return np.maximum(array.reshape(-1), NEGATIVE_ID)  # a negative id is a placeholder, whatever its value


def _by_tile(array: np.ndarray) -> np.ndarray:
    """Patches in one line, whatever their type. Tiles of unequal length are then padded as their pixels are."""
    return array.reshape(len(array), -1) if array.size == len(array) * array.shape[-1] else _last_axis(array)


def _kept_keys(array: np.ndarray) -> np.ndarray:
    return (array == 0).sum(axis=-1).reshape(-1, 1)  # how far a batch is padded depends on what shares the call


def _unpadded_by_tile(array: np.ndarray) -> np.ndarray:
    rows = _last_axis(np.swapaxes(array, 0, 1))  # from [patches, tiles, width]
    return rows[rows.any(axis=1)]


RULES = (
    Rule(r"text_embeddings\.in\..*", _ids),
    Rule(r".*\.cross_(key|value).*", _tokens_on(-2)),
    Rule(r".*\.deepstack_.*", _tokens_on(-2)),
    Rule(r"language\.out\.logits\..*", lambda array: array),
    Rule(r"language\.in\.attention_mask", _mask_length, reversible=False),
    Rule(r"language\.in\.position_ids", _positions),
    Rule(r"language\.(in\.inputs_embeds|out\.hidden)", _last_axis),
    Rule(r"language\.in\..*", _per_token),
    Rule(r"vision_embeddings\.in\.(pixel_values|hidden_states|images)", _tiles),
    Rule(r"vision_embeddings_merger\.in\..*attention_mask", _attended_span, reversible=False),
    Rule(r"vision_embeddings\.in\.attention_mask", _attended_span, reversible=False),
    Rule(r"vision_embeddings\.in\.(patch_attention_mask|position_ids)", _by_tile),
    Rule(r"resampler\.in\.key_padding_mask", _kept_keys, reversible=False),
    Rule(r"resampler\.in\.pos_embed", _unpadded_by_tile, reversible=False),
    Rule(r".*\.in\.window_index", _relative_index, reversible=False),
    Rule(r".*", _last_axis),
)


@cache
def rule_for(label: str) -> Rule | None:
    """None for a tensor that no stage needs."""
    if not is_compared(label):
        return None
    return next(rule for rule in RULES if re.fullmatch(rule.pattern, label))


def from_rows(rule: Rule, rows: np.ndarray, like: np.ndarray) -> np.ndarray | None:
    """The tensor in the layout of `like` that has these rows, or None when they do not fit."""
    places = rule.to_rows(
        np.arange(like.size, dtype=np.float64 if like.dtype.kind == "f" else np.int64).reshape(like.shape)
    )
    if rows.ndim == places.ndim == 4:
        rows = rows[..., : places.shape[2], : places.shape[3]]  # images of unequal size are stored padded
    elif rule.to_rows is _by_tile and rows.ndim == 2:
        rows = rows[:, : places.shape[1]]
    if rows.shape != places.shape:
        return None
    result, changed = like.flatten(), rows != rule.to_rows(like)  # a placeholder keeps the runner's own value
    result[places.astype(np.int64)[changed]] = rows[changed]
    return result.reshape(like.shape)
