"""Plots of an evaluation."""

import re

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogLocator, MaxNLocator

from enabler_utils.quality.evaluation import Evaluation
from enabler_utils.quality.loss import Loss
from enabler_utils.quality.samples import kl_divergence_of
from enabler_utils.report.palette import CANDIDATE, GREY, INK, REFERENCE, VERMILION
from enabler_utils.report.parts import NothingToShow
from enabler_utils.report.plots.canvas import Plot, label, plot

_FLOOR = 1e-9  # nats; a log scale has no zero


@plot
def samples(evaluation: Evaluation) -> Plot:
    """The KL divergence of each sample, and of each position in the answers."""
    measured = sorted(
        (one for one in evaluation.samples if one.kl_divergences), key=lambda one: -(one.kl_divergence or 0)
    )
    if not (mean := kl_divergence_of(evaluation.samples)):
        raise NothingToShow("No KL divergence was measured.")
    figure = Plot("KL divergence from the reference", "In nats for each token, along the reference's answers.", 2.9)
    left, right = figure.subplots(1, 2, sharey=True)
    values = np.maximum([one.kl_divergence or 0 for one in measured], _FLOOR)
    kinds = np.array([2 if one.flags else int(one.is_changed) for one in measured])
    styles = (("same answer", REFERENCE, "o"), ("answer changed", CANDIDATE, "s"), ("flagged", VERMILION, "X"))
    for kind, (name, colour, marker) in enumerate(styles):
        if len(places := np.flatnonzero(kinds == kind)):
            left.scatter(places + 1, values[places], 22, colour, marker=marker, label=name, zorder=3)
    if np.isfinite(mean.high):
        left.axhspan(
            max(mean.low, _FLOOR), max(mean.high, _FLOOR), color=GREY, alpha=0.22, label="95% interval of the mean"
        )
    steps = range(max(len(one.answer.kl_divergences) for one in measured))
    by_step = [[v for one in measured for v in one.answer.kl_divergences[step : step + 1] if v == v] for step in steps]
    means = [max(np.mean(found), _FLOOR) if found else np.nan for found in by_step]
    right.plot(np.array(steps) + 1, means, ".-", color=INK, linewidth=1)
    for axes, name in ((left, "samples, the worst first"), (right, "token of the answer (mean of the samples)")):
        axes.axhline(
            evaluation.thresholds.max_kl_divergence, color=VERMILION, linestyle="--", linewidth=1, label="limit"
        )
        axes.set(xlabel=name, yscale="log")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    low, high = left.get_ylim()
    left.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    left.yaxis.set_major_formatter("{x:g}")
    left.yaxis.set_minor_formatter("")
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


@plot
def layers(loss: Loss) -> Plot:
    """What rounding each matrix alone is estimated to cost."""
    cells = {
        (found[2], int(found[1])): layer.kl_divergence
        for layer in loss.layers
        if (found := re.search(r"\.(\d+)\.(.+)", layer.matrix.module))
    }
    if not any(cells.values()):
        raise NothingToShow("No layers were ranked.")
    kinds = sorted({kind for kind, _ in cells})
    values = np.array([[cells.get((kind, n), np.nan) for n in range(max(n for _, n in cells) + 1)] for kind in kinds])
    bits, peak = loss.narrow_layers[0].matrix.rounding.bits, np.nanmax(values)
    subtitle = f"The estimated KL divergence if that matrix alone is rounded to int{bits}."
    figure = Plot("The loss of each layer", subtitle, 0.9 + 0.24 * min(len(kinds), 30))
    axes = figure.subplots()
    low = max(np.nanmin(values), peak / 1e3)
    drawn = axes.imshow(np.maximum(values, low), "YlOrBr", LogNorm(min(low, peak / 10), peak), aspect="auto")
    axes.set_yticks(range(len(kinds)), [label(kind, 30) for kind in kinds])
    axes.set_xlabel("layer")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(drawn, label="nats", format="%g").minorticks_off()
    return figure
