"""The templated prompt's ids, without what the size of an image decides."""

import numpy as np

from enabler_utils.comparison.checks import Check, Verdict
from enabler_utils.comparison.pair import TurnPair
from enabler_utils.comparison.stages import processor
from enabler_utils.traces.assembly import PROMPT_IDS


def collapse_runs(ids: np.ndarray, placeholder: int | None) -> np.ndarray:
    repeated = np.concatenate([[False], (ids[1:] == placeholder) & (ids[:-1] == placeholder)])
    return ids[~repeated[: len(ids)]]


def _without_image_span(ids: np.ndarray, pair: TurnPair) -> np.ndarray:
    """All from the first placeholder to the last as one, with the tile markers on either side."""
    placeholder, markers = pair.files.image_token_id, set(pair.files.added_tokens.values())
    if not len(places := np.flatnonzero(ids == placeholder)):
        return ids
    start, end = places[0], places[-1] + 1
    start -= start > 0 and ids[start - 1] in markers
    return np.concatenate([ids[:start], ids[places[:1]], ids[end:]])


def comparable_ids(pair: TurnPair) -> tuple[np.ndarray, np.ndarray]:
    """Both prompts with each run of placeholders collapsed."""
    placeholder = pair.files.image_token_id
    reference, candidate = (collapse_runs(ids, placeholder) for ids in pair.get(PROMPT_IDS))
    if np.array_equal(reference, candidate):
        return reference, candidate
    if placeholder not in candidate and len(candidate) < pair.candidate.prefill_rows:
        return reference[reference != placeholder], candidate  # it embeds only the text between the images
    if any(isinstance(found, Check) and found.verdict is Verdict.DIVERGED for found in processor.compare(pair)):
        # Another tile grid brings other row and column markers, which is no fault of the template.
        spanless = _without_image_span(reference, pair), _without_image_span(candidate, pair)
        if np.array_equal(*spanless):
            return spanless
    return reference, candidate


def first_difference(reference: np.ndarray | list[int], candidate: np.ndarray | list[int]) -> int:
    """The length of the common prefix."""
    pairs = enumerate(zip(reference, candidate, strict=False))
    return next((index for index, (theirs, ours) in pairs if theirs != ours), min(len(reference), len(candidate)))


def compare(pair: TurnPair) -> list[Check]:
    if not pair.has(PROMPT_IDS):
        return [pair.not_observed(PROMPT_IDS)]
    reference, candidate = comparable_ids(pair)
    if np.array_equal(reference, candidate):
        return [Check(PROMPT_IDS, Verdict.MATCH, f"{len(reference)} ids are equal")]
    at = first_difference(reference, candidate)
    theirs, ours = (pair.vocabulary.pieces(ids[at : at + 5]) for ids in (reference, candidate))
    detail = f"{len(candidate)} ids against {len(reference)}, from position {at}: {ours} against {theirs}"
    return [
        Check(PROMPT_IDS, Verdict.DIVERGED, detail, same_shape=len({len(ids) for ids in pair.get(PROMPT_IDS)}) == 1)
    ]
