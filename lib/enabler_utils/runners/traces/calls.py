"""A call of a sub-model as it happened: its tensors in their own shapes and types. Workers use this: NumPy only."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

_PACKS_BELOW = 1 / 16  # runs for each value
_SMALLEST_PACKED = 32
_SAMPLED, _LARGEST_PALETTE = 1 << 14, 1024  # three channels have 768 levels at most
_SLOT_BITS, _MULTIPLIERS = 22, (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F)
_CHUNK = 1 << 18


class Tensor(Protocol):
    @property
    def dtype(self) -> str: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def array(self) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Packed:
    """A tensor without loss. One that is mostly runs of equal values, as a mask is, keeps only those.

    One that has few different values, as the pixels of an 8-bit picture have, keeps indices into a palette.
    """

    dtype: str
    shape: tuple[int, ...]
    values: np.ndarray
    runs: np.ndarray | None = None
    palette: np.ndarray | None = None

    @classmethod
    def of(cls, array: np.ndarray) -> "Packed":
        flat, dtype, shape = array.reshape(-1), str(array.dtype), tuple(array.shape)
        if flat.size >= _SMALLEST_PACKED:
            bits = np.ascontiguousarray(flat).view(f"u{flat.itemsize}")  # NaN equals itself, and -0 is not 0
            changes = bits[1:] != bits[:-1]
            if np.count_nonzero(changes) < _PACKS_BELOW * flat.size:
                starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
                return cls(dtype, shape, flat[starts], np.diff(starts, append=flat.size))
            if flat.dtype == np.float32 and (indexed := _indexed(bits)):
                return cls(dtype, shape, indexed[0], palette=indexed[1].view(flat.dtype))
        return cls(dtype, shape, flat.copy())  # runners reuse their buffers

    def array(self) -> np.ndarray:
        values = self.values if self.palette is None else self.palette[self.values]
        return (values if self.runs is None else np.repeat(values, self.runs)).reshape(self.shape)


def _indexed(bits: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Indices and their palette, by a hash table: sorting millions of pixels would take seconds."""
    if bits.size < _SAMPLED or len(np.unique(bits[:: bits.size // _SAMPLED | 1])) > _LARGEST_PALETTE:
        return None
    chunks = [slice(start, start + _CHUNK) for start in range(0, bits.size, _CHUNK)]
    for multiplier in map(np.uint32, _MULTIPLIERS):
        table = np.full(1 << _SLOT_BITS, bits[0])
        for chunk in chunks:
            table[_slots(bits[chunk], multiplier)] = bits[chunk]
        palette = np.unique(np.append(table[table != bits[0]], bits[0]))
        if len(palette) > _LARGEST_PALETTE:
            return None
        index_in = np.zeros(len(table), np.uint8 if len(palette) <= 256 else np.uint16)
        index_in[_slots(palette, multiplier)] = np.arange(len(palette))
        indices = np.concatenate([index_in[_slots(bits[chunk], multiplier)] for chunk in chunks])
        if all(np.array_equal(palette[indices[chunk]], bits[chunk]) for chunk in chunks):  # or two share a slot
            return indices, palette
    return None


def _slots(bits: np.ndarray, multiplier: np.uint32) -> np.ndarray:
    return (bits * multiplier) >> np.uint32(32 - _SLOT_BITS)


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
