"""Preprocessing done again with one thing changed, to see whether that gives the candidate's pixels."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from enabler_utils.blocks import Patches
from enabler_utils.diagnosis.case import Case, Explanation, Untestable, if_testable, once_per_case
from enabler_utils.diagnosis.pixels.colours import other_colours
from enabler_utils.diagnosis.pixels.filters import FILTERS, pillow_name
from enabler_utils.diagnosis.pixels.measure import Pixels, comparable_pixels, likeness, wrong_pixels
from enabler_utils.diagnosis.pixels.schemes import SCHEMES, encoder_for, framed_area
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.prototype.vision_encoder import VisionEncoder
from enabler_utils.runners.traces.assembly import join_padded

RESIZE_FILTER = "resize_filter"
_SAME_SCENE = 0.6  # the least correlation between two filters on the finest texture
_SAME_PIXELS = 1 - 1e-9
# In values. A picture is larger before its crop than after it, and a sliver far larger.
_MOST_GROWTH, _ALWAYS_ALLOWED = 8, 1 << 24


@dataclass(frozen=True)
class Replay:
    files: ModelFiles
    pictures: list[np.ndarray]
    scheme: str
    explained: int = 0  # the number of values in the larger of the tensors that it is to explain
    filter: str | None = None  # None is the configured one
    settings: dict[str, Any] = field(default_factory=dict)  # in place of the configured ones
    target_size: Callable[[int, int], tuple[int, int]] | None = None

    def _allow(self, values: int) -> None:
        if values > max(_MOST_GROWTH * self.explained, _ALWAYS_ALLOWED):
            raise ValueError("The replay would make far more than the tensors that it is to explain.")

    @property
    def encoder(self) -> VisionEncoder:
        encoder = encoder_for(self.scheme, self.files, self.settings)
        configured = encoder.resize

        def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
            self._allow(3 * height * width)
            self._allow(3 * len(image) * width - image.size)  # between the two passes
            resized = (FILTERS[self.filter] if self.filter else configured)(image, height, width)
            is_final = resized.dtype == np.uint8 or isinstance(encoder.blocks.layout, Patches)
            return resized if is_final else (resized + 0.5).astype(np.uint8)

        vars(encoder)["resize"] = resize
        if self.target_size:
            vars(encoder)["target_size"] = self.target_size
        return encoder

    @property
    def filter_name(self) -> str:
        return self.filter or pillow_name(self.encoder.settings["resample"])

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """The height and width to which each picture is scaled first."""
        encoder = self.encoder
        return [encoder.target_size(*picture.shape[:2]) for picture in self.pictures]

    def run(self) -> np.ndarray:
        """In the layout of a trace. Empty where the scheme does not fit the model's settings or the tensors' size."""
        pieces: list[np.ndarray] = []
        try:
            encoder = self.encoder
            for picture in self.pictures:
                self._allow(3 * framed_area(encoder, *picture.shape[:2]))
                pixels = encoder.preprocess(picture).inputs["pixel_values"]
                pieces.append(pixels.reshape(-1, *pixels.shape[-3:]) if pixels.ndim > 2 else pixels)
                self._allow(sum(map(len, pieces)) * math.prod(np.max([one.shape[1:] for one in pieces], axis=0)))
        except (KeyError, TypeError, ValueError, ZeroDivisionError, BadInput):
            return np.zeros(0)
        return join_padded(pieces)

    def with_best_filter(self, wanted: np.ndarray) -> tuple["Replay", np.ndarray]:
        """The filter whose result is most like `wanted`, whatever the constants of normalisation."""
        best, best_pixels = self, self.run()
        best_likeness = likeness(best_pixels, wanted)
        for name in FILTERS if best_likeness > _SAME_SCENE else ():
            if best_likeness > _SAME_PIXELS:
                break
            if name != self.filter_name:
                pixels = (other := replace(self, filter=name)).run()
                if (found := likeness(pixels, wanted)) > best_likeness:
                    best, best_pixels, best_likeness = other, pixels, found
        return best, best_pixels


@once_per_case
def reference_replay(case: Case) -> Replay | None:
    """The replay that gives the reference's pixels. None where the pixels agree."""
    if (pixels := wrong_pixels(case)) is None:
        return None
    if case.pair.probe.videos_in_context(case.pair.index):
        raise Untestable("the preprocessing of a video is not replayed")
    pictures = [picture.decode() for picture in case.pair.probe.pictures_in_context(case.pair.index)]
    tried, explained = [], max(pixels.reference.size, pixels.candidate.size)
    for replay in (Replay(case.reference_files, pictures, scheme, explained) for scheme in SCHEMES):
        if pixels.agree(replayed := replay.run(), pixels.reference):
            return replay
        tried.append((likeness(replayed, pixels.reference), replay))
    # The settings name a filter, and each library has its own kind of it.
    replay, replayed = max(tried, key=lambda found: found[0])[1].with_best_filter(pixels.reference)
    if pixels.agree(replayed, pixels.reference):
        return replay
    raise Untestable("no known way of preprocessing gives the reference's own pixels")


def _without_other_filter(pixels: Pixels, replay: Replay) -> Pixels | None:
    """With the replay in the reference's place, if the candidate is nearest to another filter than the replay's."""
    best, replayed = replay.with_best_filter(pixels.candidate)
    if best is replay:
        return None
    configured = f"{replay.filter_name} (resample {replay.encoder.settings['resample']:d})"
    evidence = f"the candidate resizes with {best.filter_name}, and the reference with {configured}"
    return pixels.without(RESIZE_FILTER, evidence, reference=replayed)


@once_per_case
def other_filter(case: Case) -> Pixels | None:
    """The pixels once the reference takes the filter that is nearest to the candidate. None if that is its own."""
    pixels, replay = comparable_pixels(case), reference_replay(case)
    return _without_other_filter(pixels, replay) if pixels and replay else None


def replay_to_vary(case: Case) -> Replay | None:
    """The reference's replay, unless another filter alone explains the pixels. That spares a search of geometries."""
    replay, rest, pixels = reference_replay(case), if_testable(other_filter, case), wrong_pixels(case)
    return None if pixels and rest and pixels.agree_far_better(rest.reference, rest.candidate) else replay


def if_replay_fits(case: Case, replay: Replay, evidence: str) -> Explanation | None:
    """Holds if the replay gives the candidate's pixels, be it with another filter or other colours as well."""
    if (pixels := wrong_pixels(case)) is None or pixels.agree(replayed := replay.run(), pixels.reference):
        return None
    if finding := pixels.finding(evidence, replayed, pixels.candidate):
        return finding
    if likeness(replayed, pixels.candidate) <= max(likeness(pixels.reference, pixels.candidate), _SAME_SCENE):
        return None
    redone = replace(pixels, reference=replayed)
    rest = _without_other_filter(redone, replay)
    if rest and (finding := pixels.finding(evidence, rest.reference, rest.candidate, **rest.undone)):
        return finding
    for start in filter(None, (redone, rest)):
        with contextlib.suppress(Untestable):
            if rest := other_colours(case, start):
                return pixels.finding(evidence, rest.reference, rest.candidate, **rest.undone)
    return None
