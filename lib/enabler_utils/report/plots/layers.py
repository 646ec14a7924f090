"""A heat map of each layer's own error, by position."""

from dataclasses import dataclass, replace

import numpy as np

from enabler_utils.core.ir.modules import enclosing, is_within
from enabler_utils.diagnosis.layers.messages import LEAST_FAULT
from enabler_utils.report.palette import INK
from enabler_utils.report.plots.canvas import NothingToDraw, Plot, label, plot
from enabler_utils.report.plots.error_scale import draw_heat
from enabler_utils.report.plots.selection import Subject, choose, narrowed
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import Descent
from enabler_utils.verdict.results import Comparison


@dataclass(frozen=True)
class _OfLayers(Subject):
    @property
    def tolerance(self) -> float:
        return LEAST_FAULT


def searched_stages(comparison: Comparison) -> list[Stage]:
    results = (result for compared in comparison.probes for result in compared.stages)
    return [r.stage for r in results if r.diagnosis and r.diagnosis.descent and r.diagnosis.descent.errors]


@plot
def layers(comparison: Comparison, stage: str | None = None, probe: str | None = None) -> Plot:
    """Every module was fed the reference's input, so a row shows its own error and none that it inherits."""
    comparison = narrowed(comparison, probe)
    if not (stages := [one for one in searched_stages(comparison) if stage in (None, one)]):
        raise NothingToDraw("No layers were searched: that happens when a sub-model diverges on equal inputs.")
    first = min(stages, key=list(Stage).index)
    compared = next(c for c in comparison.probes if searched_stages(replace(comparison, probes=(c,))).count(first))
    subject = _OfLayers(**vars(choose(comparison, [first], compared.probe.name, None, lambda _: True)))
    diagnosis = compared[first].diagnosis
    assert diagnosis and diagnosis.descent
    return _draw(subject, diagnosis.descent)


def _draw(subject: Subject, descent: Descent) -> Plot:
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
