"""A heat map of each layer's own error, by position."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from enabler_utils.core.ir.modules import enclosing, is_within
from enabler_utils.diagnosis.layers.messages import LEAST_FAULT
from enabler_utils.report.palette import INK
from enabler_utils.report.parts import NothingToShow
from enabler_utils.report.plots.canvas import Plot, label, plot
from enabler_utils.report.plots.error_scale import draw_heat
from enabler_utils.report.plots.selection import choose, narrowed
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import Descent
from enabler_utils.verdict.results import Comparison


def searches(comparison: Comparison, stage: str | None = None) -> Iterator[tuple[Stage, str, Descent]]:
    """Each search of the layers, with its stage and probe, from the earliest stage on."""
    for searched in (one for one in Stage if stage in (None, one)):
        for compared in comparison.probes:
            if (found := compared[searched].diagnosis) and found.descent and found.descent.errors:
                yield searched, compared.probe.name, found.descent


@plot
def layers(comparison: Comparison, stage: str | None = None, probe: str | None = None) -> Plot:
    """Every module was fed the reference's input, so a row shows its own error and none that it inherits."""
    if not (first := next(searches(narrowed(comparison, probe), stage), None)):
        raise NothingToShow("No layers were searched: that happens when a sub-model diverges on equal inputs.")
    searched, probe, descent = first
    subject = replace(choose(comparison, [searched], probe, None, lambda _: True), limit=LEAST_FAULT)
    names, rows = zip(*descent.errors, strict=True)
    positions = int(np.median([len(errors) for errors in rows]))
    figure = Plot(f"Own error of each layer: {subject.name}", descent.account, max(1.1 + 0.2 * len(rows), 2.2))
    is_language = descent.prompt_rows is not None
    heat = np.stack([_spread(errors, positions, is_language) for errors in rows])
    units = ("prompt position" if is_language else "row", "decode step")
    axes = draw_heat(figure, subject, heat, descent.prompt_rows or positions, units)
    shared = enclosing(name for name in names if "." in name)
    short = [name.removeprefix(f"{shared}.") if shared else name or "the whole part" for name in names]
    ticks = axes.set_yticks(range(len(rows)), [label(name[-52:], 54) for name in short], size=8)
    for tick, name in zip(ticks, names, strict=False):
        is_blamed = name == descent.layer
        is_around = bool(descent.layer) and is_within(descent.layer or "", name)
        tick.label1.set(weight="bold" if is_blamed else "normal", color=INK if is_around else "#57606a")
    return figure


def _spread(errors: np.ndarray, positions: int, is_language: bool) -> np.ndarray:
    """Modules differ in their number of rows: the head sees the last positions only, and a merger has fewer rows."""
    if is_language and len(errors) < positions:
        return np.concatenate([np.full(positions - len(errors), np.nan), errors])
    starts = np.arange(positions) * len(errors) // positions
    return np.maximum.reduceat(errors, starts) if len(errors) > positions else errors[starts]
