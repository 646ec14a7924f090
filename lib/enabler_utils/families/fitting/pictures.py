"""Fits the blocks of preprocessing to the pixels that the reference's processor gives."""

import math
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from enabler_utils.blocks import ImageBlocks
from enabler_utils.blocks.framing import Tiles
from enabler_utils.blocks.settings import Size
from enabler_utils.errors import BadInput
from enabler_utils.families.fitting.candidates import geometries, value_variants
from enabler_utils.families.fitting.observer import Observer, Seen
from enabler_utils.families.fitting.request import Findings
from enabler_utils.families.fitting.trial import UNREADABLE, Model, Trial
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.probes.suite import suite_sizes
from enabler_utils.verdict.stages.processor import is_rounding, level_size
from enabler_utils.verdict.sweep import sweep_sides

_WRONG_SHAPE = 1000.0  # in levels, more than any pixels can differ by
_TIE, _EQUAL = 1e-3, 0.01  # in levels
_MOST_TIEBREAKS = 8
_Shape = tuple[int, ...] | None  # None for a refusal


@dataclass(frozen=True)
class Swept:
    shape: _Shape
    text: str


class PictureFit:
    def __init__(self, observer: Observer, model: Model) -> None:
        self._observer, self._model, geometry = observer, model, geometry_of(model.files)
        self._level = float(level_size(model.files).min())
        sides = sweep_sides(geometry)
        self.sweep = {(height, width): self._swept(height, width) for height in sides for width in sides}
        sizes = [(height, width) for width, height in suite_sizes(geometry).values()]
        self._samples = sizes[1:] + sizes[:1]  # the native size tells least
        self._seen: dict[Size, tuple[np.ndarray, Seen | None]] = {}

    def _swept(self, height: int, width: int) -> Swept:
        seen = self._observer.show(np.zeros((height, width, 3), np.uint8), shapes_only=True)
        return Swept(_shape_of(seen), seen.text if seen else "")

    def _sample(self, size: Size) -> tuple[np.ndarray, Seen | None]:
        if size not in self._seen:
            picture = card(size[1], size[0]).decode()
            self._seen[size] = picture, self._observer.show(picture)
        return self._seen[size]

    def best(self, findings: Findings) -> ImageBlocks:
        shapes = [swept.shape for swept in self.sweep.values() if swept.shape]
        candidates = list(geometries(Trial(self._model, ImageBlocks()).read, bool(shapes) and len(shapes[0]) == 2))
        if not shapes or not (nearest := self._nearest(candidates)):
            findings.unexplained.append("No size rule can be read from the processor's files. Write `preprocess`.")
            return ImageBlocks()
        values = self._nearest(value_variants(nearest[0]))[0]
        tied = self._nearest(
            replace(one, resampling=values.resampling, normalization=values.normalization) for one in nearest
        )
        for _ in range(_MOST_TIEBREAKS):
            if not (size := self._telling_size(tied)):
                break
            self._samples.append(size)
            tied = self._nearest(tied, [size])
        # The first that has every shape right ends the search.
        chosen = next((one for one in tied[:_MOST_TIEBREAKS] if not any(self._wrong_sizes(one))), tied[0])
        self._report(chosen, findings)
        return chosen

    def _nearest(self, candidates: Iterable[ImageBlocks], sizes: list[Size] | None = None) -> list[ImageBlocks]:
        """Those with the least error, in their order. One that falls far behind is dropped at once."""
        errors = dict.fromkeys(range(len(listed := list(candidates))), 0.0)
        for size in sizes or self._samples:
            known: dict[Any, Any] = {}
            errors = {at: so_far + self._error(listed[at], size, known) for at, so_far in errors.items()}
            least = min(errors.values(), default=0)
            limit = least + min(least + 1, _WRONG_SHAPE / 2)
            errors = {at: error for at, error in errors.items() if error <= limit and error < math.inf}
        return [listed[at] for at, error in errors.items() if error <= least + _TIE]

    def _error(self, blocks: ImageBlocks, size: Size, known: dict[Any, Any]) -> float:
        """The mean difference in 8-bit levels."""
        (picture, seen), trial = self._sample(size), Trial(self._model, blocks, known)
        try:
            if _outlined(trial, size) != _shape_of(seen):
                return _WRONG_SHAPE
            if seen is None or seen.pixels is None:
                return 0
            # Many compositions cut the same tiles.
            key = (zlib.crc32(np.ascontiguousarray(trial.tiles(picture)[0]).data), blocks.normalization)
            if key not in known:
                known[key] = float(np.abs(trial.pixels(picture) - seen.pixels).mean()) / self._level
        except UNREADABLE:
            return math.inf
        return min(known[key], _WRONG_SHAPE / 4)

    def _telling_size(self, tied: list[ImageBlocks]) -> Size | None:
        """One that was not yet looked at, and that two of them scale or tile differently."""
        trials = [Trial(self._model, blocks) for blocks in tied]
        unseen = (size for size in sorted(self.sweep, key=math.prod) if size not in self._seen and min(size) > 3)
        return next((size for size in unseen if len({_plan(trial, size) for trial in trials}) > 1), None)

    def _wrong_sizes(self, blocks: ImageBlocks) -> Iterable[Size]:
        trial = Trial(self._model, blocks)
        for size, swept in self.sweep.items():
            with suppress(*UNREADABLE):
                if _outlined(trial, size) == swept.shape:
                    continue
            yield size

    def _report(self, blocks: ImageBlocks, findings: Findings) -> None:
        if wrong := sorted(self._wrong_sizes(blocks), key=math.prod):
            wanted = self.sweep[wrong[0]].shape
            findings.unexplained.append(
                f"The shape of the pixels on {len(wrong)} of {len(self.sweep)} sizes. For {wrong[0][1]}x{wrong[0][0]} "
                f"the processor gives {list(wanted) if wanted else 'an error'}. Write `target_size` or `preprocess`."
            )
        else:
            findings.confirmed.append(f"The shape of the pixels, on all {len(self.sweep)} sizes of the sweep.")
        rounded, differing = 0, []
        for size, (picture, seen) in self._seen.items():
            if seen is None or seen.pixels is None:
                continue
            pixels = None
            with suppress(*UNREADABLE):
                pixels = Trial(self._model, blocks).pixels(picture)
            if pixels is None or pixels.shape != seen.pixels.shape:
                differing.append(size)
            elif np.abs(pixels - seen.pixels).max() >= _EQUAL * self._level:
                is_close = is_rounding(seen.pixels, pixels, self._model.files)
                rounded, differing = rounded + is_close, differing + [size] * (not is_close)
        if differing:
            height, width = min(differing, key=math.prod)
            findings.unexplained.append(
                f"The values of the pixels in {len(differing)} of {len(self._seen)} pictures, such as "
                f"{width}x{height}. Compare that size for details. Write `resize`, `normalize` or `preprocess`."
            )
        else:
            how = f", {rounded} of them up to 8-bit rounding in the resize" if rounded else ""
            findings.confirmed.append(f"The values of the pixels in {len(self._seen)} pictures{how}.")


def _shape_of(seen: Seen | None) -> _Shape:
    return seen.pixels.shape if seen and seen.pixels is not None else None


def _outlined(trial: Trial, size: Size) -> _Shape:
    return found[0] if (found := trial.outline(size)) else None


def _plan(trial: Trial, size: Size) -> object:
    framing = trial.blocks.framing
    with suppress(BadInput, *UNREADABLE):
        grid = trial.tile_grid(*size, trial.read(framing.tile)) if isinstance(framing, Tiles) else None
        return trial.target_size(*size), grid
    return None
