"""One side is a function of the other, value by value."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from enabler_utils.diagnosis.patterns.fit import Fit, Samples, figure, lines, rms

CONSTANT, ROUNDING, CURVE = "constant", "rounding", "curve"
HALF_TYPES = {"bf16": 8, "f16": 11}  # by significant bits
FLOAT_TYPES = {"8-bit floats (e5m2)": 3, "8-bit floats (e4m3)": 4, **HALF_TYPES}
_LEAST_VALUES = 24
_erf = np.vectorize(math.erf)
_NAMED: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "without its sign": np.abs,
    "passed through GELU": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "passed through SiLU": lambda x: x / (1 + np.exp(-x)),
    "passed through a sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def keeping_bits(values: np.ndarray, bits: int) -> np.ndarray:
    """Rounded to a float type with that many significant bits."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(fraction * 2**bits), exponent - bits)


def constant(samples: Samples) -> Fit | None:
    found, side = samples.found, samples.sides[1]
    if rms(found - found.mean()) <= samples.noise / 10:
        return Fit(CONSTANT, f"{side} holds {figure(found.mean().round(6))} throughout")
    if len(found) > 2 and rms(found - found[0]) <= samples.noise / 10 < rms(samples.given - samples.given[0]):
        values = f" ({', '.join(map(figure, found[0].round(2)))})" if found.shape[1] <= 4 else ""
        return Fit(CONSTANT, f"{side} holds one and the same vector{values} throughout")
    return None


def _float_type(samples: Samples) -> Fit | None:
    given, found = samples.given, samples.found
    for name, bits in FLOAT_TYPES.items():
        if np.array_equal(keeping_bits(found, bits), found) and not np.array_equal(keeping_bits(given, bits), given):
            # Sums in that type err by a step of their largest term, and not of their result.
            near = rms(found - given) <= 2.0 ** (2 - bits) * rms(given)
            words = f"{samples.sides[1]} is {samples.sides[0]} rounded to {name}"
            return Fit(ROUNDING, words) if near else None
    return None


def _step_of(given: np.ndarray, found: np.ndarray, slack: float) -> float | None:
    """The step of the even grid that `found` lies on, if each value moved by less than a step to get there."""
    gaps = np.diff(np.unique(found))
    if len(gaps := gaps[gaps > 1e-4 * np.ptp(found)]) < 3:
        return None
    moved = np.abs(found - given)
    for parts in range(1, 5):  # no two values need be neighbours on the grid
        step = float(gaps.sum() / np.rint(gaps / gaps.min() * parts).sum())
        counts = [(side - found.min()) / step for side in (found, given)]
        found_off, given_off = (np.abs(count - np.rint(count)).max() for count in counts)
        if found_off < 0.05 < given_off and step / 8 < rms(moved) and moved.max() < step + slack:
            return step
    return None


def _even_grid(samples: Samples) -> Fit | None:
    given, found, slack = samples.given, samples.found, 4 * samples.noise
    start = f"{samples.sides[1]} is {samples.sides[0]} rounded"
    if step := _step_of(given, found, slack):
        return Fit(ROUNDING, f"{start} to steps of {step:.3g}, which leaves {len(np.unique(found.round(4)))} values")
    if found.shape[1] >= _LEAST_VALUES and all(_step_of(*row, slack) for row in zip(given, found[:32], strict=False)):
        return Fit(ROUNDING, f"{start} to even steps, with a step of its own for each row, as quantization does")
    return None


def roundings(samples: Samples) -> Iterator[Fit | None]:
    if samples.found.size >= _LEAST_VALUES:
        for way in (samples, samples.swapped):
            yield _even_grid(way)
            yield _float_type(way)


def _best_parameter(miss: Callable[[float], float], low: float, high: float) -> float:
    for _ in range(8):
        tried = np.geomspace(low, high, 11)
        at = int(np.argmin(np.nan_to_num([miss(value) for value in tried], nan=np.inf)))
        low, high = tried[max(at - 1, 0)], tried[min(at + 1, 10)]
    return float(tried[at])


def _line(x: np.ndarray, y: np.ndarray) -> tuple[str, np.ndarray]:
    slope, offset = (value.item() for value in lines(x.ravel(), y.ravel(), axis=0))
    words = [f"times {figure(slope)}"] * (abs(slope - 1) > 1e-5)
    words += [f"{'plus' if offset > 0 else 'minus'} {figure(abs(offset))}"] * (abs(offset) > 1e-4 * rms(y))
    return ("inverted: " if slope < 0 else "") + ", ".join(words), slope * x + offset


def _cut_off(x: np.ndarray, y: np.ndarray) -> tuple[str, np.ndarray]:
    margin = np.ptp(x) / 100
    ends = [f"below {figure(y.min().round(5))}"] * bool(x.min() < y.min() - margin)
    ends += [f"above {figure(y.max().round(5))}"] * bool(x.max() > y.max() + margin)
    return f"clipped {' and '.join(ends)}".strip(), x.clip(y.min(), y.max())


def _power(x: np.ndarray, y: np.ndarray) -> tuple[str, np.ndarray]:
    def curve(power: float) -> np.ndarray:
        raised = np.sign(x) * np.abs(x) ** power
        return raised * np.vdot(raised, y) / np.vdot(raised, raised)

    power = _best_parameter(lambda power: rms(curve(power) - y), 0.1, 10)
    return f"on a power curve, with a gamma of {power:.3g}", curve(power)


def soft_cap(x: np.ndarray, y: np.ndarray) -> tuple[str, np.ndarray]:
    cap = _best_parameter(lambda cap: rms(cap * np.tanh(x / cap) - y), np.abs(y).max() / 2, 100 * np.abs(x).max())
    words = "passed through tanh" if abs(cap - 1) < 1e-3 else f"capped softly, as {cap:.4g} * tanh(x / {cap:.4g})"
    return words, cap * np.tanh(x / cap)


def _told(samples: Samples, words: str, predicted: np.ndarray) -> Fit:
    return samples.fit(CURVE, f"value by value, {samples.sides[1]} is {samples.sides[0]} {words}", predicted)


def named_curves(samples: Samples) -> Iterator[Fit]:
    if samples.given.size < _LEAST_VALUES or not samples.given.std() or not samples.found.std():
        return
    yield _told(samples, *_line(samples.given, samples.found))
    for way in (samples, samples.swapped):
        yield _told(way, *_cut_off(way.given, way.found))
        yield from (_told(way, words, function(way.given)) for words, function in _NAMED.items())
    yield _told(samples, *_power(samples.given, samples.found))
    yield from (_told(way, *soft_cap(way.given, way.found)) for way in (samples, samples.swapped))


def _looked_up(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each value as a table of the other half of the values predicts it, since any table fits its own."""
    predicted = np.empty(x.size)
    for half in (0, 1):
        keys, places = np.unique(x.ravel()[half::2], return_inverse=True)
        means = np.bincount(places, y.ravel()[half::2]) / np.bincount(places)
        predicted[1 - half :: 2] = np.interp(x.ravel()[1 - half :: 2], keys, means)
    return predicted.reshape(x.shape)


def any_curve(samples: Samples) -> Iterator[Fit]:
    x, y = samples.given, samples.found
    if len(np.unique(x)) < _LEAST_VALUES:
        return
    marks = [int(np.abs(x - mark).argmin()) for mark in np.linspace(x.min(), x.max(), 7)]
    table = ", ".join(f"{x.flat[at].round(4) + 0:.3g} to {y.flat[at].round(4) + 0:.3g}" for at in dict.fromkeys(marks))
    yield _told(samples, f"on a curve that takes {table}", _looked_up(x, y))
    if 1 < x.shape[1] <= 4 and len(x) >= 10 * _LEAST_VALUES:
        predicted = np.stack([_looked_up(*column) for column in zip(x.T, y.T, strict=True)], axis=1)
        yield _told(samples, "on a curve, which is another for each channel", predicted)


def of_integers(samples: Samples) -> Iterator[Fit]:
    x, y = samples.given, samples.found
    if len(np.unique(x)) > 2:
        yield _told(samples, *_line(x, y))
        yield _told(samples, *_cut_off(x, y))
        yield _told(samples, f"modulo {y.max() + 1:.0f}", x % (y.max() + 1))
        if (divisor := np.rint(x.max() / max(y.max(), 1))) > 1:
            yield _told(samples, f"divided by {divisor:.0f} and rounded down", x // divisor)
