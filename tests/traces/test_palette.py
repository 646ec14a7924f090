"""Pixels take a half or a quarter of their space, and lose no bit."""

import numpy as np
import pytest

from enabler_utils.runners.traces.calls import _MULTIPLIERS, Call, Packed, _slots
from enabler_utils.runners.traces.stored import Recording
from enabler_utils.runners.traces.trace import Trace

LEVELS = np.random.default_rng(0).integers(0, 256, (2, 3, 300, 300)).astype(np.float32) / 255
BY_CHANNEL = (LEVELS - np.float32([0.48, 0.46, 0.41])[:, None, None]) / np.float32([0.27, 0.26, 0.28])[:, None, None]


def same_bits(ours, theirs):
    return (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())


@pytest.mark.parametrize(("pixels", "share"), [(2 * LEVELS - 1, 0.26), (BY_CHANNEL, 0.51)])
def test_stored_pixels_are_small_and_exact(tmp_path, pixels, share):
    call = Call("vision_embeddings", 0, {"in.pixel_values": Packed.of(pixels)})
    trace = Trace.store(tmp_path / "t", "optimum", "p", [Recording([call], [1], "a", False, True)], {}, None)
    assert same_bits(trace.turns[0].calls[0].inputs["pixel_values"], pixels)
    assert (tmp_path / "t" / "tensors.safetensors").stat().st_size < share * pixels.nbytes


def test_a_few_odd_values_are_kept():
    pixels = BY_CHANNEL.copy()
    pixels.flat[[1, 2, 3, 4, 5]] = np.nan, -0.0, 0.0, np.inf, np.nextafter(pixels.flat[5], np.float32(9))
    assert same_bits(Packed.of(pixels).array(), pixels)


def test_values_that_share_a_slot_of_the_hash_table_stay_apart():
    pixels = 2 * LEVELS - 1
    candidates = np.arange(1 << 24, dtype=np.uint32)
    slots = [_slots(bits, np.uint32(_MULTIPLIERS[0])) for bits in (candidates, pixels.ravel()[:1].view(np.uint32))]
    pixels.flat[7] = candidates[slots[0] == slots[1]].view(np.float32)[0]
    packed = Packed.of(pixels)
    assert packed.palette is not None and same_bits(packed.array(), pixels)


def test_many_values_that_the_sample_misses_are_kept():
    pixels = np.tile(2 * LEVELS - 1, (2, 1, 1, 1))
    pixels.flat[:5000] = np.random.default_rng(1).random(5000)
    assert same_bits(Packed.of(pixels).array(), pixels)
