"""Where and how two lists of tiles or pictures differ. Each is [height, width, 3], in levels from 0 to 255."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enabler_utils.core.words import counted
from enabler_utils.diagnosis.patterns import curves, mixes
from enabler_utils.diagnosis.patterns.copies import copies, reshuffled
from enabler_utils.diagnosis.patterns.fit import Fit, Samples, best_of, rms, spans
from enabler_utils.diagnosis.patterns.in_rows import DIFFUSE, NOT_FINITE
from enabler_utils.diagnosis.patterns.optics import optics
from enabler_utils.diagnosis.patterns.regions import region_of
from enabler_utils.diagnosis.pixels.measure import ROUNDING_PEAK, ROUNDING_RMS, Gap

NOISE, EDGES = "noise", "edges"
_PIXELS = 4000


@dataclass(frozen=True)
class Pictures:
    reference: Sequence[np.ndarray]
    candidate: Sequence[np.ndarray]
    noun: str = "tile"

    @cached_property
    def _all_sizes(self) -> list[np.ndarray]:
        sides = zip(self.reference, self.candidate, strict=True)
        return [np.nan_to_num(np.abs(ours - theirs), nan=1e6, posinf=1e6) for theirs, ours in sides]

    @cached_property
    def _rounded(self) -> dict[int, Gap]:
        """The tiles that differ only as two correct resizes do, where another differs by more."""
        gaps = [Gap(float(size.max()), rms(size)) for size in self._all_sizes]
        bound = np.clip(max(gap.peak for gap in gaps) / 4, ROUNDING_PEAK, 2 * ROUNDING_PEAK)
        found = {index: gap for index, gap in enumerate(gaps) if gap.peak <= bound and gap.rms <= ROUNDING_RMS}
        return {index: gap for index, gap in found.items() if not gap.is_exact} if len(found) < len(gaps) else {}

    @cached_property
    def _sizes(self) -> list[np.ndarray]:
        return [size * (index not in self._rounded) for index, size in enumerate(self._all_sizes)]

    @cached_property
    def peak(self) -> float:
        return max(float(size.max()) for size in self._sizes)

    @cached_property
    def _threshold(self) -> float:
        """Above the rounding of a resize, unless the whole error is as small."""
        if self.peak > 2 * ROUNDING_PEAK:
            return ROUNDING_PEAK
        return min(1.5, self.peak / 2) if self._rounded else self.peak / 10

    @cached_property
    def _noise(self) -> float:
        return ROUNDING_RMS if self._rounded else ROUNDING_RMS * self._threshold / ROUNDING_PEAK

    @cached_property
    def _wrong(self) -> dict[int, np.ndarray]:
        masks = (size.max(axis=2) > self._threshold for size in self._sizes)
        return {index: mask for index, mask in enumerate(masks) if mask.any()}

    @cached_property
    def _channels(self) -> np.ndarray:
        return np.max([size.max(axis=(0, 1)) for size in self._sizes], axis=0) > self._threshold

    @cached_property
    def _regions(self) -> dict[int, tuple[str, np.ndarray]]:
        return {index: region_of(wrong) or ("", np.ones_like(wrong)) for index, wrong in self._wrong.items()}

    @cached_property
    def _worst(self) -> int:
        return max(self._wrong, key=lambda index: rms(self._sizes[index]))

    @property
    def equal(self) -> float:
        """The share of values that agree exactly."""
        return float(np.mean([(size < 0.02).mean() for size in self._all_sizes]))

    @property
    def where(self) -> str:
        count, noun = len(self.reference), self.noun
        share = sum(mask.sum() for mask in self._wrong.values()) / sum(size[..., 0].size for size in self._sizes)
        amount = f"{share:.1%}" if share >= 1e-3 else str(sum(mask.sum() for mask in self._wrong.values()))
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
        return best_of(self._fits()) or _texture(
            self.reference[self._worst],
            self.candidate[self._worst],
            self._wrong[self._worst],
            self._regions[self._worst][1],
        )

    def _fits(self) -> Iterator[Fit | None]:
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
        theirs, ours = self.reference[self._worst], self.candidate[self._worst]
        yield copies(theirs, ours, self._noise, "pixel row")
        yield copies(theirs.swapaxes(0, 1), ours.swapaxes(0, 1), self._noise, "pixel column")
        yield reshuffled(Samples(theirs, ours, self._noise))
        yield from optics(theirs, ours, self._noise)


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
            return Fit.impression(
                EDGES,
                f"the error lies along edges: the steepest fifth of the picture has {on_edges:.0%} of it",
            )
        if max(abs(_correlation(error[1:], error[:-1])), abs(_correlation(error[:, 1:], error[:, :-1]))) < 0.25:
            sparse = wrong[region].mean() < 0.1
            size = "scattered single pixels" if sparse else f"a deviation of {error[region].std():.3g} levels"
            return Fit.impression(NOISE, f"the error looks like noise, unrelated from pixel to pixel, with {size}")
    means = ", ".join(f"{mean:+.1f}" for mean in error[region].mean(axis=0))
    words = f"the mean errors of red, green and blue are {means} levels, and the correlation is {likeness:.4f}"
    return Fit.impression(
        DIFFUSE, f"{'the candidate shows something else there' if likeness < 0.5 else 'no simple rule fits'}: {words}"
    )
