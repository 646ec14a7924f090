"""Which frames of a video each side fed to its vision model, told by their looks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from enabler_utils.probes.probe import Video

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


def unfolded(rows: np.ndarray, tall: int, wide: int, patch: int, merge: int) -> list[np.ndarray]:
    """The frames in rows of [3, frames, patch, patch], in which the patches of one token follow each other."""
    cells = rows.reshape(-1, tall, wide, merge, merge, 3, rows.shape[1] // (3 * patch**2), patch, patch)
    return list(cells.transpose(0, 6, 1, 3, 7, 2, 4, 8, 5).reshape(-1, tall * merge * patch, wide * merge * patch, 3))


def frames_in(rows: np.ndarray, looks: Looks, patch: int, merge: int) -> list[np.ndarray]:
    """The rows of one run of video tokens do not say how many frames they are, so each grid is tried."""
    tokens = len(rows) // merge**2
    sides = [side for side in range(1, tokens + 1) if tokens % side == 0]
    grids = [(tall, wide) for tall in sides for wide in sides if tokens % (tall * wide) == 0]

    def distance(grid: tuple[int, int]) -> float:
        first = unfolded(rows[: grid[0] * grid[1] * merge**2], *grid, patch, merge)[0]
        return float(looks.distances(first).min())

    plausible = [grid for grid in grids if tokens // (grid[0] * grid[1]) <= len(looks.names)]
    return unfolded(rows, *min(plausible or grids, key=distance), patch, merge)
