"""The error of each image token that the language model gets."""

import numpy as np
from matplotlib.axes import Axes

from enabler_utils.diagnosis.pixels.panes import nearest_grid, panes_of
from enabler_utils.report.plots.canvas import Plot, label, plot
from enabler_utils.report.plots.error_scale import add_colour_bar, decades, draw_errors, error_colours
from enabler_utils.report.plots.panes import Sheet
from enabler_utils.report.plots.selection import Subject, choose
from enabler_utils.runners.traces.assembly import PIXELS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import row_errors
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.stages.vision import is_final

_TITLE = "Vision error per image token"
_MAX_RULED = 48  # tokens across; lines between more would hide them


@plot
def vision_error(comparison: Comparison, probe: str | None = None, turn: int | None = None) -> Plot:
    """Laid over the image where the grid is known. Of several tensors, such as cross-attention states, the worst."""
    subject = choose(comparison, [Stage.VISION], probe, turn, lambda pair: bool(_keys(pair)))
    if (errors := _errors(subject.pair)) is None:
        raise subject.undrawable("The vision outputs cannot be set row against row")
    pair, keys = subject.pair, _keys(subject.pair)
    # A resampler's rows are learned queries, which belong to no place in the image.
    spatial = PIXELS in pair.reference.tensors and "resampler" not in pair.reference.origins[keys[0]].label
    panes = panes_of(pair, pair.reference) if spatial else []
    if not _padded_to_one_size(pair, panes) and (grids := _on_grids(errors, panes)):
        sheet = Sheet.of(pair, panes, [float(grid.max()) for grid in grids])
        height = float(np.clip(4.3 * sheet.aspect, 1.6, 3.6))
        figure = subject.plot(_TITLE, height + 2.2)
        layout = figure.add_gridspec(2, 2, height_ratios=(height, 1.3))
        _overlay(figure, figure.add_subplot(layout[0, 0]), figure.add_subplot(layout[0, 1]), subject, sheet, grids)
        below = figure.add_subplot(layout[1, :])
    else:
        figure = subject.plot(_TITLE, 2.5)
        below = figure.subplots()
    names = label(", ".join(key.split("/")[1] for key in keys), 90)
    alone = _errors(subject.isolated) if subject.isolated else None
    draw_errors(below, subject, errors, f"row of {names}", alone)
    return figure


def _keys(pair: TurnPair) -> list[str]:
    return [key for key in pair.shared(Stage.VISION) if is_final(key)]


def _errors(pair: TurnPair) -> np.ndarray | None:
    errors = []
    for theirs, ours in map(pair.get, _keys(pair)):
        if theirs.shape != ours.shape or not len(theirs):
            return None
        errors.append(row_errors(theirs, ours))
    return np.max([rows for rows in errors if len(rows) == len(errors[0])], axis=0) if errors else None


def _padded_to_one_size(pair: TurnPair, panes: list[np.ndarray]) -> bool:
    """Whole pictures of unequal size are stored padded with zeros, and the padding has no tokens."""
    whole = 1 < len(panes) == len(pair.probe.pictures_in_context(pair.index))
    return whole and not all(pane[-1].any() and pane[:, -1].any() for pane in panes)


def _on_grids(errors: np.ndarray, panes: list[np.ndarray]) -> list[np.ndarray]:
    """Each pane's errors as [rows, columns]. Empty unless square cells of one size cover every pane exactly."""
    areas = np.array([pane.shape[0] * pane.shape[1] for pane in panes], np.int64)
    for leading in (0, 1) if panes else ():  # a class token may come before the patches of each tile
        counts, remainders = np.divmod(areas * (len(errors) - leading * len(panes)), areas.sum())
        if remainders.any() or counts.min() < 1:
            continue
        sizes = [pane.shape[:2] for pane in panes]
        shapes = [nearest_grid(int(count), wide / tall) for count, (tall, wide) in zip(counts, sizes, strict=True)]
        if all(rows * wide == columns * tall for (rows, columns), (tall, wide) in zip(shapes, sizes, strict=True)):
            parts = np.split(errors, np.cumsum(counts + leading)[:-1])
            return [part[leading:].reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
    return []


def _overlay(figure: Plot, left: Axes, right: Axes, subject: Subject, sheet: Sheet, grids: list[np.ndarray]) -> None:
    sheet.draw(left, f"what {subject.sides[0]} saw")
    scale = error_colours(subject)
    for index in sheet.shown:
        start, end, bottom, top = extent = sheet.extent(index)
        right.imshow(sheet.colours(index).mean(axis=-1), "gray", vmin=-100, vmax=160, extent=extent)
        right.imshow(decades(grids[index]), *scale, alpha=0.85, extent=extent, interpolation="nearest")
        rows, columns = grids[index].shape
        if max(rows, columns) * max(sheet.rows, sheet.columns) <= _MAX_RULED:
            right.hlines(np.linspace(top, bottom, rows + 1), start, end, color="white", linewidth=0.3)
            right.vlines(np.linspace(start, end, columns + 1), top, bottom, color="white", linewidth=0.3)
    sheet.finish(right, "error of the image token at each place")
    add_colour_bar(figure, [left, right], subject)
