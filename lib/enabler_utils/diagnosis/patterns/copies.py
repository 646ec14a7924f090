"""Some rows are copies of other rows that are known."""

from collections.abc import Iterator, Mapping

import numpy as np

from enabler_utils.diagnosis.patterns.fit import Fit, Samples, rms, spans

COPIES = "copies"
_COLUMNS = 512


def _distances(rows: np.ndarray, pool: np.ndarray) -> Iterator[np.ndarray]:
    """For each row, how far the rows of `pool` are from it: squared, but for a constant, and in some columns only."""
    columns = np.random.RandomState(0).permutation(pool[0].size)[:_COLUMNS]
    few, known = (np.nan_to_num(side.reshape(len(side), -1)[:, columns]).astype(np.float64) for side in (rows, pool))
    sizes = np.square(known).sum(axis=1)
    for chunk in np.array_split(few, len(few) // 256 + 1):
        yield from sizes - 2 * chunk @ known.T


def sources_of(rows: np.ndarray, pool: np.ndarray, noise: float | np.ndarray) -> np.ndarray:
    """For each row, the first row of `pool` that equals it but for noise, or -1."""
    nearest = np.array([distances.argmin() for distances in _distances(rows, pool)])
    return np.where(_apart(np.nan_to_num(rows), np.nan_to_num(pool[nearest])) <= noise, nearest, -1)


def reordered(reference: np.ndarray, candidate: np.ndarray) -> tuple[np.ndarray, str]:
    """The candidate's rows in the order that is nearest to the reference, each taken once, and that order in words."""
    taken, order = np.zeros(len(candidate)), []
    for distances in _distances(reference, candidate):
        order.append(int(np.argmin(distances + taken)))
        taken[order[-1]] = np.inf
    first = int(np.argmax(order != np.arange(len(order))))
    places = f"the reference's {first}, {first + 1}, ... are the candidate's {', '.join(map(str, order[first:][:8]))}"
    return candidate[order], f"are in another order: {places}"


def _apart(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(first - second).reshape(len(first), -1).mean(axis=1))


def _orders(places: np.ndarray, sources: np.ndarray, count: int, noun: str) -> dict[str, np.ndarray]:
    """The simple ways to put `count` rows in these places. Equal rows make any one source ambiguous."""
    shifts = (places - sources + count // 2) % count - count // 2
    values, votes = np.unique(shifts, return_counts=True)
    shift = int(values[votes.argmax()])
    orders = {f"all copies of its {noun} {sources[0]}": np.full(len(places), sources[0])} if len(places) > 1 else {}
    if len(places) > 2:
        orders[f"its {noun}s, moved by {shift:+d}"] = (places - shift) % count
        orders[f"its {noun}s in reverse order"] = (count - 1 - places) % count
        for tall in (tall for tall in range(2, min(count // 2, 256) + 1) if count % tall == 0):
            by_column = np.arange(count).reshape(tall, -1).T.ravel()
            orders[f"its {noun}s as a grid of {tall} by {count // tall}, transposed"] = by_column[places % count]
    return orders


def copies(
    reference: np.ndarray,
    candidate: np.ndarray,
    noise: float,
    noun: str = "row",
    others: Mapping[str, np.ndarray] | None = None,
) -> Fit | None:
    """Holds if each wrong row is a row of the reference, or of one of the `others`, which are named by their keys."""
    errors = _apart(reference, candidate)
    if not len(places := np.flatnonzero(errors > noise)):
        return None
    wrong, allowed = candidate[places], np.minimum(noise, errors[places] / 4)
    for name, pool in {"": reference, **(others or {})}.items():
        if pool.shape[1:] != wrong.shape[1:] or not len(pool) or sources_of(wrong[:4], pool, allowed[:4]).min() < 0:
            continue
        if (sources := sources_of(wrong, pool, allowed)).min() < 0:
            continue
        if name:
            return Fit(COPIES, f"the wrong {noun}s are copies of {noun}s {spans(np.unique(sources))} of {name}")
        start = f"the wrong {noun}s are the reference's own, in other places"
        for words, order in _orders(places, sources, len(pool), noun).items():
            if (_apart(wrong[:4], pool[order[:4]]) <= noise).all() and (_apart(wrong, pool[order]) <= noise).all():
                return Fit(COPIES, f"{start}: {words}")
        kind = "a permutation" if np.array_equal(np.sort(sources), places) else "copies"
        pairs = ", ".join(f"{place} holds {source}" for place, source in zip(places[:6], sources, strict=False))
        return Fit(COPIES, f"{start}, as {kind}: {noun} {pairs}{', and so on' * (len(places) > 6)}")
    return None


def reshuffled(samples: Samples) -> Fit | None:
    """Sorting brings any two similar tensors close, so the bound is far below the noise."""
    apart = rms(np.sort(samples.found, axis=None) - np.sort(samples.given, axis=None))
    if apart > min(samples.noise / 10, samples.error / 1000):
        return None
    return Fit(COPIES, "the candidate holds the reference's very values in another order, as after a wrong reshape")


def in_another_number(reference: np.ndarray, candidate: np.ndarray, noise: float, noun: str = "row") -> Fit | None:
    """What tensors with unequal numbers of rows have in common."""
    if reference.shape[1:] != candidate.shape[1:] or not len(reference) or not len(candidate):
        return None
    new, lost = (sources_of(*sides, noise) < 0 for sides in ((candidate, reference), (reference, candidate)))
    if new.all():
        return None
    words = [f"{(~new).sum()} of the candidate's {len(new)} {noun}s are copies of the reference's"]
    words += [f"it lacks the reference's {spans(np.flatnonzero(lost))}"] if lost.any() else []
    words += [f"its own {spans(np.flatnonzero(new))} are not among them"] if new.any() else []
    return Fit(COPIES, "; ".join(words))
