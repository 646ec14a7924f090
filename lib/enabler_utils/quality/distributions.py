"""The reference's next-token distribution in little space, and a candidate's distance from it. NumPy only.

The likely tokens (the head) are kept exactly. The others (the tail) are sampled, and each is weighted by the inverse of
its chance to be drawn, which makes the estimate unbiased.
"""

from typing import NamedTuple

import numpy as np

KEPT = 800  # tokens, of 8 bytes each
_EVEN_SHARE = 0.25  # of the sample is spread evenly and not by probability, since a candidate may raise rare tokens
_NEGLIGIBLE = 1e-5  # the probability of tokens that a candidate may lack, such as those that pad a vocabulary
_FLOOR = -700.0  # stands for the log of 0


class Distribution(NamedTuple):
    ids: np.ndarray  # the likeliest first
    log_probabilities: np.ndarray  # of each id
    tail: np.ndarray  # its start in `ids`, its number of tokens, its probability, and its highest log probability


class Step(NamedTuple):
    kl_divergence: float  # NaN if the candidate's logits are no distribution
    top_id: int  # -1 in that case


def _log_softmax(logits: np.ndarray) -> np.ndarray | None:
    """None for NaN and +Inf. A model may rule a token out with -Inf."""
    if not np.isfinite(peak := logits.max()):
        return None
    shifted = logits.astype(np.float64) - peak
    return shifted - np.log(np.exp(shifted).sum())


def _chances(probabilities: np.ndarray, count: float, mass: float) -> np.ndarray:
    """Of a token of the tail, in one draw."""
    return (1 - _EVEN_SHARE) * probabilities / mass + _EVEN_SHARE / count


def distribution_of(logits: np.ndarray) -> Distribution:
    if (log_probabilities := _log_softmax(logits)) is None:
        raise ValueError("its logits hold Inf or NaN, so nothing can be judged by them")
    log_probabilities = np.maximum(log_probabilities, _FLOOR)
    ids = np.argsort(-log_probabilities, kind="stable")
    tail = (len(ids), 0, 0.0, 0.0)
    if len(ids) > KEPT:
        falling = np.exp(log_probabilities[ids])
        rests = np.cumsum(falling[::-1])[::-1]
        # The head ends at the first token that is no likelier than an equal share of the rest for each place left.
        head = 1 + int(np.argmax(falling[1:KEPT] <= rests[1:KEPT] / np.arange(KEPT - 1, 0, -1)))
        tail = (head, len(ids) - head, rests[head], log_probabilities[ids[head]])
        marks = (np.arange(KEPT - head) + 0.5) / (KEPT - head)
        drawn = np.searchsorted(np.cumsum(_chances(falling[head:], *tail[1:3])), marks)
        ids = np.append(ids[:head], ids[head + drawn])
    return Distribution(ids.astype(np.int32), log_probabilities[ids].astype(np.float32), np.array(tail, np.float64))


def step_against(reference: Distribution, logits: np.ndarray) -> Step:
    """KL(reference || candidate), in nats."""
    ids, theirs = reference.ids, reference.log_probabilities.astype(np.float64)
    (head, count), (mass, ceiling) = reference.tail[:2].astype(int), reference.tail[2:]
    ours = _log_softmax(np.pad(logits, (0, max(head + count - len(logits), 0)), constant_values=-np.inf))
    weights = np.ones(len(ids))
    if count:
        weights[head:] = 1 / (_chances(np.exp(theirs[head:]), count, mass) * (len(ids) - head))
    if ours is None or (weights * np.exp(theirs))[lacking := np.isneginf(ours[ids])].sum() > _NEGLIGIBLE:
        return Step(np.nan, -1)
    kept = np.where(lacking, theirs, ours[ids])
    terms = _terms(theirs, kept)
    # A sample would miss the one rare token that a candidate raises far. But the part of its term that lies above the
    # tail's ceiling is known without the reference, so that part is summed over the whole tail.
    terms[head:] -= _terms(ceiling, np.maximum(kept[head:], ceiling))
    in_tail = np.delete(ours[: head + count], ids[:head])
    known = _terms(ceiling, in_tail[in_tail > ceiling]).sum() + np.exp(ours[head + count :]).sum()
    return Step(max(float(weights @ terms + known), 0.0), int(ours.argmax()))


def _terms(log_p: np.ndarray | float, log_q: np.ndarray) -> np.ndarray:
    """Each token's p log(p / q) + q - p. These add up to the divergence, and none is negative."""
    return np.exp(log_p) * (log_p - log_q - 1) + np.exp(log_q)
