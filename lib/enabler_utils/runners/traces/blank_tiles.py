"""Tiles of zeros that only fill a batch up, as Phi's processors add them and GenAI may not. Workers use this."""

from dataclasses import replace

import numpy as np

from enabler_utils.runners.traces.calls import Call, Packed

PART, PIXELS = "vision_embeddings", "in.pixel_values"


def real_tiles(pixels: np.ndarray) -> np.ndarray | None:
    """Which tiles show something, or None if all do. Once a mean is taken off, no colour is exactly zero."""
    if pixels.ndim != 4:
        return None
    real = np.asarray(pixels.any(axis=(1, 2, 3)))
    return None if real.all() or pixels.min() >= 0 else real


def without_blank_tiles(call: Call) -> Call:
    if call.part != PART or PIXELS not in call.tensors or (real := real_tiles(call.tensors[PIXELS].array())) is None:
        return call
    by_tile = {name: one for name, one in call.tensors.items() if one.shape[:1] == real.shape}
    return replace(call, tensors=call.tensors | {name: Packed.of(one.array()[real]) for name, one in by_tile.items()})
