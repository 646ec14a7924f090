"""One side is a linear mix of the other's channels, features or rows."""

from collections.abc import Iterator

import numpy as np

from enabler_utils.diagnosis.patterns.fit import Fit, Samples, figure, lines, rms

MIX, SCALING = "mix", "scaling"
CHANNELS = ("red", "green", "blue")
_LEAST = 6  # rows or features, so that a line through them says something
_WIDEST_MIX = 1024
_REACH = 2


def _range(values: np.ndarray) -> str:
    low, high = (figure(np.round(value, 6)) for value in (np.min(values), np.max(values)))
    return low if low == high else f"{low} to {high}"


def _with_ones(x: np.ndarray) -> np.ndarray:
    return np.column_stack([x, np.ones(len(x))])


def of_channels(samples: Samples) -> Iterator[Fit]:
    """For [pixels, 3], in levels."""
    x, y = _with_ones(samples.given), samples.found
    if len(np.unique(x[:2000].round(), axis=0)) < 4 * _LEAST:
        return
    matrix = np.linalg.lstsq(x, y, rcond=1e-5)[0]

    def formula(column: np.ndarray) -> str:
        terms = [f"{weight:+.2f} {name}" for weight, name in zip(column, CHANNELS, strict=False) if abs(weight) >= 0.01]
        terms += [f"{column[3]:+.0f}"] * bool(abs(column[3]) >= 1 or not terms)
        return " ".join(terms).replace(" +", " + ").replace(" -", " - ").removeprefix("+")

    if rms(y - y.mean(axis=1, keepdims=True)) <= samples.noise:
        what = f"it is grey, with each channel = {formula(matrix[:, 0])}"
    else:
        what = "; ".join(f"{name} = {formula(column)}" for name, column in zip(CHANNELS, matrix.T, strict=True))
    yield samples.fit(MIX, f"the candidate is a linear mix of the reference's channels: {what}", x @ matrix)


def scalings(samples: Samples) -> Iterator[Fit]:
    x, y = samples.given, samples.found
    if x.shape[1] < _LEAST:
        return
    factors = np.nan_to_num((x * y).sum(axis=1, keepdims=True) / np.square(x).sum(axis=1, keepdims=True))
    words = f"each row keeps its direction, and is scaled by a factor of its own, {_range(factors)}"
    for side, rows in zip(samples.sides, (x, y), strict=True):
        if len(rows) > 1 and np.ptp(lengths := np.linalg.norm(rows, axis=1)) < 1e-3 * lengths.mean():
            words += f"; {side} normalises each to a length of {figure(lengths.mean())}"
    yield samples.fit(SCALING, words, factors * x)
    slopes, offsets = lines(x, y, axis=1)
    words = f"each row has a factor ({_range(slopes)}) and an offset ({_range(offsets)}) of its own"
    centred = [side for side, rows in zip(samples.sides, (x, y), strict=True) if rms(rows.mean(axis=1)) < samples.noise]
    yield samples.fit(SCALING, words + "".join(f"; {side} centres each on 0" for side in centred), slopes * x + offsets)
    if len(np.unique(x, axis=0)) < _LEAST:
        return
    slopes, offsets = lines(x, y, axis=0)
    words = f"each feature has a factor of its own, {_range(slopes)}"
    words += f", and an offset, {_range(offsets)}" if rms(offsets) > 10 * samples.noise else ""
    yield samples.fit(SCALING, words, slopes * x + offsets)
    for way in (samples, samples.swapped):
        for name, rows in (("an RMS", way.given), ("a layer", way.given - way.given.mean(axis=1, keepdims=True))):
            normed = rows / np.sqrt(np.square(rows).mean(axis=1, keepdims=True))
            slopes, offsets = lines(normed, way.found, axis=0)
            yield way.fit(SCALING, f"{way.sides[1]} is {way.sides[0]} after {name} norm", slopes * normed + offsets)


def of_neighbours(samples: Samples) -> Iterator[Fit]:
    """The rows must be consecutive."""
    if len(samples.given) < 4 * _REACH:
        return
    inner, shifts = samples.within(slice(_REACH, -_REACH)), range(-_REACH, _REACH + 1)
    around = np.stack([np.roll(samples.given, -shift, axis=0)[_REACH:-_REACH].ravel() for shift in shifts], axis=1)
    weights = np.linalg.lstsq(around, inner.found.ravel())[0]
    terms = [f"{w:.2g} of row n{shift:+d}" for w, shift in zip(weights, shifts, strict=True) if abs(w) > 0.01]
    words = f"each row n is a mix of the reference's neighbouring rows: {', '.join(terms).replace('+0', '')}"
    yield inner.fit(MIX, words, (around @ weights).reshape(inner.found.shape))


def of_features(samples: Samples) -> Iterator[Fit]:
    """Each of these has so many parameters that only an exact fit counts."""
    distinct = samples.within(np.sort(np.unique(samples.given, axis=0, return_index=True)[1]))
    x, y = distinct.given, distinct.found
    if min(x.shape) < _LEAST:
        return
    direction = np.linalg.svd((y - x)[:64], full_matrices=False)[2][0]
    words = "the error of every row lies along one and the same direction, in an amount that varies"
    if (fit := distinct.fit(MIX, words, x + np.outer((y - x) @ direction, direction))).in_noise:
        yield fit
    products = [rows[:256] @ rows[:256].T for rows in (x, y)]
    if rms(products[1] - products[0]) / rms(products[0]) < min(samples.noise, samples.error / 100) / rms(x):
        yield Fit(MIX, "the features are a rotation of the reference's: a linear mix that keeps all lengths and angles")
    known = np.arange(len(x)) % 8 > 0
    if x.shape[1] < min(known.sum(), _WIDEST_MIX):
        matrix = np.linalg.lstsq(_with_ones(x[known]), y[known])[0]
        words = "the candidate is a linear mix of the reference's features, with one matrix for all rows"
        fit = distinct.within(~known).fit(MIX, words, _with_ones(x[~known]) @ matrix)
        if fit.left < 0.01:  # a matrix that is barely determined amplifies the noise
            yield Fit(MIX, words)
