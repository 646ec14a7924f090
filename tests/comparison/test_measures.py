import numpy as np
import pytest
from PIL import Image

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.images import card
from enabler_utils.verdict.measures import Distance, measure_tensors
from enabler_utils.verdict.stages.processor import is_rounding, level_size
from enabler_utils.verdict.tolerance import DEFAULT
from support import tiny

ROWS = np.random.RandomState(0).randn(2000, 64).astype(np.float32)


def check_tensors(*arguments):
    found = measure_tensors(*arguments)
    return DEFAULT.check(found) if isinstance(found, Distance) else found


def changed(row, value):
    rows = ROWS.copy()
    rows[row] = value
    return rows


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        (ROWS * np.float32(1 + 1e-6), "match"),
        (ROWS * np.float32(1.001), "diverged"),  # cosine 1
        (changed(1234, ROWS[1234] * 1.001), "diverged"),  # one row in 2000
        (changed(5, np.nan), "diverged"),
        (ROWS[:-1], "diverged"),
        (ROWS.reshape(64, 2000), "diverged"),
    ],
)
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_floats_are_judged_row_by_row_at_any_scale(candidate, verdict, scale):
    assert check_tensors("a", ROWS * np.float32(scale), candidate * np.float32(scale)).verdict == verdict


def test_nan_on_both_sides_is_no_match():
    assert check_tensors("a", changed(5, np.nan), changed(5, np.nan)).verdict == "blocked"


def test_rounding_is_told_from_small_faults():
    files = ModelFiles(tiny.export("llava"))
    level, picture = level_size(files).astype(np.float32)[:, None, None], Image.fromarray(card(200, 130).decode())

    def resized(method, mode="L"):
        bands = [np.array(band.convert(mode).resize((64, 64), method), np.float32) for band in picture.split()]
        return (np.stack(bands) * level - 1.7)[None]

    reference = resized(Image.Resampling.BICUBIC)
    unrounded = resized(Image.Resampling.BICUBIC, "F")
    assert is_rounding(reference, unrounded, files)
    assert not is_rounding(reference, resized(Image.Resampling.LANCZOS), files)
    assert not is_rounding(reference, reference + level, files)  # a mean off by exactly one level
    assert not is_rounding(reference, unrounded + 0.4 * level, files)
    assert not is_rounding(reference, reference * np.float32(255 / 256), files)
