"""The reference's next-token distribution in little space, and a candidate's distance from it. NumPy only."""

from typing import NamedTuple

import numpy as np

REST = 1e-5  # the most probability that the unlikely tokens, which are kept as one outcome, may hold together


class Distribution(NamedTuple):
    ids: np.ndarray  # the likeliest first
    log_probabilities: np.ndarray  # of each id, and then of all other tokens together


class Step(NamedTuple):
    kl_divergence: float  # NaN if the candidate's logits are no distribution
    top_id: int  # -1 in that case


def _log_softmax(logits: np.ndarray) -> np.ndarray | None:
    """None for NaN and +Inf. A model may rule a token out with -Inf."""
    if not np.isfinite(peak := logits.max()):
        return None
    shifted = logits.astype(np.float64) - peak
    return shifted - np.log(np.exp(shifted).sum())


def _grouped(log_probabilities: np.ndarray, ids: np.ndarray) -> np.ndarray:
    others = np.exp(log_probabilities)
    others[ids] = 0
    return np.append(log_probabilities[ids], np.log(max(others.sum(), 1e-300)))


def distribution_of(logits: np.ndarray) -> Distribution:
    """As many tokens as hold all but `REST` of the probability, so a flat distribution is kept whole."""
    if (log_probabilities := _log_softmax(logits)) is None:
        raise ValueError("its logits hold Inf or NaN, so nothing can be judged by them")
    rising = np.sort(log_probabilities)
    ids = np.flatnonzero(log_probabilities >= rising[np.searchsorted(np.cumsum(np.exp(rising)), REST)])
    ids = ids[np.argsort(-log_probabilities[ids], kind="stable")]
    return Distribution(ids.astype(np.int32), _grouped(log_probabilities, ids).astype(np.float32))


def step_against(reference: Distribution, logits: np.ndarray) -> Step:
    """KL(reference || candidate), in nats."""
    missing = max(int(reference.ids.max()) + 1 - len(logits), 0)
    ours = _log_softmax(np.pad(logits, (0, missing), constant_values=-np.inf))
    theirs = _log_softmax(reference.log_probabilities)  # storing them has rounded their sum
    if ours is None or theirs is None:
        return Step(np.nan, -1)
    divergence = float(np.exp(theirs) @ (theirs - _grouped(ours, reference.ids)))
    return Step(max(divergence, 0.0), int(ours.argmax())) if np.isfinite(divergence) else Step(np.nan, -1)
