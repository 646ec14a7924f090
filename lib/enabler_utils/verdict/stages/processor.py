"""What enters the vision model."""

from dataclasses import replace

import numpy as np

from enabler_utils.core.words import amount, some_of
from enabler_utils.models.files import ModelFiles
from enabler_utils.runners.traces.assembly import PIXELS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.measures import Measurement, measure_tensors
from enabler_utils.verdict.pair import TurnPair

RESIZE_ROUNDING = "resize_rounding"
# In 8-bit levels. A separable resize rounds twice, so a few pixels may be off by two. See docs/how-it-works.md.
_MAX_LEVELS, _MAX_SHARE_PAST_ONE_LEVEL, _MAX_SHARE_CHANGED = 2.01, 0.02, 0.8
_MAX_SHARE_LINEAR = 0.25
_USUAL_DEVIATIONS = (0.5, (0.26862954, 0.26130258, 0.27577711), (0.229, 0.224, 0.225))  # SigLIP, CLIP, ImageNet


def level_size(files: ModelFiles) -> np.ndarray:
    """How far one 8-bit level moves a normalised pixel, per channel."""
    config = files.preprocessor_config
    rescale = (config.get("rescale_factor") or 1 / 255) if config.get("do_rescale") is not False else 1
    deviation = (config.get("image_std") or 1) if config.get("do_normalize") is not False else 1
    return np.broadcast_to(rescale / np.asarray(deviation, np.float64), 3)


def by_channel(pixels: np.ndarray) -> np.ndarray:
    """[3, values], for tiles and for flattened patches alike."""
    return np.moveaxis(pixels.reshape(len(pixels), 3, -1), 1, 0).reshape(3, -1)


def is_rounding(reference: np.ndarray, candidate: np.ndarray, files: ModelFiles) -> bool:
    """Whether pixels differ only as two correct resizes do: by about a level, and not by a wrong constant."""
    if reference.shape != candidate.shape or reference[0].size % 3:
        return False
    is_sequence = reference.ndim < 4  # of patches, whose channels may come last
    splits = (by_channel, lambda pixels: pixels.reshape(-1, 3).T)[: 1 + is_sequence]
    return any(_is_rounding(split(reference), split(candidate), files) for split in splits)


def _level_size_in(reference: np.ndarray, files: ModelFiles) -> np.ndarray:
    """Where the files leave the deviation to the processor's class, the usual one on whose levels all values lie."""
    size, config = level_size(files), files.preprocessor_config
    if not config.get("image_std") and config.get("do_normalize") is not False:
        gaps = [np.diff(np.unique(channel[channel != 0])) for channel in reference]  # empty tiles are zero
        for levels in (size / deviation for deviation in _USUAL_DEVIATIONS):
            steps = np.concatenate([gap / level for gap, level in zip(gaps, levels, strict=True)])
            if len(steps) and np.abs(steps - np.rint(steps)).max() < 0.01:
                return levels
    return size


def _is_rounding(reference: np.ndarray, candidate: np.ndarray, files: ModelFiles) -> bool:
    for theirs, ours, level in zip(reference, candidate, _level_size_in(reference, files), strict=True):
        levels = (ours - theirs) / np.float32(level)
        size = np.abs(levels)
        if not size.max() <= _MAX_LEVELS or (size > 1.01).mean() > _MAX_SHARE_PAST_ONE_LEVEL:
            return False
        if np.abs(levels - np.rint(levels)).max() < 0.01:  # both sides keep 8 bits
            if (size > 0.5).mean() > _MAX_SHARE_CHANGED:
                return False
        elif _share_explained_by_a_line(theirs, levels) > _MAX_SHARE_LINEAR:
            return False
    return bool(np.abs(candidate - reference).max() > 0.01 * level_size(files).min())


def _share_explained_by_a_line(values: np.ndarray, errors: np.ndarray) -> float:
    centred = values.astype(np.float64) - values.mean()
    slope_part = float(centred @ errors) ** 2 / max(float(centred @ centred), 1e-30)
    return (len(errors) * float(errors.mean()) ** 2 + slope_part) / float(np.square(errors, dtype=np.float64).sum())


def _measure_pixels(pair: TurnPair, key: str) -> Measurement:
    """Pixels have a unit of their own, the 8-bit level. Only what is far below one is left to the tolerance."""
    reference, candidate = pair.get(key)
    found = measure_tensors(key, reference, candidate)
    if isinstance(found, Check):
        if not found.same_shape and pair.has(PROMPT_IDS):
            theirs, ours = (int((ids == pair.files.image_token_id).sum()) for ids in pair.get(PROMPT_IDS))
            counts = f", which makes {ours} image tokens against {theirs}" if ours and ours != theirs else ""
            return replace(found, detail=found.detail + counts)
        return found
    difference = np.abs(candidate - reference)
    largest = by_channel(difference).max(axis=1) if reference[0].size % 3 == 0 else difference.max()
    if (levels := float((largest / level_size(pair.files)).max())) < 0.01:
        return found
    if is_rounding(reference, candidate, pair.files):
        detail = f"the pixels differ by at most {levels:.1f} of 255 levels, as 8-bit rounding in a resize does"
        return Check(key, Verdict.CLOSE, detail, found.worst, harmless=RESIZE_ROUNDING)
    by_row = difference.reshape(len(difference), -1).max(axis=1)
    wrong, rounded = np.flatnonzero(by_row > 0.01 * level_size(pair.files).min()), 0
    if reference.ndim == 4:
        rounded = sum(is_rounding(reference[[tile]], candidate[[tile]], pair.files) for tile in wrong)
        rounded *= rounded < len(wrong)
    where = some_of(len(wrong) - rounded, len(reference), "tile" if reference.ndim == 4 else "patch")
    detail = f"the pixels differ in {where}, by up to {levels:.3g} of 255 levels (an error of {amount(found.worst)})"
    detail += f", and in {rounded} more by the harmless rounding of a resize" * bool(rounded)
    return Check(key, Verdict.DIVERGED, detail, found.worst)


def compare(pair: TurnPair) -> list[Measurement]:
    if not pair.has_pictures:
        return [Check(PIXELS, Verdict.NOT_APPLICABLE, "no image")]
    if not pair.has(PIXELS):
        return [pair.not_observed(PIXELS)]
    keys = sorted(pair.shared(Stage.PROCESSOR), key=lambda key: key != PIXELS)
    return [_measure_pixels(pair, key) if key == PIXELS or "pixel_values" in key else pair.measure(key) for key in keys]
