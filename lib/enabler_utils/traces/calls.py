"""A call of a sub-model as it happened: its tensors in their own shapes and types. Workers use this: NumPy only."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

_PACKS_BELOW = 1 / 16  # runs for each value
_SMALLEST_PACKED = 32


class Tensor(Protocol):
    @property
    def dtype(self) -> str: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def array(self) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Packed:
    """A tensor without loss. One that is mostly runs of equal values, as a mask is, keeps only those."""

    dtype: str
    shape: tuple[int, ...]
    values: np.ndarray
    runs: np.ndarray | None = None

    @classmethod
    def of(cls, array: np.ndarray) -> "Packed":
        flat, dtype, shape = array.reshape(-1), str(array.dtype), tuple(array.shape)
        if flat.size >= _SMALLEST_PACKED:
            bits = np.ascontiguousarray(flat).view(f"u{flat.itemsize}")  # NaN equals itself, and -0 is not 0
            changes = bits[1:] != bits[:-1]
            if np.count_nonzero(changes) < _PACKS_BELOW * flat.size:
                starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
                return cls(dtype, shape, flat[starts], np.diff(starts, append=flat.size))
        return cls(dtype, shape, flat.copy())  # runners reuse their buffers

    def array(self) -> np.ndarray:
        return (self.values if self.runs is None else np.repeat(self.values, self.runs)).reshape(self.shape)


@dataclass(frozen=True)
class Call:
    """It has every input. Of the outputs, it has those that a stage reads, with logits in bounded space."""

    part: str
    step: int  # 0 is the prefill and all before it
    tensors: dict[str, Tensor] = field(default_factory=dict)  # as `in.<name>` and `out.<name>`, in the order seen

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        return self._side("in.")

    @property
    def outputs(self) -> dict[str, np.ndarray]:
        return self._side("out.")

    def _side(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): one.array() for name, one in self.tensors.items() if name.startswith(prefix)}


def jittered(values: np.ndarray, seed: int) -> np.ndarray:
    """Each value moved up or down in its last bit, or not. Zeros stay, since a model may look for tiles of zeros."""
    steps = np.random.default_rng(seed).integers(-1, 2, values.shape, np.int8)
    return np.where(values == 0, values, values + steps * np.spacing(values))
