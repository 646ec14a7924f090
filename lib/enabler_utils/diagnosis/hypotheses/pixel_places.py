"""The right pixels in other places."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from enabler_utils.core.words import some_of
from enabler_utils.diagnosis.case import Case, Explanation, if_testable
from enabler_utils.diagnosis.hypothesis import Cause, hypothesis
from enabler_utils.diagnosis.patterns.copies import reordered
from enabler_utils.diagnosis.pixels.measure import (
    Pixels,
    comparable_pixels,
    comparable_tiles,
    likeness,
    planes,
    wrong_pixels,
)
from enabler_utils.diagnosis.pixels.replay import Replay, if_replay_fits, replay_to_vary
from enabler_utils.diagnosis.pixels.schemes import SCHEMES
from enabler_utils.runners.traces.assembly import PIXELS
from enabler_utils.runners.traces.turn import Stage

_CROPS = "`preprocess`, where it crops or pads"
_IN_PLACE = 0.98  # a correlation this high leaves no room for a turned or scrambled picture
Transforms = dict[str, Callable[[np.ndarray], np.ndarray]]  # of [height, width, 3]
_TURNS: Transforms = {
    "mirrored left to right": lambda image: image[:, ::-1],
    "flipped upside down": lambda image: image[::-1],
    "turned by 180 degrees": lambda image: image[::-1, ::-1],
    "turned 90 degrees to the left": np.rot90,
    "turned 90 degrees to the right": lambda image: np.rot90(image, -1),
    "transposed": lambda image: image.swapaxes(0, 1),
    "transposed along the other diagonal": lambda image: image[::-1, ::-1].swapaxes(0, 1),
}
_MISREADINGS: Transforms = {
    "interleaved values read as planes": lambda image: np.moveaxis(image.reshape(3, *image.shape[:2]), 0, -1),
    "planes read as interleaved values": lambda image: np.moveaxis(image, -1, 0).reshape(image.shape),
    "rows read with width and height exchanged": lambda image: image.reshape(image.shape[1], image.shape[0], 3),
}


def _in_each_tile(transforms: Transforms, case: Case) -> Explanation | None:
    if (pixels := if_testable(comparable_tiles, case)) is None:  # left to the test on the whole picture
        return None

    def apply(name: str, before_normalizing: bool, tiles: np.ndarray) -> np.ndarray:
        source = pixels.levels(tiles) if before_normalizing else tiles
        moved = np.stack([np.moveaxis(transforms[name](np.moveaxis(tile, 0, -1)), -1, 0) for tile in source])
        return pixels.normalized(moved) if before_normalizing else moved

    theirs, ours = pixels.reference, pixels.candidate
    for name, before in product(transforms, (False, True)):
        evidence = f"in {some_of(len(ours), len(ours), 'tile')}, the pixels are the reference's, {name}"
        is_likely = pixels.agree(apply(name, before, theirs[:1]), ours[:1])
        if is_likely and (finding := pixels.finding(evidence, apply(name, before, theirs), ours)):
            return finding
    return None


def _in_the_picture(transforms: Transforms, case: Case) -> Explanation | None:
    pixels = wrong_pixels(case)
    if not pixels or likeness(pixels.reference, pixels.candidate) > _IN_PLACE or not (replay := replay_to_vary(case)):
        return None

    def changed(name: str) -> Replay:
        return replace(replay, pictures=[np.ascontiguousarray(transforms[name](one)) for one in replay.pictures])

    name = max(transforms, key=lambda name: likeness(changed(name).run(), pixels.candidate))
    return if_replay_fits(case, changed(name), f"the candidate starts from the picture {name}")


orientation = Cause("orientation", "The pixels are equal after a flip or a turn.")
orientation.test(Stage.PROCESSOR, prototype="`preprocess`")(partial(_in_each_tile, _TURNS))
orientation.test(Stage.PROCESSOR, costly=True)(partial(_in_the_picture, _TURNS))


@hypothesis(Stage.PROCESSOR, prototype="`normalize`, which puts channels first")
def pixel_layout(case: Case) -> Explanation | None:
    """Planes are read as interleaved values or the reverse, or a patch is flattened in another order."""
    if (pixels := if_testable(comparable_pixels, case)) is None or pixels.reference.ndim != 2:
        return _in_each_tile(_MISREADINGS, case)
    columns, words = reordered(pixels.reference.T, pixels.candidate.T)
    return pixels.finding(f"the values within each patch {words}", pixels.reference, columns.T)


pixel_layout.test(Stage.PROCESSOR, prototype="`preprocess`", costly=True)(partial(_in_the_picture, _MISREADINGS))


@hypothesis(Stage.PROCESSOR, prototype="`preprocess`, where it splits", given=comparable_pixels)
def tile_order(_: Case, pixels: Pixels) -> Explanation | None:
    """The same tiles or patches are in another order."""
    rows, words = reordered(pixels.reference, pixels.candidate)
    return pixels.finding(f"the {len(rows)} {'tiles' if rows.ndim == 4 else 'patches'} {words}", pixels.reference, rows)


def _likely_shifts(reference: np.ndarray, candidate: np.ndarray) -> list[tuple[int, int]]:
    """The peaks of the phase correlation of two planes, as (down, right)."""
    sides = np.array(reference.shape)
    theirs, ours = (np.fft.rfft2(plane - plane.mean(), 2 * sides) for plane in (reference, candidate))
    peaks = np.fft.irfft2((cross := ours * theirs.conj()) / (np.abs(cross) + 1e-9), 2 * sides).ravel()
    places = np.unravel_index(sorted(np.argpartition(-peaks, 8)[:8], key=lambda at: -peaks[at]), 2 * sides)
    return [(down, right) for down, right in ((np.transpose(places) + sides) % (2 * sides) - sides).tolist()]


def _overlap(tile: np.ndarray, down: int, right: int) -> np.ndarray:
    height, width = tile.shape[-2:]
    return planes(tile[None, :, max(down, 0) : height + min(down, 0), max(right, 0) : width + min(right, 0)])


@hypothesis(Stage.PROCESSOR, prototype=_CROPS, given=comparable_tiles, costly=True)
def crop_shift(_: Case, pixels: Pixels) -> Explanation | None:
    """The pixels are equal after a shift by whole pixels."""
    shifts: dict[tuple[int, int], None] = {}
    overlaps = []
    for theirs, ours in zip(pixels.reference, pixels.candidate, strict=True):
        if pixels.agree(theirs[None], ours[None]):
            continue
        for down, right in [*shifts, *_likely_shifts(theirs[1], ours[1])]:
            first, second = _overlap(theirs, -down, -right), _overlap(ours, down, right)
            # A sliver, or a plain colour, would agree under many shifts.
            is_telling = first.size > theirs.size / 8 and (shifts or pixels.levels(first).std(axis=2).max() > 5)
            if is_telling and pixels.agree(first, second):
                shifts[down, right] = None
                overlaps.append((first, second))
                break
        else:
            return None
    listed = "; ".join(f"x = {right:+d}, y = {down:+d}" for down, right in list(shifts)[:3])
    evidence = f"in {some_of(len(overlaps), len(pixels.reference), 'tile')}, the picture is shifted by {listed} pixels"
    return pixels.finding(evidence, *np.concatenate(overlaps, axis=3)) if overlaps else None


@hypothesis(Stage.PROCESSOR, prototype="`preprocess`", given=replay_to_vary, costly=True)
def resize_mode(case: Case, replay: Replay) -> Explanation | None:
    """The picture is stretched, cropped or padded where the reference does another of these."""
    for scheme in (scheme for scheme in SCHEMES if scheme != replay.scheme):
        evidence = f"the candidate's picture is {scheme}, where the reference's is {replay.scheme}"
        if finding := if_replay_fits(case, replace(replay, scheme=scheme), evidence):
            return finding
    return None


@hypothesis(Stage.PROCESSOR, prototype="`preprocess`, where it sets the inputs beside the pixels")
def tile_metadata(case: Case) -> Explanation | None:
    """The pixels agree, and a mask, a grid or an aspect ratio beside them does not."""
    evidence = "the pixels agree, and only what describes them differs: " + "; ".join(c.detail for c in case.failed)
    return Explanation(evidence) if case.fails_only("processor/") and not case.fails(PIXELS) else None
