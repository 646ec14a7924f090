"""Logits in bounded space, whatever the vocabulary."""

from functools import lru_cache

import numpy as np

BUCKETS = 8192
TOP_K = 32


@lru_cache(maxsize=2)
def _signs(length: int) -> np.ndarray:
    return np.random.RandomState(0).choice(np.array([-1, 1], np.float32), length)


def sketch(logits: np.ndarray) -> np.ndarray:
    """Small vocabularies whole, large ones as signed sums over buckets.

    Every logit counts in one sum, so an error in any single one shows, and L2 distances are kept on average.
    """
    rows, vocabulary = logits.shape
    if vocabulary <= BUCKETS:
        return logits.astype(np.float32)
    padded = np.pad(logits.astype(np.float32) * _signs(vocabulary), ((0, 0), (0, -vocabulary % BUCKETS)))
    return padded.reshape(rows, -1, BUCKETS).sum(axis=1)


def top_k(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best ids and their logits, best first. [rows, k] each."""
    k = min(TOP_K, logits.shape[1])
    ids = np.argpartition(-logits, k - 1, axis=1)[:, :k]
    ids = np.take_along_axis(ids, np.argsort(-np.take_along_axis(logits, ids, 1), axis=1, kind="stable"), 1)
    return ids, np.take_along_axis(logits, ids, 1).astype(np.float32)
