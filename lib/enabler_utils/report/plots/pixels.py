"""What each side's vision model was fed, as pictures."""

import math
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize

from enabler_utils.diagnosis.pixels.panes import media_runs, panes_of
from enabler_utils.report.palette import BROWN, CANDIDATE, INK, ORANGE, REFERENCE, VERMILION
from enabler_utils.report.plots.canvas import Plot, plot
from enabler_utils.report.plots.error_scale import draw_errors
from enabler_utils.report.plots.panes import Sheet
from enabler_utils.report.plots.selection import Subject, choose
from enabler_utils.runners.traces.assembly import PIXELS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import row_errors
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.stages.processor import level_size

_TITLE = "Pixels fed to the vision model"
_DIFFERENCE = LinearSegmentedColormap.from_list("difference", ["#eef1f4", ORANGE, VERMILION, BROWN])


@plot
def pixels(comparison: Comparison, probe: str | None = None, turn: int | None = None) -> Plot:
    """Reference, candidate and difference, tile by tile."""
    subject = choose(comparison, [Stage.PROCESSOR], probe, turn, lambda pair: pair.has(PIXELS))
    pair = subject.pair
    errors, unit = _errors(*pair.get(PIXELS))  # first, so that only one copy of the pixels is held at a time
    theirs, ours = panes_of(pair, pair.reference), panes_of(pair, pair.candidate)
    if errors is None:
        return _unequal(subject, theirs, ours)
    if theirs and [pane.shape for pane in theirs] == [pane.shape for pane in ours]:
        figure, below = _with_difference(subject, theirs, ours)
    else:
        figure = subject.plot(_TITLE, 2.4)
        below = figure.subplots()
    draw_errors(below, subject, errors, unit)
    return figure


def _errors(reference: np.ndarray, candidate: np.ndarray) -> tuple[np.ndarray | None, str]:
    errors = row_errors(reference, candidate) if reference.shape == candidate.shape else None
    return errors, "tile" if reference.ndim == 4 else "patch"


def _draw_side(axes: Axes, side: str, sheet: Sheet) -> None:
    sizes = list(dict.fromkeys(f"{pane.shape[1]}x{pane.shape[0]}" for pane in sheet.panes))
    are_alike = len(sheet.panes) > 1 and len(sizes) == 1
    tiles = f"{len(sheet.panes)} {'frames' if sheet.looks else 'tiles'} of " if are_alike else ""
    sheet.draw(axes, f"{side}\n{tiles}{', '.join(sizes[:3])} pixels")


def _with_difference(subject: Subject, theirs: list[np.ndarray], ours: list[np.ndarray]) -> tuple[Plot, Axes]:
    level = level_size(subject.pair.files).astype(np.float32)
    resolution = Sheet.of(subject.pair, theirs).resolution
    levels = [_largest_per_block((b - a) / level, resolution // 2) for a, b in zip(theirs, ours, strict=True)]
    worst = [float(pane.max()) for pane in levels]
    sheet = Sheet.of(subject.pair, theirs, worst)
    height = float(np.clip(3.1 * sheet.aspect, 0.9, 4.2))
    figure = subject.plot(_TITLE, height + 2.3)
    layout = figure.add_gridspec(2, 3, height_ratios=(height, 1.2), wspace=0.05)
    left, middle, right = (figure.add_subplot(layout[0, column]) for column in range(3))
    _draw_side(left, subject.sides[0], sheet)
    _draw_side(middle, subject.sides[1], replace(sheet, panes=ours))
    scale = Normalize(0, float(np.clip(max(worst), 4, 255)))  # rounding, at a level or two, stays pale
    for index in sheet.shown:
        extent = sheet.extent(index)
        drawn = right.imshow(levels[index].clip(0, 255), _DIFFERENCE, scale, extent=extent, interpolation="nearest")
    largest = "Inf or NaN" if math.isinf(max(worst)) else f"at most {max(worst):.3g} of 255 levels"
    sheet.finish(right, f"difference\n{largest if max(worst) else 'none: every value is equal'}")
    figure.colorbar(drawn, cax=right.inset_axes((1.03, 0, 0.04, 1)), label="8-bit levels")
    return figure, figure.add_subplot(layout[1, :])


def _largest_per_block(difference: np.ndarray, longest: int) -> np.ndarray:
    """Scaled down by the maximum, so that a single wrong pixel stays visible."""
    sizes = np.nan_to_num(np.abs(difference).max(axis=-1), nan=np.inf, posinf=np.inf)
    block = math.ceil(max(sizes.shape) / longest)
    for axis in (0, 1):
        sizes = np.maximum.reduceat(sizes, np.arange(0, sizes.shape[axis], block), axis=axis)
    return sizes


def _unequal(subject: Subject, theirs: list[np.ndarray], ours: list[np.ndarray]) -> Plot:
    """Nothing is resized to fit: both are shown, beside the numbers of image tokens that they make."""
    pair = subject.pair
    if not (theirs and ours):
        raise subject.undrawable("The layout cannot be drawn")
    sheets = [Sheet.of(pair, panes) for panes in (theirs, ours)]
    figure = subject.plot(_TITLE, float(np.clip(3.1 * max(sheet.aspect for sheet in sheets), 1.4, 4.2)) + 0.4)
    left, middle, right = figure.subplots(1, 3)
    for axes, side, sheet in zip((left, middle), subject.sides, sheets, strict=True):
        _draw_side(axes, side, sheet)
    width, height = max(left.get_xlim()[1], middle.get_xlim()[1]), max(left.get_ylim()[0], middle.get_ylim()[0])
    for axes in (left, middle):  # on one scale, so that the larger looks larger
        axes.set(xlim=(0, width), ylim=(height, 0))
    runs = [media_runs(pair, turn) for turn in (pair.reference, pair.candidate)]
    counts = [sum(length for _, length in side) for side in runs]
    bars = right.bar(subject.sides, counts, 0.55, color=(REFERENCE, CANDIDATE))
    right.bar_label(bars, [str(count or "not seen") for count in counts], size=15, weight="bold", color=INK)
    right.set(title="image tokens in the prompt", yticks=[], ylim=(0, max(*counts, 1) * 1.2))
    right.spines["left"].set_visible(False)
    return figure
