"""Where and how two lists of tiles or pictures differ. Each is [height, width, 3], in levels from 0 to 255."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from enabler_utils.core.words import counted
from enabler_utils.diagnosis.patterns import curves, mixes
from enabler_utils.diagnosis.patterns.copies import copies, reshuffled
from enabler_utils.diagnosis.patterns.fit import Fit, Samples, best_of, rms, spans
from enabler_utils.diagnosis.patterns.in_rows import DIFFUSE, NOT_FINITE
from enabler_utils.diagnosis.patterns.optics import optics
from enabler_utils.diagnosis.pixels.measure import ROUNDING_PEAK, ROUNDING_RMS, Gap

NOISE, EDGES = "noise", "edges"
_PIXELS = 4000
_DENSE = 0.5


def _only_rounded(sizes: Sequence[np.ndarray]) -> set[int]:
    """The tiles that differ only as two correct resizes do, where another differs by more."""
    gaps = [Gap(float(size.max()), rms(size)) for size in sizes]
    bound = np.clip(max(gap.peak for gap in gaps) / 4, ROUNDING_PEAK, 2 * ROUNDING_PEAK)
    found = [index for index, gap in enumerate(gaps) if gap.peak <= bound and gap.rms <= ROUNDING_RMS]
    return {index for index in found if not gaps[index].is_exact and len(found) < len(gaps)}


class Pictures:
    def __init__(self, reference: Sequence[np.ndarray], candidate: Sequence[np.ndarray], noun: str = "tile") -> None:
        self.reference, self.candidate, self.noun = reference, candidate, noun
        sizes = [np.nan_to_num(np.abs(b - a), nan=1e6, posinf=1e6) for a, b in zip(reference, candidate, strict=True)]
        self.equal = float(np.mean([(size < 0.02).mean() for size in sizes]))  # the share of values that agree exactly
        self._rounded = _only_rounded(sizes)
        self._sizes = [size * (index not in self._rounded) for index, size in enumerate(sizes)]
        self.peak = max(float(size.max()) for size in self._sizes)
        threshold = ROUNDING_PEAK
        if self.peak <= 2 * ROUNDING_PEAK:  # the whole error is as small as the rounding of a resize
            threshold = min(1.5, self.peak / 2) if self._rounded else self.peak / 10
        self._noise = ROUNDING_RMS if self._rounded else ROUNDING_RMS * threshold / ROUNDING_PEAK
        masks = (size.max(axis=2) > threshold for size in self._sizes)
        self._wrong = {index: mask for index, mask in enumerate(masks) if mask.any()}
        self._channels = np.max([size.max(axis=(0, 1)) for size in self._sizes], axis=0) > threshold
        self._regions = {at: _region_of(wrong) or ("", np.ones_like(wrong)) for at, wrong in self._wrong.items()}
        self._worst = max(self._wrong, key=lambda index: rms(self._sizes[index]), default=0)

    @property
    def where(self) -> str:
        count, noun = len(self.reference), self.noun
        wrong = sum(mask.sum() for mask in self._wrong.values())
        amount = f"{share:.1%}" if (share := wrong / sum(size[..., 0].size for size in self._sizes)) >= 1e-3 else wrong
        words = f"{amount} of the pixels differ" + (f", by up to {self.peak:.3g} of 255 levels" * (self.peak < 1e6))
        if self._rounded:
            words = f"apart from the harmless rounding of a resize in {counted(len(self._rounded), noun)}, {words}"
        if not self._channels.all():
            words += f", only in {' and '.join(np.array(mixes.CHANNELS)[self._channels])}"
        alike = defaultdict(list)
        for index, (region, _) in self._regions.items():
            alike[region].append(index)

        def named(indices: Sequence[int]) -> str:
            if len(indices) == count:
                return "the picture" if count == 1 else f"all {count} {noun}s"
            return f"{noun}{'s' * (len(indices) > 1)} {spans(np.array(indices))}"

        if len(alike) > 3:
            return f"{words}, in parts of {named(list(self._wrong))}"
        places = [f"in {region} of {named(at)}" if region else f"in {named(at)}" for region, at in alike.items()]
        if len(self._wrong) == count and set(alike) == {""}:
            return f"{words}, all over {named(alike[''])}"
        return f"{words}, only {', and '.join(places)}"

    def _samples(self, masks: dict[int, np.ndarray]) -> Samples:
        stride = max(sum(int(mask.sum()) for mask in masks.values()) // (4 * _PIXELS), 1) | 1
        given, found = (
            np.concatenate([side[index][mask][::stride] for index, mask in masks.items()])
            for side in (self.reference, self.candidate)
        )
        return Samples(given, found, self._noise).at_most(3 * _PIXELS)

    @cached_property
    def how(self) -> Fit:
        if broken := sum(int((~np.isfinite(pane)).sum()) for pane in self.candidate):
            return Fit(NOT_FINITE, f"there is Inf or NaN in {counted(broken, 'value')}")
        at = self._worst
        theirs, ours = self.reference[at], self.candidate[at]
        return best_of(self._fits(theirs, ours)) or _texture(theirs, ours, self._wrong[at], self._regions[at][1])

    def _fits(self, theirs: np.ndarray, ours: np.ndarray) -> Iterator[Fit | None]:
        whole = self._samples({index: np.ones_like(mask) for index, mask in self._wrong.items()})
        region = self._samples({index: mask for index, (_, mask) in self._regions.items()})
        for samples in (whole, region) if any(words for words, _ in self._regions.values()) else (whole,):
            channels = samples.within(slice(None), self._channels)
            yield curves.constant(channels)
            yield from curves.roundings(channels)
            yield from curves.named_curves(channels)
            yield from mixes.of_channels(samples)
            yield from curves.any_curve(channels)
        if len({pane.shape for pane in self.reference}) == 1 < len(self.reference):
            yield copies(np.stack(self.reference), np.stack(self.candidate), self._noise, self.noun)
        yield curves.constant(self._samples(self._wrong))
        yield copies(theirs, ours, self._noise, "pixel row")
        yield copies(theirs.swapaxes(0, 1), ours.swapaxes(0, 1), self._noise, "pixel column")
        yield reshuffled(Samples(theirs, ours, self._noise))
        yield from optics(theirs, ours, self._noise)


def _lines(wrong: np.ndarray, noun: str, ends: tuple[str, str]) -> tuple[str, np.ndarray] | None:
    hit = wrong.max(axis=1)
    if hit.mean() > 0.75 or wrong[hit].any(axis=0).mean() < 0.9 or wrong[hit].mean() < _DENSE:
        return None
    places, words = np.flatnonzero(hit), f"pixel {noun}{'s' * bool(hit.sum() > 1)}"
    sides = [end for end, marked in zip(ends, (hit, hit[::-1]), strict=True) if marked[: len(places)].all()]
    words = f"the {sides[0]} {len(places)} {words}" if sides else f"{words} {spans(places)}"
    return words, np.broadcast_to(hit[:, None], wrong.shape)


def _region_of(wrong: np.ndarray) -> tuple[str, np.ndarray] | None:
    """For [height, width]: words for the region that holds all wrong pixels, and its mask, if there is one."""
    if rows := _lines(wrong, "row", ("top", "bottom")):
        return rows
    if columns := _lines(wrong.T, "column", ("leftmost", "rightmost")):
        return columns[0], columns[1].T
    height, width = wrong.shape
    down, across = np.arange(height)[:, None], np.arange(width)
    (top, bottom), (left, right) = (np.flatnonzero(wrong.any(axis=axis))[[0, -1]] for axis in (1, 0))
    box = (top <= down) & (down <= bottom) & (left <= across) & (across <= right)
    depth = np.minimum(np.minimum(down, height - 1 - down), np.minimum(across, width - 1 - across))
    border = depth <= depth[wrong].max()
    if min(box.mean(), border.mean()) > 0.7:
        return None
    if border.mean() < box.mean():
        return f"a border of {depth[wrong].max() + 1} pixels", border
    return f"a rectangle of {right - left + 1}x{bottom - top + 1} pixels at x = {left}, y = {top}", box


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.nan_to_num(np.corrcoef(first.ravel(), second.ravel())[0, 1]))


def _texture(reference: np.ndarray, candidate: np.ndarray, wrong: np.ndarray, region: np.ndarray) -> Fit:
    """What the difference picture looks like, where no rule gives it."""
    error = candidate - reference
    likeness = _correlation(reference[region], candidate[region])
    if min(reference.shape[:2]) > 2:
        steepness = np.hypot(*np.gradient(reference, axis=(0, 1))).max(axis=2)[region]
        energy = np.square(error[region]).sum(axis=1)
        on_edges = energy[np.argsort(steepness)[-len(energy) // 5 :]].sum() / energy.sum()
        if on_edges > 0.5 and likeness > 0.8:
            words = f"the error lies along edges: the steepest fifth of the picture has {on_edges:.0%} of it"
            return Fit.impression(EDGES, words)
        if max(abs(_correlation(error[1:], error[:-1])), abs(_correlation(error[:, 1:], error[:, :-1]))) < 0.25:
            sparse = wrong[region].mean() < 0.1
            size = "scattered single pixels" if sparse else f"a deviation of {error[region].std():.3g} levels"
            return Fit.impression(NOISE, f"the error looks like noise, unrelated from pixel to pixel, with {size}")
    means = ", ".join(f"{mean:+.1f}" for mean in error[region].mean(axis=0))
    words = f"the mean errors of red, green and blue are {means} levels, and the correlation is {likeness:.4f}"
    verdict = "the candidate shows something else there" if likeness < 0.5 else "no simple rule fits"
    return Fit.impression(DIFFUSE, f"{verdict}: {words}")
