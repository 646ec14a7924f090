"""The picture is scaled to another size, or not taken at all."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from enabler_utils.blocks.settings import ROUNDINGS
from enabler_utils.diagnosis.case import Case, Explanation, Untestable, if_testable
from enabler_utils.diagnosis.hypothesis import hypothesis
from enabler_utils.diagnosis.mend.caller import resize_beforehand
from enabler_utils.diagnosis.mend.files import restore_image_settings, spell_out_image_settings
from enabler_utils.diagnosis.pixels.measure import likeness
from enabler_utils.diagnosis.pixels.replay import Replay, if_replay_fits, reference_replay, replay_to_vary
from enabler_utils.diagnosis.pixels.schemes import CROPPED, PATCHES, area_limits
from enabler_utils.diagnosis.settings import flatten
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.prototype.vision_encoder import VisionEncoder
from enabler_utils.runners.traces.assembly import PIXELS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import RAISED

_SIZE_WORDS = ("size", "pixels", "tiles", "pinpoints", "splitting", "crops", "patches", "tokens", "slice")
_ORDINARY_SIDE, _ORDINARY_RATIO = 64, 8


def _outcome(case: Case, reference: Replay, candidate: Replay) -> str:
    sides = ([picture.shape for picture in reference.pictures], candidate.sizes, reference.sizes)
    given, made, wanted = (", ".join(f"{size[1]}x{size[0]}" for size in sizes) for sizes in sides)
    theirs, ours = case.placeholders
    tokens = f", so {ours} image tokens against {theirs}" * (ours != theirs)
    return f"{given} becomes {made} in the candidate and {wanted} in the reference{tokens}"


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


@hypothesis(
    Stage.PROCESSOR,
    prototype="`target_size`",
    genai="`target_size` in visual_language/<family>/classes.cpp. `std::round` rounds a half up. Use "
    "`std::nearbyint`, which rounds it to the even number, as Python does",
    refines=("size_limit", "resize_mode"),  # some other limit gives any size
    given=replay_to_vary,
    costly=True,
    repairs=[resize_beforehand],
)
def size_rounding(case: Case, replay: Replay) -> Explanation | None:
    """The picture's size is rounded in another way."""
    if case.image_changes(_SIZE_WORDS):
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


@hypothesis(
    Stage.PROCESSOR,
    prototype="`target_size`, which must read `self.settings`",
    genai="the export's image settings, and the keys that visual_language/processor_config.cpp reads",
    settings=_SIZE_WORDS,
    repairs=[restore_image_settings, spell_out_image_settings, resize_beforehand],
)
def size_limit(case: Case) -> Explanation | None:
    """Another limit on the picture's size gives the candidate's pixels."""
    if not (changes := case.image_changes(_SIZE_WORDS)) or not case.fails(PIXELS):
        return None
    source = case.describe_image_changes(changes)
    if replay := if_testable(reference_replay, case):
        settings = case.candidate_files.preprocessor_config
        names = {key.split(".")[0] for key in changes}
        other = replace(replay, settings={name: settings[name] for name in names if settings.get(name) is not None})
        if finding := if_replay_fits(case, other, f"{source}: {_outcome(case, replay, other)}"):
            return finding
    again = None if case.failed[0].same_shape else case.on_reference_files
    evidence = f"{source}: {case.detail}; on the reference's files the shapes are equal"
    if again and all(check.same_shape and check.name != RAISED for check in again.checks):
        return Explanation(evidence, again.decisive.error)
    return None


def _other_limits(replay: Replay, theirs: np.ndarray, ours: np.ndarray) -> Iterator[tuple[str, int, int, Replay]]:
    """Each limit with its value and with others that could give the candidate's shape, once for each size."""
    settings, seen = replay.encoder.settings, {tuple(replay.sizes)}
    keys, is_tiled = tuple(area_limits(replay.encoder)) or ("size.longest_edge",), replay.encoder.token_side == 1
    factors = sorted(np.geomspace(1 / 1024, 1024, 2800), key=lambda factor: abs(math.log(factor)))
    area = sum(map(math.prod, replay.sizes)) * ours.size / theirs.size  # that the candidate's patches cover
    for key, configured in ((key, value) for key, value in flatten(settings).items() if key in keys):
        outer, _, inner = key.partition(".")
        nearest_first = dict.fromkeys(max(round(configured * factor), 1) for factor in factors)
        for value in [theirs.shape[-1] * tiles for tiles in range(1, 7)] if is_tiled else nearest_first:
            other = replace(replay, settings={outer: {**settings[outer], inner: value} if inner else value})
            if (sizes := tuple(other.sizes)) not in seen:
                seen.add(sizes)
                fills = math.isclose(sum(map(math.prod, sizes)), area)
                if is_tiled or (fills if ours.ndim == 2 else tuple(np.max(sizes, axis=0)) == ours.shape[-2:]):
                    yield key, configured, value, other


@size_limit.test(Stage.PROCESSOR, given=reference_replay, costly=True)
def _ignored(case: Case, replay: Replay) -> Explanation | None:
    theirs, ours = case.pair.get(PIXELS)
    if theirs.shape == ours.shape and replay.scheme == CROPPED:
        raise Untestable("other limits are tried only where they change the shape, which a crop hides")
    if theirs.shape == ours.shape or not (guesses := list(_other_limits(replay, theirs, ours))):
        return None
    key, configured, value, other = max(guesses, key=lambda guess: likeness(guess[3].run(), ours))
    acts = f"the candidate acts as if {key} were about {value}, while the image settings say {configured}"
    finding = if_replay_fits(case, other, f"{_outcome(case, replay, other)}: {acts}")
    plain = {"size.shortest_edge": "min_pixels", "size.longest_edge": "max_pixels"}.get(key)
    if finding and plain and replay.scheme == PATCHES and case.candidate.kind.uses_genai_build:
        fix = f"Set {plain} to {configured} beside `size` in the export's image settings. GenAI reads `size` only if "
        return replace(finding, fix=fix + "neither min_pixels nor max_pixels is set")
    return finding


@hypothesis(Stage.PROCESSOR, prototype="`target_size`, which must keep each side at one unit or more")
def image_refused(case: Case) -> Explanation | None:
    """One side raises on a tiny or very flat picture."""
    if not case.fails(RAISED):
        return None
    sizes = [picture.size for picture in case.pair.probe.pictures]
    listed = ", ".join(f"{width}x{height}" for width, height in sizes)
    if case.compared.reference.failure:
        return Explanation(f"{case.detail} ({listed})")
    if all(min(size) >= _ORDINARY_SIDE and max(size) <= _ORDINARY_RATIO * min(size) for size in sizes):
        return None
    if case.run(case.candidate, Probe.ask("ordinary size", card(320, 240), "?", max_new_tokens=1)).failure:
        return None
    return Explanation(f"on {listed}, which the reference takes, {case.failed[-1].detail}; on 320x240 it does not")
