"""The error of the logits at each step, and each side's best tokens."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from enabler_utils.report.palette import GREY, VERMILION
from enabler_utils.report.plots.canvas import Plot, label, lighter, plot
from enabler_utils.report.plots.error_scale import draw_errors
from enabler_utils.report.plots.selection import Subject, choose
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import row_errors
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.stages.logits import VALUES

_STEPS, _TOP = 7, 4


@plot
def logits(comparison: Comparison, probe: str | None = None, turn: int | None = None) -> Plot:
    """The candidate is forced along the reference's tokens, so every step is comparable."""
    subject = choose(comparison, [Stage.LOGITS], probe, turn, lambda pair: pair.has(VALUES))
    if (errors := step_errors(subject.pair)) is None:
        raise subject.undrawable("The logits cannot be lined up")
    figure = subject.plot("Logits per step", 4.5)
    above, below = figure.subplots(2, height_ratios=(1, 1.35))
    unit = "beam row" if subject.pair.probe.has_beams else "step"
    draw_errors(above, subject, errors, unit, step_errors(subject.isolated) if subject.isolated else None)
    _draw_best(below, subject, errors, unit)
    return figure


def step_errors(pair: TurnPair) -> np.ndarray | None:
    comparable = pair.has(VALUES) and pair.reference.vocabulary == pair.candidate.vocabulary
    return row_errors(*pair.by_step(VALUES)) if comparable else None


def _draw_best(axes: Axes, subject: Subject, errors: np.ndarray, unit: str) -> None:
    """The steps around the first change of the best token, or else around the largest error."""
    ids, values = subject.pair.by_step("logits/top_ids"), subject.pair.by_step("logits/top_values")
    flips = np.flatnonzero(ids[0][:, 0] != ids[1][:, 0])
    centre = int(flips[0] if len(flips) else errors.argmax())
    first = max(min(centre - 2, len(errors) - _STEPS), 0)
    steps = range(first, min(first + _STEPS, len(errors)))
    for column, step in enumerate(steps):
        for side, rank in np.ndindex(2, min(_TOP, ids[0].shape[1])):
            row, weight = side * (_TOP + 0.5) + rank, "normal" if rank else "bold"
            differs = ids[0][step, rank] != ids[1][step, rank]
            colour = lighter(VERMILION, 0.2 if rank else 0.55) if differs else lighter(GREY, 0.1 if rank else 0.25)
            axes.add_patch(Rectangle((column - 0.485, row - 0.46), 0.97, 0.92, color=colour, linewidth=0))
            piece = label(subject.pair.vocabulary.piece(ids[side][step, rank]), 12)
            axes.text(column - 0.46, row, piece, va="center", size=7.5, weight=weight)
            axes.text(column + 0.46, row, f"{values[side][step, rank]:.2f}", va="center", ha="right", size=7.5)
    axes.set_xticks(range(len(steps)), [f"{unit} {step}" for step in steps])
    middle = (_TOP - 1) / 2
    axes.set_yticks((middle, middle + _TOP + 0.5), [side.replace(" ", "\n") for side in subject.sides])
    axes.set(xlim=(-0.5, len(steps) - 0.5), ylim=(2 * _TOP, -0.5))
    axes.set_xlabel(f"The best {_TOP} tokens and their logits. A rank at which the sides differ is tinted.")
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
