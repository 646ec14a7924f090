"""Tiles and pictures side by side on one axes."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from enabler_utils.diagnosis.pixels.measure import normalization_of
from enabler_utils.diagnosis.pixels.panes import Looks, nearest_grid
from enabler_utils.models.files import ModelFiles
from enabler_utils.verdict.pair import TurnPair

MAX_PANES = 48
_SHEET_PIXELS = 640


def as_colours(pane: np.ndarray, files: ModelFiles, longest: int) -> np.ndarray:
    """Normalisation undone by the reference's constants, so that other constants show as a tint."""
    level, black = (values[:, 0] for values in normalization_of(files))
    picture = Image.fromarray(np.nan_to_num((pane - black) / level + 0.5).clip(0, 255).astype(np.uint8))
    picture.thumbnail((longest, longest))
    return np.asarray(picture)


@dataclass(frozen=True)
class Sheet:
    """One side's panes, and where they lie on an axes."""

    panes: list[np.ndarray]
    files: ModelFiles
    shown: list[int]
    columns: int
    cell: tuple[int, int]  # height and width of the largest pane
    looks: Looks | None  # of the video's frames, if there is one

    @classmethod
    def of(cls, pair: TurnPair, panes: list[np.ndarray], errors: list[float] | None = None) -> "Sheet":
        """Of too many panes, those with the largest errors are kept."""
        shown = sorted(np.argsort(np.negative(errors or [0] * len(panes)), kind="stable")[:MAX_PANES].tolist())
        tall, wide = (max(pane.shape[axis] for pane in panes) for axis in (0, 1))
        columns = math.ceil(math.sqrt(len(shown) * tall / wide))
        pictures, videos = pair.probe.pictures_in_context(pair.index), pair.probe.videos_in_context(pair.index)
        if len(pictures) == 1 and not videos and len(panes) == len(shown) > 2:
            # Tiles in reading order, with or without a view of the whole, then look like the picture again.
            aspect = pictures[0].size[0] / pictures[0].size[1]
            grids = [nearest_grid(count, aspect) for count in (len(panes), len(panes) - 1)]
            rows, across = min(grids, key=lambda grid: abs(math.log(grid[1] / grid[0] / aspect)))
            columns = across if max(rows, across) <= 8 else columns
            if "image_grid_pinpoints" in pair.files.preprocessor_config:  # the view of the whole is fed first
                shown = [*shown[1:], 0]
        looks = Looks.of(videos) if videos else None
        return cls(panes, pair.files, shown, min(columns, len(shown)), (tall, wide), looks)

    @property
    def rows(self) -> int:
        return math.ceil(len(self.shown) / self.columns)

    @property
    def aspect(self) -> float:
        """Height over width."""
        return self.rows * self.cell[0] / (self.columns * self.cell[1])

    @property
    def resolution(self) -> int:
        return _SHEET_PIXELS // max(self.columns, self.rows)

    def colours(self, index: int) -> np.ndarray:
        return as_colours(self.panes[index], self.files, self.resolution)

    def extent(self, index: int) -> tuple[float, float, float, float]:
        row, column = divmod(self.shown.index(index), self.columns)
        left, top = column * self.cell[1] * 1.04, row * self.cell[0] * 1.04
        return left, left + self.panes[index].shape[1], top + self.panes[index].shape[0], top

    def _label(self, index: int) -> str:
        """A frame has its number in the video, so that other sampling shows."""
        if self.looks is None:
            return str(index)
        return "" if (frame := self.looks.frame_of(self.panes[index])) is None else f"frame {self.looks.names[frame]}"

    def draw(self, axes: Axes, title: str) -> None:
        for index in self.shown:
            axes.imshow(self.colours(index), extent=self.extent(index))
        self.finish(axes, title)

    def finish(self, axes: Axes, title: str) -> None:
        backing, count = {"facecolor": "white", "alpha": 0.75, "pad": 1, "linewidth": 0}, len(self.panes)
        for index in self.shown if count > 1 else []:
            left, _, _, top = self.extent(index)
            name = self._label(index)
            axes.annotate(name, (left, top), (1, -1), textcoords="offset points", va="top", size=7, bbox=backing)
        axes.set_xlim(0, (self.columns * 1.04 - 0.04) * self.cell[1])
        axes.set_ylim((self.rows * 1.04 - 0.04) * self.cell[0], 0)
        axes.set_title(title + (f"\n{len(self.shown)} of {count} shown" if len(self.shown) < count else ""))
        axes.set_anchor("N")
        axes.set_axis_off()
