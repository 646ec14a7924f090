"""Means with 95% confidence intervals. The tokens of one answer move together, so the sample is the unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

_QUANTILE = 0.975


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def _mean_and_error(groups: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The mean of all values, and its standard error by how the groups vary. One group gives no error."""
    sums, counts = np.array([sum(group) for group in groups], float), np.array([len(group) for group in groups])
    mean, number = float(sums.sum() / counts.sum()), len(groups)
    if number < 2:
        return mean, math.inf
    return mean, float(np.sqrt(np.square(sums - mean * counts).sum() * number / (number - 1)) / counts.sum())


def _student(groups: Sequence[object]) -> float:
    return float(stdtrit(max(len(groups) - 1, 1), _QUANTILE))


def positive_mean(groups: Sequence[Sequence[float]]) -> Estimate:
    """On a log scale, since a few samples carry most of a KL divergence."""
    mean, error = _mean_and_error(groups)
    if math.isinf(error):
        return Estimate(mean, 0, math.inf)
    factor = math.exp(_student(groups) * error / mean) if mean else 1
    return Estimate(mean, mean / factor, mean * factor)


def share(groups: Sequence[Sequence[bool]]) -> Estimate:
    """Wilson's interval, for as many independent tokens as the groups are worth (Korn and Graubard)."""
    (mean, error), z = _mean_and_error(groups), float(ndtri(_QUANTILE))
    if math.isinf(error):
        return Estimate(mean, 0, 1)
    count = float(sum(map(len, groups)))
    if error:
        count = min(count, mean * (1 - mean) / error**2 * (z / _student(groups)) ** 2)
    centre, reach = mean + z**2 / (2 * count), z * math.sqrt(mean * (1 - mean) / count + (z / (2 * count)) ** 2)
    low, high = ((centre + sign * reach) / (1 + z**2 / count) for sign in (-1, 1))
    return Estimate(mean, max(min(low, mean), 0), min(max(high, mean), 1))


def score(values: Sequence[float]) -> Estimate:
    """Of cosines, one for each sample."""
    mean, error = _mean_and_error([[value] for value in values])
    reach = _student(values) * error
    return Estimate(mean, max(mean - reach, -1), min(mean + reach, 1))


def paired_difference(before: Sequence[float], after: Sequence[float]) -> Estimate:
    """Of scores from 0 to 1. One win and one loss are added (Bonett and Price), so that few samples prove little."""
    differences = np.subtract(after, before)
    padded, mean = np.append(differences, (-1, 1)), float(differences.mean())
    centre, reach = float(padded.mean()), float(ndtri(_QUANTILE) * padded.std() / math.sqrt(len(padded)))
    return Estimate(mean, max(min(centre - reach, mean), -1), min(max(centre + reach, mean), 1))
