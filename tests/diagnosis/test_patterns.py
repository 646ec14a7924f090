"""The general models of an error, on the real photograph and test card, and on rows as a model has them."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from enabler_utils.diagnosis.patterns.copies import in_another_number
from enabler_utils.diagnosis.patterns.curves import keeping_bits
from enabler_utils.diagnosis.patterns.fit import Samples
from enabler_utils.diagnosis.patterns.in_pictures import Pictures
from enabler_utils.diagnosis.patterns.in_rows import how_rows_differ, noise_of, wrong_columns
from enabler_utils.probes.images import PHOTO, card, load_picture

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
PICTURES = {"photo": load_picture(PHOTO).decode()[100:330, 180:480], "card": card(300, 230).decode()}


def random(seed=0):
    return np.random.RandomState(seed)


def by_pillow(change):
    return lambda levels: np.asarray(change(Image.fromarray(levels.astype(np.uint8))), np.float32)


def setting(index, value):
    def change(array):
        changed = array.copy()
        changed[index] = value(array) if callable(value) else value
        return changed

    return change


def framed(levels):
    return np.pad(levels[3:-3, 3:-3], ((3, 3), (3, 3), (0, 0)), constant_values=255)


def zoomed(picture):
    return picture.resize(picture.size, box=(6, 4.6, 294, 225.4))


@pytest.mark.parametrize(("picture", "jitter"), [("photo", 0.1), ("card", 0)])
@pytest.mark.parametrize(
    ("pattern", "words", "change"),
    [
        ("curve", "gamma of 1.3", lambda x: np.rint(255 * (x / 255) ** 1.3)),
        ("curve", "inverted", lambda x: 255 - x),
        ("curve", "clipped above 150", lambda x: x.clip(0, 150)),
        ("curve", "a curve that takes", lambda x: x + 20 * np.sin(x / 25)),
        ("curve", "only in blue", setting(np.s_[..., 2], lambda x: x[..., 2] ** 2 / 255)),
        ("rounding", "steps of 16", lambda x: x // 16 * 16),
        ("mix", "grey", lambda x: (x @ [0.3, 0.6, 0.1])[..., None].repeat(3, axis=2)),
        ("mix", "red = 0.80 red + 0.20 blue", lambda x: x @ np.array([[0.8, 0, 0], [0, 1, 0.3], [0.2, 0, 0.7]])),
        ("constant", "the bottom 7 pixel rows", setting(np.s_[-7:], 255)),
        ("constant", "a border of 3 pixels", framed),
        ("constant", "rectangle of 40x30 pixels at x = 50, y = 20", setting(np.s_[20:50, 50:90], (250, 3, 250))),
        ("curve", "in steps of 4", setting(np.s_[:, ::4], lambda x: 255 - x[:, ::4])),
        ("copies", "pixel rows in reverse order", lambda x: x[::-1]),
        ("filter", "blurred", by_pillow(lambda picture: picture.filter(ImageFilter.GaussianBlur(1)))),
        ("filter", "sharpened", by_pillow(lambda picture: picture.filter(ImageFilter.SHARPEN))),
        ("warp", "moved by 0.5 pixels right", lambda x: (x + np.roll(x, 1, axis=1)) / 2),
        ("warp", "scaled by 1.04", by_pillow(zoomed)),
        ("warp", "3.0 degrees to the left", by_pillow(lambda picture: picture.rotate(3, Image.Resampling.BICUBIC))),
        ("shading", "a factor from 0.", lambda x: x * np.linspace(0.6, 1, x.shape[1])[:, None]),
        ("noise", "deviation of 9.", lambda x: x + random().normal(0, 9.5, x.shape)),
        ("diffuse", "something else", lambda x: x[::-1, ::-1] * np.float32([1, -1, 1]) % 255),
        ("not_finite", "Inf or NaN", setting(np.s_[5, 5], np.nan)),
    ],
)
def test_pictures(picture, jitter, pattern, words, change):
    """The jitter is the rounding of another resize."""
    reference = PICTURES[picture].astype(np.float32)
    resized = (reference + random(1).choice([-1, 0, 1], reference.shape, p=[jitter, 1 - 2 * jitter, jitter])).clip(
        0, 255
    )
    pictures = Pictures([reference], [change(resized).astype(np.float32)])
    told = f"{pictures.where}. {pictures.how}"
    assert (pictures.how.pattern, words in told) == (pattern, True), told


def test_a_tile_that_is_a_copy_of_another():
    tiles = [PICTURES["photo"][:100, left : left + 100].astype(np.float32) for left in (0, 100, 200)]
    pictures = Pictures(tiles, [tiles[0], tiles[1], tiles[0]])
    assert "only in tile 2" in pictures.where
    assert "tile 2 holds 0" in str(pictures.how)


ROWS = (random().normal(0.1, 1, (96, 32)) * random(1).uniform(0.5, 2, (96, 1))).astype(np.float32)
OTHER = random(2).normal(size=(10, 32)).astype(np.float32)


def told_of(reference, candidate):
    noise = noise_of(reference, 1e-4)
    rows = np.abs(candidate - reference).max(axis=1) > 3 * noise
    columns = wrong_columns(reference[rows], candidate[rows], noise)
    return how_rows_differ(Samples(reference, candidate, noise), rows, columns, {"the other": OTHER})


def normed(rows):
    return (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("pattern", "words", "change"),
    [
        ("curve", "through tanh", np.tanh),
        ("curve", "the reference is the candidate capped softly, as 9 *", lambda x: 9 * np.arctanh(x / 9)),
        ("curve", "clipped below 0", lambda x: x.clip(0)),
        ("curve", "SiLU", lambda x: x / (1 + np.exp(-x))),
        ("curve", "a curve that takes", lambda x: np.where(x > 0, x, x / 10)),
        ("rounding", "bf16", lambda x: keeping_bits(x, 8)),
        ("rounding", "steps of 0.05", lambda x: np.rint(x * 20) / 20),
        ("rounding", "for each row", lambda x: np.rint(x / (s := np.abs(x).max(axis=1, keepdims=True) / 127)) * s),
        ("constant", "holds 0 throughout", setting(np.s_[:, 8:12], 0)),
        ("constant", "one and the same vector", setting(np.s_[40:], lambda x: x.mean(axis=0))),
        ("scaling", "a length of 1", lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)),
        ("scaling", "each feature has a factor of its own, 1 to 2", lambda x: x * np.linspace(1, 2, 32)),
        ("scaling", "after a layer norm", lambda x: normed(x) * np.linspace(1, 2, 32) + 0.1),
        ("copies", "rows, moved by +2", lambda x: np.roll(x, 2, axis=0)),
        ("copies", "8 by 12, transposed", lambda x: x.reshape(8, 12, -1).swapaxes(0, 1).reshape(x.shape)),
        ("copies", "all copies of its row 3", setting(np.s_[50:60], lambda x: x[3])),
        ("copies", "rows 2 to 5 of the other", setting(np.s_[:4], OTHER[2:6])),
        ("copies", "features in reverse order", lambda x: x[:, ::-1]),
        ("copies", "a permutation: feature", lambda x: x[:, random().permutation(32)]),
        ("copies", "wrong reshape", lambda x: x.T.reshape(x.shape)),
        ("mix", "0.25 of row n-1, 0.75 of row n", lambda x: 0.75 * x + 0.25 * np.roll(x, 1, axis=0)),
        ("mix", "one and the same direction", lambda x: x + x[:, :1] * OTHER[0]),
        ("mix", "rotation", lambda x: x @ np.linalg.qr(random().normal(size=(32, 32)))[0]),
        ("mix", "one matrix for all rows", lambda x: x @ random().normal(size=(32, 32))),
        ("diffuse", "grows", lambda x: x + np.linspace(0.01, 0.2, 96)[:, None] * random(3).normal(size=x.shape) * x),
        ("diffuse", "unrelated", lambda x: random(3).normal(0, 0.01, x.shape)),
        ("diffuse", "no simple rule", lambda x: x + np.tanh(x @ random().normal(size=(32, 32))) / 10),
    ],
)
def test_rows(pattern, words, change):
    found = told_of(ROWS, change(ROWS * random(4).normal(1, 1e-6, ROWS.shape)).astype(np.float32))
    assert (found.pattern, words in str(found)) == (pattern, True), found


@pytest.mark.parametrize("shape", [(1, 64), (2, 8), (5, 64), (30, 64), (65, 64), (80, 64), (400, 16)])
def test_no_rule_is_found_in_noise(shape):
    for seed in range(10):
        reference = random(seed).normal(size=shape).astype(np.float32)
        candidate = reference + random(seed + 99).normal(0, 10.0 ** -(seed % 3), shape).astype(np.float32)
        assert told_of(reference, candidate).pattern == "diffuse"


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("times 2", lambda x: x * 2),
        ("clipped above 20", lambda x: x.clip(0, 20)),
        ("modulo 16", lambda x: x % 16),
        ("plus 3", setting(np.s_[30:], lambda x: x[30:] + 3)),
        ("off by 1 to 2", lambda x: x + (x % 7 == 3) + 2 * (x % 11 == 0)),
    ],
)
def test_integers(words, change):
    positions = np.arange(50)[:, None]
    assert words in str(told_of(positions, change(positions)))


def test_rows_in_another_number():
    assert "lacks the reference's 7, 15, 23, ... 95, in steps of 8" in str(
        in_another_number(ROWS, np.delete(ROWS, np.s_[7::8], axis=0), 1e-4)
    )
    assert in_another_number(ROWS, OTHER, 1e-4) is None
