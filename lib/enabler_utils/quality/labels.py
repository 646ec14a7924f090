"""Both sides' scores against the user's own answers."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rapidfuzz.distance import Levenshtein

from enabler_utils.quality.statistics import Estimate, paired_difference

_ANLS_THRESHOLD = 0.5  # an answer that is no more alike than this is another answer, not a misspelt one


@dataclass(frozen=True)
class LabelScore:
    name: str  # exact_match, anls or valid_json
    samples: int
    reference: float  # the mean, from 0 to 1
    candidate: float
    difference: Estimate  # candidate minus reference. The interval has a width even if no sample differs


def label_scores(answers: Sequence[tuple[str, str, tuple[str, ...]]]) -> list[LabelScore]:
    """From each sample's reference text, candidate text and labels. A score that has no sample is left out."""
    labelled = sorted(answer for answer in answers if answer[2])  # so that their order cannot change a digit
    with_json = [answer for answer in labelled if all(_as_json(label) is not None for label in answer[2])]
    measures = (("exact_match", _exact, labelled), ("anls", _anls, labelled), ("valid_json", _valid_json, with_json))
    return [_score(name, measure, samples) for name, measure, samples in measures if samples]


def _score(
    name: str, measure: Callable[[str, str], float], samples: Sequence[tuple[str, str, tuple[str, ...]]]
) -> LabelScore:
    reference = [max(measure(text, label) for label in labels) for text, _, labels in samples]
    candidate = [max(measure(text, label) for label in labels) for _, text, labels in samples]
    return LabelScore(name, len(samples), fmean(reference), fmean(candidate), paired_difference(reference, candidate))


def _exact(text: str, label: str) -> float:
    """Case, spacing and a final full stop do not count, nor do the layout and the order of keys in JSON."""
    if (wanted := _as_json(label)) is not None:
        return float(_as_json(text) == wanted)
    return float(_plain(text).removesuffix(".") == _plain(label).removesuffix("."))


def _anls(text: str, label: str) -> float:
    """Normalised Levenshtein similarity, as DocVQA scores it."""
    similarity = Levenshtein.normalized_similarity(_plain(text), _plain(label))
    return similarity if similarity > _ANLS_THRESHOLD else 0.0


def _valid_json(text: str, _label: str) -> float:
    return float(_as_json(text) is not None)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _as_json(text: str) -> Any:
    """An object or a list, or else None: a label such as 12 does not ask for JSON."""
    try:
        json.dumps(value := json.loads(text), allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None
