"""The picture is scaled to another size, or not taken at all."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from enabler_utils.blocks.settings import ROUNDINGS
from enabler_utils.diagnosis.case import Case, Untestable, if_testable
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.diagnosis.mend.caller import resize_beforehand
from enabler_utils.diagnosis.mend.settings import restore_image_settings, spell_out_image_settings
from enabler_utils.diagnosis.pixels.measure import likeness
from enabler_utils.diagnosis.pixels.replay import Replay, if_replay_fits, reference_replay, replay_to_vary
from enabler_utils.diagnosis.pixels.schemes import CROPPED, PATCHES, area_limits
from enabler_utils.diagnosis.reruns import on_reference_files
from enabler_utils.diagnosis.settings import flatten
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.prototype.vision_encoder import VisionEncoder
from enabler_utils.runners.traces.assembly import PIXELS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import RAISED

_SIZE_WORDS = ("size", "pixels", "tiles", "pinpoints", "splitting", "crops", "patches", "tokens", "slice")
_ORDINARY_SIDE, _ORDINARY_RATIO = 64, 8


def _outcome(case: Case, reference: Replay, candidate: Replay) -> str:
    def sizes(sides: list[Any]) -> str:
        return ", ".join(f"{size[1]}x{size[0]}" for size in sides)

    pair = case.pair
    given = sizes([picture.shape for picture in reference.pictures])
    text = f"{given} becomes {sizes(candidate.sizes)} in the candidate and {sizes(reference.sizes)} in the reference"
    if pair.has(PROMPT_IDS):
        theirs, ours = (int((ids == pair.files.image_token_id).sum()) for ids in pair.get(PROMPT_IDS))
        text += f", so {ours} image tokens against {theirs}" if ours != theirs else ""
    return text


def _rounded(encoder: VisionEncoder, rounding: Callable[[float], int], height: int, width: int) -> tuple[int, int]:
    """The reference's size before it was rounded, rounded in another way."""
    unit, wanted = encoder.token_side, encoder.target_size(height, width)
    by_area = [math.sqrt(limit / (height * width)) for limit in area_limits(encoder).values()]
    by_side = sorted((wanted[0] / height, wanted[1] / width), reverse=unit == 1)
    for scale in (1, *by_area, *by_side):
        exact = [round(side * scale / unit, 9) for side in (height, width)]
        if all(abs(count - size / unit) < 1 for count, size in zip(exact, wanted, strict=True)):
            return max(rounding(exact[0]), 1) * unit, max(rounding(exact[1]), 1) * unit
    return wanted


def _size_changes(case: Case) -> dict[str, tuple[Any, Any]]:
    return {key: values for key, values in case.image_changes.items() if any(word in key for word in _SIZE_WORDS)}


@hypothesis(
    "size_rounding",
    Stage.PROCESSOR,
    prototype="`target_size`",
    genai="`target_size` in visual_language/<family>/classes.cpp. `std::round` rounds a half up. Use "
    "`std::nearbyint`, which rounds it to the even number, as Python does",
    refines=("size_limit", "resize_mode"),  # some other limit gives any size
    given=replay_to_vary,
    costly=True,
)
def size_rounding(case: Case, replay: Replay) -> Explanation | None:
    """The picture's size is rounded in another way."""
    if _size_changes(case):
        raise Untestable("the two folders set different sizes")
    unit = replay.encoder.token_side
    ties = [side for picture in replay.pictures for side in picture.shape[:2] if side % (2 * unit) == unit / 2]
    tie = "".join(f" ({s} / {unit} = {s / unit:g} is a tie, which the reference rounds to even)" for s in ties[:1])
    for name in ("half_up", "down", "up"):
        other = replace(replay, target_size=partial(_rounded, replay.encoder, ROUNDINGS[name]))
        how = f"{name.replace('_', ' ')} to a multiple of {unit}{tie}"
        evidence = f"{_outcome(case, replay, other)}: the candidate rounds {how}"
        if other.sizes != replay.sizes and (finding := if_replay_fits(case, other, evidence)):
            return finding
    return None


size_rounding.repair(resize_beforehand)


@hypothesis(
    "size_limit",
    Stage.PROCESSOR,
    prototype="`target_size`, which must read `self.settings`",
    genai="the export's image settings, and the keys that visual_language/processor_config.cpp reads",
)
def size_limit(case: Case) -> Explanation | None:
    """Another limit on the picture's size gives the candidate's pixels."""
    if not (changes := _size_changes(case)) or not case.fails(PIXELS):
        return None
    source = case.describe_image_changes(changes)
    if replay := if_testable(reference_replay, case):
        settings = case.candidate_files.preprocessor_config
        names = {key.split(".")[0] for key in changes}
        other = replace(replay, settings={name: settings[name] for name in names if settings.get(name) is not None})
        if finding := if_replay_fits(case, other, f"{source}: {_outcome(case, replay, other)}"):
            return finding
    again = None if case.failed[0].same_shape else on_reference_files(case)
    if again and all(check.same_shape for check in again.checks):
        evidence = f"{source}: {case.failed[0].detail}; on the reference's files the shapes are equal"
        return Explanation(evidence, again.decisive.error)
    return None


def _other_limits(replay: Replay) -> Iterator[tuple[str, int, int, Replay]]:
    """Each limit at other values, the nearest first, once for each size that results."""
    settings, seen = replay.encoder.settings, {tuple(replay.sizes)}
    keys = tuple(area_limits(replay.encoder)) or ("size.longest_edge",)
    limits = {key: value for key, value in flatten(settings).items() if key in keys}
    factors = sorted(np.geomspace(1 / 1024, 1024, 2800), key=lambda factor: abs(math.log(factor)))
    for key, configured in limits.items():
        outer, _, inner = key.partition(".")
        for value in dict.fromkeys(max(round(configured * factor), 1) for factor in factors):
            other = replace(replay, settings={outer: {**settings[outer], inner: value} if inner else value})
            if (sizes := tuple(other.sizes)) not in seen:
                seen.add(sizes)
                yield key, configured, value, other


def _could_fill(sizes: list[tuple[int, int]], candidate: np.ndarray, values_per_pixel: float) -> bool:
    if candidate.ndim == 2:
        return math.isclose(sum(map(math.prod, sizes)) * values_per_pixel, candidate.size)
    return tuple(np.max(sizes, axis=0)) == candidate.shape[-2:]


@size_limit.test(Stage.PROCESSOR, given=reference_replay, costly=True)
def _ignored(case: Case, replay: Replay) -> Explanation | None:
    theirs, ours = case.pair.get(PIXELS)
    if theirs.shape == ours.shape:
        if replay.scheme == CROPPED:
            raise Untestable("other limits are tried only where they change the shape, which a crop hides")
        return None
    if replay.encoder.token_side > 1:
        per_pixel = theirs.size / sum(map(math.prod, replay.sizes))
        guesses = [g for g in _other_limits(replay) if _could_fill(g[3].sizes, ours, per_pixel)]
    else:
        guesses = list(_in_whole_tiles(replay, theirs.shape[-1]))
    if not guesses:
        return None
    key, configured, value, other = max(guesses, key=lambda guess: likeness(guess[3].run(), ours))
    evidence = (
        f"{_outcome(case, replay, other)}: the candidate acts as if {key} were about {value}, "
        f"while the image settings say {configured}"
    )
    finding = if_replay_fits(case, other, evidence)
    plain = {"size.shortest_edge": "min_pixels", "size.longest_edge": "max_pixels"}.get(key)
    if finding and plain and replay.scheme == PATCHES and case.candidate.kind.uses_genai_build:
        fix = f"Set {plain} to {configured} beside `size` in the export's image settings. GenAI reads `size` only if "
        return replace(finding, fix=fix + "neither min_pixels nor max_pixels is set")
    return finding


def _in_whole_tiles(replay: Replay, tile: int) -> Iterator[tuple[str, int, int, Replay]]:
    """Limits on a tiled picture are whole tiles."""
    settings = replay.encoder.settings
    if configured := settings["size"].get("longest_edge"):
        for value in sorted({tile * count for count in range(1, 7)} - {configured}):
            yield "size.longest_edge", configured, value, replace(replay, settings={"size": {"longest_edge": value}})


size_limit.repair(restore_image_settings, spell_out_image_settings, resize_beforehand)


@hypothesis("image_refused", Stage.PROCESSOR, prototype="`target_size`, which must keep each side at one unit or more")
def image_refused(case: Case) -> Explanation | None:
    """One side raises on a tiny or very flat picture."""
    if not case.fails(RAISED):
        return None
    sizes = [picture.size for picture in case.pair.probe.pictures]
    listed = ", ".join(f"{width}x{height}" for width, height in sizes)
    if case.compared.reference.failure:
        return Explanation(f"{case.failed[0].detail} ({listed})")
    if all(min(size) >= _ORDINARY_SIDE and max(size) <= _ORDINARY_RATIO * min(size) for size in sizes):
        return None
    if case.run(case.candidate, Probe.ask("ordinary size", card(320, 240), "?", max_new_tokens=1)).failure:
        return None
    return Explanation(f"on {listed}, which the reference takes, {case.failed[-1].detail}; on 320x240 it does not")
