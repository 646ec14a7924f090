"""Runners encode images and videos in different orders. A trace shows the rows of all images, then of all videos."""

from dataclasses import dataclass

import numpy as np

from enabler_utils.runners.traces.turn import Origin


@dataclass(frozen=True)
class Placeholders:
    """How many tokens of a prompt stand for each kind."""

    images: int = 0
    videos: int = 0

    def __sub__(self, other: "Placeholders") -> "Placeholders":
        return Placeholders(self.images - other.images, self.videos - other.videos)

    def video_rows(self, rows: int) -> int:
        """How many of a tensor's rows are video, if it has the same number for each token of either kind."""
        share, rest = divmod(rows * self.videos, max(self.images + self.videos, 1))
        return 0 if rest else share


@dataclass(frozen=True)
class MixedOrigin(Origin):
    """Of a tensor that has rows of video."""

    video_rows: int  # they come last
    places: np.ndarray  # where the rows that passed in this turn lie in the tensor, in the order of their passing


def passed_rows(origin: Origin, rows: np.ndarray) -> np.ndarray:
    """Another trace's `rows`, as they would have passed at this origin in its turn."""
    if isinstance(origin, MixedOrigin) and origin.places.max(initial=0) < len(rows):
        return rows[origin.places]
    return rows[-origin.fresh_rows :]


def images_first(kept: int, kept_video: int, fresh: int, fresh_video: int, videos_lead: bool) -> np.ndarray:
    """The order in which to take the kept rows followed by the fresh ones."""
    is_video = np.zeros(kept + fresh, bool)
    is_video[kept - kept_video : kept] = True
    start = kept if videos_lead else kept + fresh - fresh_video
    is_video[start : start + fresh_video] = True
    return np.argsort(is_video, kind="stable")
