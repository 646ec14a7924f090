"""What a module gave or took over all its calls, as one file of floats. Workers use this: NumPy only.

Two runners cut a turn into calls in their own ways, and the order of the values is the same. They lie on disk since
the layers of a large model do not fit in memory.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

INPUT, OUTPUT, MASK = "in", "out", "mask"  # of a module
RESULT = "result"  # of the whole sub-model, whose port then stands for the module


@dataclass(frozen=True)
class Point:
    """A place in a model. It may have several tensors, such as the sines and the cosines."""

    module: str
    side: str

    @property
    def stem(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:20]  # a name from a model stays out of paths


@dataclass(frozen=True)
class Streams:
    folder: Path

    def append(self, point: Point, index: int, values: np.ndarray) -> None:
        with (self.folder / f"{point.stem}-{index}").open("ab") as file:
            np.ascontiguousarray(values, np.float32).tofile(file)

    def at(self, point: Point) -> list[Path]:
        return sorted(self.folder.glob(f"{point.stem}-*"))

    def forget(self, point: Point) -> None:
        for path in self.at(point):
            path.unlink()


def length(stream: Path) -> int:
    return stream.stat().st_size // 4


def read(stream: Path, start: int = 0, count: int = -1) -> np.ndarray:
    return np.fromfile(stream, np.float32, count, offset=4 * start)


def mask_rows(mask: np.ndarray) -> np.ndarray:
    """An attention mask in linear space, [queries, 3]: how many keys each query sees, and where they lie.

    The hidden ones would not do: PyTorch's cache drops the keys that a window has passed, and an IR masks them.
    """
    rows = mask.reshape(-1, *mask.shape[-2:])[0]
    hidden = ~rows if rows.dtype == bool else rows < -1e4
    bias = (
        np.zeros(len(rows))
        if rows.dtype == bool
        else np.ptp(np.where(hidden, rows.max(1, keepdims=True), rows), axis=1)
    )
    from_the_end = np.arange(rows.shape[1], 0, -1)
    return np.stack([(~hidden).sum(axis=1), ~hidden @ np.cos(from_the_end), bias], axis=1).astype(np.float32)


def seen_by_last(masks: Path, tokens: int) -> int | None:
    """How many keys a prompt's last token sees, from a stream of `mask_rows`. None if it has no row for that token."""
    seen = read(masks)[::3]
    return int(seen[tokens - 1]) if len(seen) >= tokens else None
