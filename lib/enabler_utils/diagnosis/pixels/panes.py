"""Turns what a vision model was fed back into pictures. Layouts are told by shape and configuration, not by family."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from enabler_utils.models.video import video_token_id
from enabler_utils.probes.probe import Video
from enabler_utils.runners.traces.assembly import PIXELS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage, TurnTrace
from enabler_utils.verdict.pair import TurnPair

_SIDE = 24
_SAME_SCENE = 0.4  # between thumbnails of unit variance; unrelated pictures are at about 1.4
_CLEARLY = 3


def _thumbnail(pane: np.ndarray) -> np.ndarray:
    """The same whatever the size and the normalisation."""
    channels = (Image.fromarray(np.nan_to_num(pane[..., channel]).astype(np.float32)) for channel in range(3))
    small = np.stack([np.array(one.resize((_SIDE, _SIDE), Image.Resampling.BOX)).ravel() for one in channels])
    small -= small.mean(axis=1, keepdims=True)
    return (small / np.maximum(small.std(axis=1, keepdims=True), 1e-6)).ravel()


def _centre(frame: np.ndarray) -> np.ndarray:
    side = min(frame.shape[:2])
    top, left = (frame.shape[0] - side) // 2, (frame.shape[1] - side) // 2
    return frame[top : top + side, left : left + side]


@dataclass(frozen=True)
class Looks:
    """Of the frames that the runners were given."""

    names: list[str]
    thumbnails: np.ndarray  # [frames, whole or cropped, values]

    @classmethod
    def of(cls, videos: Sequence[Video]) -> "Looks":
        names, thumbnails = [], []
        for number, video in enumerate(videos, 1):
            for index, frame in enumerate(video.frames()):
                names.append(f"{number}:{index}" if videos[1:] else str(index))
                thumbnails.append([_thumbnail(frame), _thumbnail(_centre(frame))])
        return cls(names, np.array(thumbnails))

    def distances(self, pane: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(self.thumbnails - _thumbnail(pane)).mean(axis=2)).min(axis=1)

    def frame_of(self, pane: np.ndarray, expected: int | None = None) -> int | None:
        """None for a pane that is no frame. Of frames that look alike, the `expected` one is taken."""
        distances = self.distances(pane)
        if not distances.min() < _SAME_SCENE:
            return None
        fits = expected is not None and distances[expected] <= _CLEARLY * distances.min() + 1e-3
        return expected if fits else int(distances.argmin())


def _unfolded(rows: np.ndarray, tall: int, wide: int, patch: int, merge: int) -> list[np.ndarray]:
    """The frames in rows of [3, frames, patch, patch], in which the patches of one token follow each other."""
    cells = rows.reshape(-1, tall, wide, merge, merge, 3, rows.shape[1] // (3 * patch**2), patch, patch)
    return list(cells.transpose(0, 6, 1, 3, 7, 2, 4, 8, 5).reshape(-1, tall * merge * patch, wide * merge * patch, 3))


def _frames_in(rows: np.ndarray, looks: Looks, patch: int, merge: int) -> list[np.ndarray]:
    """The rows of one run of video tokens do not say how many frames they are, so each grid is tried."""
    tokens = len(rows) // merge**2
    sides = [side for side in range(1, tokens + 1) if tokens % side == 0]
    grids = [(tall, wide) for tall in sides for wide in sides if tokens % (tall * wide) == 0]

    def distance(grid: tuple[int, int]) -> float:
        first = _unfolded(rows[: grid[0] * grid[1] * merge**2], *grid, patch, merge)[0]
        return float(looks.distances(first).min())

    plausible = [grid for grid in grids if tokens // (grid[0] * grid[1]) <= len(looks.names)]
    return _unfolded(rows, *min(plausible or grids, key=distance), patch, merge)


def placeholder_runs(turn: TurnTrace, placeholder: int | None) -> list[tuple[int, int]]:
    """The start and length of each run of image tokens in the prompt."""
    if PROMPT_IDS not in turn.tensors:
        return []
    edges = np.flatnonzero(np.diff(turn.tensors[PROMPT_IDS] == placeholder, prepend=False, append=False))
    return [(int(start), int(end - start)) for start, end in edges.reshape(-1, 2)]


def fed_runs(pair: TurnPair, placeholder: int | None) -> list[slice]:
    """The reference's runs, among the rows that both sides fed."""
    runs = [(start - pair.first_position, length) for start, length in placeholder_runs(pair.reference, placeholder)]
    return [slice(max(start, 0), start + length) for start, length in runs if start + length > 0]


def media_runs(pair: TurnPair, turn: TurnTrace) -> list[tuple[int, int]]:
    """Those of images and of videos."""
    tokens = pair.files.image_token_id, video_token_id(pair.files)
    return sorted(run for token in tokens for run in placeholder_runs(turn, token))


def nearest_grid(count: int, aspect: float) -> tuple[int, int]:
    """Rows and columns of `count` cells, as near as can be to that width over height."""
    grids = [(rows, count // rows) for rows in range(1, count + 1) if count % rows == 0]
    return min(grids, key=lambda grid: abs(math.log(grid[1] / grid[0] / aspect)))


def panes_of(pair: TurnPair, turn: TurnTrace, pixels: np.ndarray | None = None) -> list[np.ndarray]:
    """Each tile or picture as [height, width, 3], still normalised. Empty when the layout is unknown."""
    pixels, config = turn.tensors[PIXELS] if pixels is None else pixels, pair.files.preprocessor_config
    if pixels.ndim == 4 and 3 in (pixels.shape[1], pixels.shape[3]):
        return list(pixels.transpose(0, 2, 3, 1) if pixels.shape[1] == 3 else pixels)
    patch = config.get("patch_size") or pair.files.vision_config.get("patch_size")
    if pixels.ndim != 2 or not isinstance(patch, int) or not pixels.size or pixels.shape[1] % (3 * patch**2):
        return []
    if merge := config.get("merge_size"):
        return _from_merged_order(pair, turn, pixels, patch, merge)
    return _from_positions(turn, pixels, patch) if pixels.shape[1] == 3 * patch**2 else []


def _from_merged_order(pair: TurnPair, turn: TurnTrace, pixels: np.ndarray, patch: int, merge: int) -> list[np.ndarray]:
    """Rows are [3, frames, patch, patch], and the patches of one image token follow each other."""
    pictures, videos = pair.probe.pictures_in_context(pair.index), pair.probe.videos_in_context(pair.index)
    counts = [length for _, length in placeholder_runs(turn, pair.files.image_token_id)]
    of_video = [length for _, length in placeholder_runs(turn, video_token_id(pair.files))] if videos else []
    if len(pictures) == 1:
        counts = [len(pixels) // merge**2 - sum(of_video)]
    if len(counts) != len(pictures) or sum(counts + of_video) * merge**2 != len(pixels):
        return []
    pieces, panes = np.split(pixels, np.cumsum(counts + of_video)[:-1] * merge**2), []
    for rows, picture in zip(pieces, pictures, strict=False):
        grid = nearest_grid(len(rows) // merge**2, picture.size[0] / picture.size[1])
        panes.append(_unfolded(rows, *grid, patch, merge)[0])  # a picture stands for each frame of its patches
    if of_video:
        looks = Looks.of(videos)
        panes += [frame for rows in pieces[len(pictures) :] for frame in _frames_in(rows, looks, patch, merge)]
    return panes


def _from_positions(turn: TurnTrace, pixels: np.ndarray, patch: int) -> list[np.ndarray]:
    """Rows are [patch, patch, 3], and another input gives the column and row of each. Padding has -1."""
    inputs = (turn.tensors[key] for key in turn.names(Stage.VISION) if "position" in key)
    places = next((array.reshape(-1, 2) for array in inputs if array.size == 2 * len(pixels)), None)
    if places is None or places.dtype.kind == "f" or places.max() >= len(pixels):
        return []
    real = np.flatnonzero((places >= 0).all(axis=1))
    panes = []
    for rows in filter(len, np.split(real, np.flatnonzero(~places[real].any(axis=1)))):
        x, y = places[rows].T
        if (y.max() + 1) * (x.max() + 1) > 2 * len(rows):  # these are no places on a grid
            return []
        cells = np.zeros((y.max() + 1, x.max() + 1, patch, patch, 3), np.float32)
        cells[y, x] = pixels[rows].reshape(-1, patch, patch, 3)
        panes.append(cells.transpose(0, 2, 1, 3, 4).reshape(len(cells) * patch, -1, 3))
    return panes
