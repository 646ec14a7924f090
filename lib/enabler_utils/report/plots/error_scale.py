"""Errors against their tolerance, on a log scale that has room for exactly 0 and for NaN."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.ticker import MaxNLocator

from enabler_utils.comparison.results import Verdict
from enabler_utils.report.palette import BLUE, GREEN, INK, SKY, VERMILION
from enabler_utils.report.plots.canvas import Plot, lighter
from enabler_utils.report.plots.selection import Subject
from enabler_utils.report.wording import number

MAX_POINTS = 600
_ZERO, _SMALLEST, _LARGEST, _BROKEN = -9.0, -8.0, 1.0, 2.0  # as powers of ten


def decades(errors: np.ndarray) -> np.ndarray:
    logs = np.clip(np.log10(errors.astype(np.float64)), _SMALLEST, _LARGEST)
    return np.where(errors == 0, _ZERO, np.where(np.isinf(errors), _BROKEN, logs))


def worst_per_bin(values: np.ndarray, bins: int = MAX_POINTS) -> tuple[np.ndarray, np.ndarray]:
    """The first index and the maximum of each bin of the last axis, so that one wrong token stays visible."""
    starts = np.arange(0, values.shape[-1], max(math.ceil(values.shape[-1] / bins), 1))
    return starts, np.fmax.reduceat(values, starts, axis=-1) if len(starts) else values


def _tick(power: float) -> str:
    return {_ZERO: "0", _BROKEN: "NaN", _LARGEST: "≥10", 0: "1"}.get(power, f"1e{power:.0f}")


def _over_colour(subject: Subject) -> str:
    """An error past the tolerance is no alarm when it has a known harmless cause."""
    return SKY if subject.verdict is Verdict.CLOSE else VERMILION


def draw_errors(axes: Axes, subject: Subject, errors: np.ndarray, unit: str, alone: np.ndarray | None = None) -> None:
    """`alone` are the errors with the reference's tensors fed at earlier stages."""
    places, worst = worst_per_bin(errors)
    limit, size = math.log10(subject.tolerance), 26 if len(places) < 80 else 7
    axes.axhspan(_ZERO - 0.6, limit, color=lighter(GREEN, 0.07), linewidth=0)
    axes.axhline(limit, color=INK, linestyle="--", linewidth=1, label=f"tolerance {number(subject.tolerance)}")
    colours = [GREEN if error <= subject.tolerance else _over_colour(subject) for error in worst]
    axes.scatter(places, decades(worst), size, colours, linewidths=0, label=f"error, at most {number(worst.max())}")
    if alone is not None and len(alone):
        places, worst = worst_per_bin(alone)
        named = f"with the reference's tensors fed earlier, at most {number(worst.max())}"
        axes.scatter(places, decades(worst), size, BLUE, marker="+", linewidths=0.8, label=named)
    top = max(limit + 2, min(math.ceil(decades(errors).max()), _BROKEN))
    ticks = [_ZERO, *range(-7, int(top) + 1, 1 if top < -3 else 2), *([_BROKEN] if top == _BROKEN else [])]
    axes.set_yticks(ticks, map(_tick, ticks))
    axes.set(ylim=(_ZERO - 0.6, top + 0.6), xlabel=unit, ylabel="relative error")
    axes.set_xlim(-0.5 - len(errors) / 100, len(errors) * 1.01 - 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.1, columnspacing=1.2)


def error_colours(subject: Subject) -> ScalarMappable:
    """For `decades`: green up to the tolerance and another hue past it, each darker as the error grows."""
    limit = float(np.clip(math.log10(subject.tolerance), _SMALLEST + 1, _LARGEST - 1))
    within, past = np.linspace(_SMALLEST, limit, 5), np.linspace(limit, _LARGEST + 0.01, 6)
    colours = [
        *(lighter(GREEN, strength) for strength in (0.1, 0.22, 0.34, 0.46, 0.58)),
        *(lighter(_over_colour(subject), strength) for strength in (0.45, 0.6, 0.74, 0.87, 1)),
        lighter(INK, 1),
    ]
    bounds = [_ZERO, *within, *past[1:], _BROKEN + 0.01]
    return ScalarMappable(BoundaryNorm(bounds, len(colours)), ListedColormap(colours))


def add_colour_bar(figure: Plot, axes: list[Axes], subject: Subject) -> None:
    bar = figure.colorbar(error_colours(subject), ax=axes, pad=0.015, aspect=16, spacing="proportional")
    limit = math.log10(subject.tolerance)
    ticks = [power for power in (-7, -4, -2, 0) if abs(power - limit) > 0.9]
    names = ["0", *map(_tick, ticks), f"{number(subject.tolerance)} tolerance", "NaN, unequal"]
    bar.set_ticks([_ZERO + 0.5, *ticks, limit, _BROKEN - 0.5], labels=names, size=8)
    bar.minorticks_off()
    bar.ax.axhline(limit, color=INK, linewidth=1.2)
