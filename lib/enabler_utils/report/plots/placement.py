"""Where the image tokens lie in each side's prompt, and which vision row each one holds."""

import numpy as np
from matplotlib.axes import Axes

from enabler_utils.diagnosis.pixels.panes import media_runs
from enabler_utils.report.palette import CANDIDATE, GREY, REFERENCE
from enabler_utils.report.plots.canvas import Plot, lighter, plot
from enabler_utils.report.plots.selection import Subject, choose
from enabler_utils.report.wording import counted
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS, INPUTS_EMBEDS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage, TurnTrace
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.stages.placement import vision_row_at


@plot
def placement(comparison: Comparison, probe: str | None = None, turn: int | None = None) -> Plot:
    """Rows in the right order make one rising line on both sides."""
    subject = choose(comparison, [Stage.PLACEMENT], probe, turn, lambda p: p.has_pictures and p.has(PROMPT_IDS))
    held = [_rows_held(side) for side in (subject.pair.reference, subject.pair.candidate)]
    merged = any(len(rows) for _, rows in held)
    figure = subject.plot("Image tokens in the prompt", 3.6 if merged else 1.5)
    if merged:
        strips, below = figure.subplots(2, sharex=True, height_ratios=(1, 1.9))
        styles = zip(held, subject.sides, (REFERENCE, CANDIDATE), (34, 7), strict=True)
        for (positions, rows), side, colour, size in styles:
            below.scatter(positions, rows, size, colour, linewidths=0, label=side)
        if cached := subject.pair.first_position:
            below.axvspan(-0.5, cached - 0.5, color=lighter(GREY, 0.15), zorder=0, label="cached, so not fed again")
        below.set_ylabel("vision row held")
        below.legend(loc="upper left")
    else:
        strips = below = figure.subplots()
    _draw_strips(strips, subject)
    below.set_xlabel("token position")
    return figure


def _rows_held(turn: TurnTrace) -> tuple[np.ndarray, np.ndarray]:
    """Positions, and the vision row found at each."""
    found = np.zeros(0, int)
    if IMAGE_EMBEDS in turn.tensors and INPUTS_EMBEDS in turn.tensors:
        tokens, rows = turn.tensors[INPUTS_EMBEDS][: turn.prefill_rows], turn.tensors[IMAGE_EMBEDS]
        if len(tokens) and len(rows) and tokens.shape[1] == rows.shape[1]:
            found = vision_row_at(tokens, rows)
    return turn.offset + np.flatnonzero(found >= 0), found[found >= 0]


def _draw_strips(axes: Axes, subject: Subject) -> None:
    pair, names = subject.pair, []
    turns = (pair.reference, pair.candidate)
    longest = max(len(turn.tensors[PROMPT_IDS]) for turn in turns)
    for row, (turn, side, colour) in enumerate(zip(turns, subject.sides, (REFERENCE, CANDIDATE), strict=True)):
        runs = media_runs(pair, turn)
        band = (row - 0.36, 0.72)
        axes.broken_barh([(-0.5, len(turn.tensors[PROMPT_IDS]))], band, color=lighter(GREY, 0.3), linewidth=0)
        axes.broken_barh([(start - 0.5, length) for start, length in runs], band, color=colour, linewidth=0)
        for start, length in (run for run in runs if run[1] > longest / 45):
            axes.text(start + length / 2 - 0.5, row, str(length), ha="center", va="center", color="wk"[row], size=8)
        rows = f" for {counted(len(turn.tensors[IMAGE_EMBEDS]), 'row')}" if IMAGE_EMBEDS in turn.tensors else ""
        names.append(f"{side}\n{counted(sum(length for _, length in runs), 'placeholder')}{rows}")
    axes.set_yticks((0, 1), names)
    axes.set(ylim=(1.5, -0.5), xmargin=0.005)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
