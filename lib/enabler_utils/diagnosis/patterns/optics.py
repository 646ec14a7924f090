"""One picture is the other blurred, sharpened, moved or shaded. Pictures are [height, width, 3], in levels."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from enabler_utils.diagnosis.patterns.fit import Fit, Samples

FILTER, WARP, SHADING = "filter", "warp", "shading"
_REACH, _PLACES = 4, 2500
_SMALLEST, _LARGEST = 16, 384  # sides, for following a movement from coarse to fine


def optics(reference: np.ndarray, candidate: np.ndarray, noise: float) -> Iterator[Fit | None]:
    if min(reference.shape[:2]) < _SMALLEST:
        return
    random = np.random.RandomState(0)
    down, across = (random.randint(_REACH, side - _REACH, _PLACES) for side in reference.shape[:2])
    samples = Samples(reference[down, across].astype(np.float64), candidate[down, across].astype(np.float64), noise)
    yield _shaded(samples, down / len(reference) - 0.5, across / reference.shape[1] - 0.5)
    yield _filtered(samples, reference, down, across)
    yield _warped(reference[..., 1], candidate[..., 1], noise)


def _moved(right: float, down: float) -> str:
    return f"moved by {round(right, 1) + 0:.1f} pixels right and {round(down, 1) + 0:.1f} down"


def _shaded(samples: Samples, v: np.ndarray, u: np.ndarray) -> Fit | None:
    smooth = np.stack([u**a * v**b for a in range(5) for b in range(5 - a)], axis=1).repeat(3, axis=0)
    x, y = samples.given.reshape(-1, 1), samples.found.ravel()
    fits = []
    for terms, neutral, words in (
        (smooth * x, 1, "a factor from {:.2f} to {:.2f}"),
        (smooth, 0, "an offset from {:+.0f} to {:+.0f} levels"),
    ):
        weights = np.linalg.lstsq(terms, y - x.ravel())[0]
        field, predicted = smooth @ weights, samples.given + (terms @ weights).reshape(-1, 3)
        if np.ptp(field) > 0.3 * np.abs(field).max():
            amounts = words.format(neutral + field.min(), neutral + field.max())
            told = f"the brightness changes smoothly across the picture, by {amounts}"
            fits.append(samples.fit(SHADING, told, predicted))
    return min(fits, key=lambda fit: fit.left, default=None)


def _filtered(samples: Samples, reference: np.ndarray, down: np.ndarray, across: np.ndarray) -> Fit | None:
    offsets = np.indices((2 * _REACH + 1,) * 2).reshape(2, -1) - _REACH
    around = np.stack([reference[down + y, across + x].ravel() for y, x in offsets.T], axis=1).astype(np.float64)
    kernel = np.linalg.solve(around.T @ around + np.eye(around.shape[1]), around.T @ samples.found.ravel())
    if abs(kernel.sum() - 1) > 0.05:
        return None
    centre = offsets @ kernel
    moved = np.hypot(*centre) > 0.15
    waves = np.abs(np.exp(1j * offsets) @ kernel)  # what becomes of detail with a period of six pixels
    effects = [_moved(-centre[1], -centre[0])] if moved else []
    if abs(waves.mean() - 1) > (0.15 if moved else 0):  # a move by a fraction of a pixel blurs a little
        how = "blurred" if waves.mean() < 1 else "sharpened"
        effects.append(f"{how}, so that fine detail has {waves.mean():.0%} of its contrast")
    predicted = (around @ kernel).clip(0, 255).reshape(-1, 3)
    return samples.fit(WARP if moved else FILTER, f"the candidate is the reference {', and '.join(effects)}", predicted)


def _resampled(picture: Image.Image, movement: np.ndarray) -> np.ndarray:
    """`movement` takes places from -1 to 1 to how far away their values come from. NaN where that is outside."""
    half = np.array(picture.size) / 2
    linear = np.eye(2) + movement[:, :2] * half[:, None] / half
    matrix = np.column_stack([linear, half + movement[:, 2] * half - linear @ half]).ravel().tolist()
    how = Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC
    return np.asarray(picture.transform(picture.size, *how, fillcolor=np.nan))


def _warped(reference: np.ndarray, candidate: np.ndarray, noise: float) -> Fit | None:
    """A zoom, a turn and a shift, by Gauss-Newton steps on ever finer copies."""
    movement, (height, width) = np.zeros((2, 3)), reference.shape
    for side in (side for side in (24, 48, 96, 192, _LARGEST) if side < 2 * max(height, width)):
        columns, rows = size = [max(round(length * min(side / max(height, width), 1)), 8) for length in (width, height)]
        given, found = (Image.fromarray(np.float32(one)).resize((columns, rows)) for one in (reference, candidate))
        u, v = np.meshgrid(*((np.arange(length) + 0.5) * 2 / length - 1 for length in size))
        for _ in range(8):
            moved = _resampled(given, movement)
            slopes = [np.gradient(moved, axis=axis) * length / 2 for axis, length in zip((1, 0), size, strict=True)]
            terms = np.stack([slope * place for slope in slopes for place in (u, v, 1)], axis=-1)
            if (inside := np.isfinite(terms).all(axis=-1) & np.isfinite(moved)).mean() < 0.4:
                return None
            movement += np.linalg.lstsq(terms[inside], (np.asarray(found) - moved)[inside])[0].reshape(2, 3)
    wide, tall = 1 / (1 + np.diag(movement))
    turn = np.degrees((movement[1, 0] * height / width - movement[0, 1] * width / height) / 2)
    right, down = -movement[:, 2] * (width / 2, height / 2)
    effects = {
        f"scaled by {wide:.3f} in width and {tall:.3f} in height": max(abs(wide - 1), abs(tall - 1)) > 3e-3,
        f"turned by {turn:.1f} degrees to the left": abs(turn) > 0.2,
        _moved(right, down): np.hypot(right, down) > 0.3,
    }
    # Halved, since two resamplings disagree on the finest detail.
    planes = np.dstack([np.asarray(plane.reduce(2)) for plane in (given, found, Image.fromarray(moved))])
    before, after, predicted = np.split(planes[np.isfinite(planes[..., 2])], 3, axis=1)
    words = f"the candidate is the reference {', '.join(filter(effects.get, effects))}"
    return Samples(before, after, noise).fit(WARP, words, predicted) if any(effects.values()) else None
