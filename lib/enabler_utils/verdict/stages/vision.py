"""What the encoder, projector and merger give, and what they are fed besides pixels."""

import numpy as np

from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS, PIXELS, is_final
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.measures import Measurement, relative_error
from enabler_utils.verdict.pair import TurnPair

_SAME_VALUES = 1e-4


def _measure(pair: TurnPair, key: str) -> Measurement:
    """Tiles are padded to the longest of their call, so between two sub-models the shapes may rightly differ."""
    found = pair.measure(key)
    if is_final(key) or not all(pair.has(end) and _alike(*pair.get(end)) for end in (PIXELS, IMAGE_EMBEDS)):
        return found
    if isinstance(found, Check) and not found.same_shape:
        return Check(key, Verdict.NOT_OBSERVED, f"{found.detail}, so only what comes of it counts", same_shape=False)
    if _is_reordered(*pair.get(key)) and relative_error(*pair.get(IMAGE_EMBEDS)) < _SAME_VALUES:
        detail = f"{key.removeprefix('vision/')} holds the same values in another order"
        return Check(key, Verdict.DIVERGED, detail, same_shape=False)
    return found


def _alike(reference: np.ndarray, candidate: np.ndarray) -> bool:
    return reference.shape == candidate.shape


def _is_reordered(reference: np.ndarray, candidate: np.ndarray) -> bool:
    if relative_error(reference, candidate) < _SAME_VALUES:
        return False
    return relative_error(*(np.sort(rows, axis=None)[None] for rows in (reference, candidate))) < _SAME_VALUES


def compare(pair: TurnPair) -> list[Measurement]:
    if not pair.has_pictures:
        return [Check(IMAGE_EMBEDS, Verdict.NOT_APPLICABLE, "no image")]
    keys = pair.shared(Stage.VISION)
    # Tensors on the way to the final ones can fail the stage, but not pass it.
    unseen = [] if any(map(is_final, keys)) else [pair.not_observed(IMAGE_EMBEDS)]
    return [*(_measure(pair, key) for key in keys), *unseen]
