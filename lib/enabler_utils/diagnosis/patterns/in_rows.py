"""Where and how two tensors of embeddings, logits or integers differ."""

from collections.abc import Iterator, Mapping

import numpy as np

from enabler_utils.core.words import near_one
from enabler_utils.diagnosis.patterns import curves, mixes
from enabler_utils.diagnosis.patterns.copies import copies, reshuffled
from enabler_utils.diagnosis.patterns.fit import Fit, Samples, best_of, rms, spans

NOT_FINITE, DIFFUSE = "not_finite", "diffuse"
_FOR_CURVES, _FOR_MIXES = 10_000, 1_500_000  # values


def noise_of(reference: np.ndarray, limit: float) -> float:
    return limit * rms(reference) if reference.dtype.kind == "f" else 1e-6


def wrong_columns(reference: np.ndarray, candidate: np.ndarray, noise: float) -> np.ndarray:
    """Those with more than noise, unless the others' errors are merely smaller."""
    errors = np.nan_to_num(np.abs(candidate - reference), nan=np.inf, posinf=np.inf).max(axis=0)
    wrong = errors > 3 * noise
    confined = 0 < wrong.mean() <= 0.75 and errors[wrong].min() > 10 * errors[~wrong].max()
    return wrong if confined else np.ones_like(wrong)


def how_rows_differ(whole: Samples, rows: np.ndarray, columns: np.ndarray, others: Mapping[str, np.ndarray]) -> Fit:
    """`rows` and `columns` mark where the error lies. `others` are tensors that rows may have been taken from."""
    wrong = whole.within(rows, columns)
    if broken := int((~np.isfinite(wrong.found)).sum()):
        return Fit(NOT_FINITE, f"{broken} of the {wrong.found.size} values there are Inf or NaN")
    if whole.given.dtype.kind != "f":
        offsets = Fit.impression(DIFFUSE, f"the values are off by {spans(np.unique(wrong.found - wrong.given))}")
        return next((fit for fit in _of_integers(whole, wrong) if fit and fit.in_noise), offsets)
    return best_of(_of_floats(whole, rows, wrong, others)) or _without_a_rule(wrong.at_most(_FOR_MIXES))


def _of_integers(whole: Samples, wrong: Samples) -> Iterator[Fit | None]:
    yield from curves.of_integers(whole.at_most(_FOR_CURVES))
    yield curves.constant(wrong)
    yield from curves.of_integers(wrong.at_most(_FOR_CURVES))
    if whole.given.shape[1] > 1:
        yield copies(whole.given.T, whole.found.T, whole.noise, "column")


def _of_floats(
    whole: Samples, rows: np.ndarray, wrong: Samples, others: Mapping[str, np.ndarray]
) -> Iterator[Fit | None]:
    few, many = wrong.at_most(_FOR_CURVES), whole.within(rows).at_most(_FOR_MIXES)
    yield copies(whole.given, whole.found, whole.noise, others=others)
    yield curves.constant(wrong)
    yield from curves.roundings(few)
    yield from curves.named_curves(few)
    yield copies(many.given.T, many.found.T, whole.noise, "feature")
    yield reshuffled(wrong)
    yield from mixes.scalings(many)
    yield from curves.any_curve(few)
    first, last = np.flatnonzero(rows)[[0, -1]]
    yield from mixes.of_neighbours(whole.within(slice(first, min(last + 1, first + 256))))
    yield from mixes.of_features(many)


def _without_a_rule(wrong: Samples) -> Fit:
    x, y = wrong.given, wrong.found
    theirs, ours = np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1)
    cosines, ratios = np.nan_to_num((x * y).sum(axis=1) / (theirs * ours)), np.nan_to_num(ours / theirs, nan=1)
    errors = np.linalg.norm(y - x, axis=1) / np.maximum(theirs, wrong.noise)
    words = (
        f"no simple rule gives the candidate's rows: their length is {near_one(ratios.min(), ratios.max())} times "
        f"the reference's, and their cosine with it is {near_one(cosines.min(), cosines.max())}"
    )
    if np.median(cosines) < 0.3:
        words += ", so the two are unrelated"
    elif len(errors) >= 8 and abs(trend := np.corrcoef(np.arange(len(errors)), errors)[0, 1]) > 0.7:
        words += f", and the error {'grows' if trend > 0 else 'fades'} from row to row"
    return Fit.impression(DIFFUSE, words)
