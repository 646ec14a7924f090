"""Errors against their tolerance, on a log scale that has room for exactly 0 and for NaN."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from enabler_utils.report.palette import BLUE, BROWN, GREEN, INK, SKY, VERMILION
from enabler_utils.report.plots.canvas import Plot, lighter
from enabler_utils.report.plots.selection import Subject
from enabler_utils.report.wording import number
from enabler_utils.verdict.checks import Verdict

MAX_POINTS, _MAX_COLUMNS = 600, 200  # so that each column is at least a pixel wide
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
    for colour, chosen, name in (
        (GREEN, worst <= subject.tolerance, "within it"),
        (_over_colour(subject), worst > subject.tolerance, "past it"),
    ):
        if chosen.any():
            named = f"{name}, at most {number(worst[chosen].max())}"
            axes.scatter(places[chosen], decades(worst[chosen]), size, colour, linewidths=0, label=named)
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
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0.1, columnspacing=1.2)


def error_colours(subject: Subject) -> tuple[Colormap, Normalize]:
    """For `decades`: pale green up to the tolerance, then a step to another hue that darkens as the error grows."""
    limit = float(np.clip(math.log10(subject.tolerance), _SMALLEST + 1, _LARGEST - 1))
    over, scale = _over_colour(subject), Normalize(_ZERO, _BROKEN)
    stops = {
        _ZERO: lighter(GREEN, 0.13),
        limit: lighter(GREEN, 0.6),
        limit + 0.001: lighter(over, 0.35),
        (limit + _LARGEST) / 2: lighter(over, 1),
        _LARGEST: lighter(BLUE if over == SKY else BROWN, 1),
        _BROKEN: lighter(INK, 1),
    }
    placed = [(float(scale(power)), colour) for power, colour in stops.items()]
    return LinearSegmentedColormap.from_list("error", placed, 1024), scale


def draw_heat(
    figure: Plot, subject: Subject, errors: np.ndarray, split: int, units: tuple[str, str], first: int = 0
) -> Axes:
    """Rows of errors by position: the prompt from `first` on, and the decode steps from column `split` on."""
    panels = [
        one for one in zip(np.split(decades(errors), [split], axis=1), (first, 1), units, strict=True) if one[0].size
    ]
    row = list(figure.subplots(1, len(panels), sharey=True, width_ratios=[3, 1][: len(panels)], squeeze=False)[0])
    for axes, (heat, start, unit) in zip(row, panels, strict=True):
        span, (starts, binned) = (start - 0.5, start + heat.shape[1] - 0.5), worst_per_bin(heat, _MAX_COLUMNS)
        covered = len(starts) * (starts[1] if len(starts) > 1 else 1)  # the last bin may be short
        extent = (span[0], span[0] + covered, len(heat) - 0.5, -0.5)
        axes.imshow(binned, *error_colours(subject), aspect="auto", interpolation="nearest", extent=extent)
        axes.hlines(np.arange(len(heat)) + 0.5, *span, color="white", linewidth=1.5)
        axes.set(xlim=span, xlabel=unit)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    add_colour_bar(figure, row, subject)
    return row[0]


def add_colour_bar(figure: Plot, axes: list[Axes], subject: Subject) -> None:
    colours, scale = error_colours(subject)
    bar = figure.colorbar(ScalarMappable(scale, colours), ax=axes, pad=0.015, panchor=False, aspect=16)
    limit = math.log10(subject.tolerance)
    ticks = [power for power in (-7, -4, -2, 0) if abs(power - limit) > 0.9]
    names = ["0", *map(_tick, ticks), f"{number(subject.tolerance)} tolerance", "NaN, unequal"]
    bar.set_ticks([_ZERO, *ticks, limit, _BROKEN], labels=names, size=8)
    bar.minorticks_off()
    bar.ax.axhline(limit, color=INK, linewidth=1.2)
