"""The smallest and least private probe that still shows a fault."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

from enabler_utils.core.storage import digest
from enabler_utils.probes.defaults import IMAGE_PROMPTS, TEXT_PROMPTS
from enabler_utils.probes.geometry import Geometry
from enabler_utils.probes.images import PHOTO, card, load_picture
from enabler_utils.probes.probe import Picture, Probe, Turn
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.results import ProbeComparison

MOST_RUNS = 30
_NEUTRAL = "hi"
_SHORTEST_SIDE = 8  # below this, processors mistake rows for channels
_CARD_SEEDS = 8
_MOST_SIZES = 6

Part = str | Picture


@dataclass(frozen=True)
class Fault:
    """What must stay the same while a probe shrinks."""

    stage: Stage
    cause: str
    look: tuple[str, str | None] | None  # all that tells two unknown causes apart: the tensor and the pattern

    @classmethod
    def of(cls, compared: ProbeComparison) -> Self | None:
        if (first := compared.first_divergence) is None:
            return None
        found = first.diagnosis
        if found and found.cause != UNKNOWN:
            return cls(first.stage, found.cause, None)
        return cls(first.stage, UNKNOWN, (first.decisive.name, found.pattern if found else None))


def failing_turn(compared: ProbeComparison) -> int:
    assert compared.first_divergence
    return compared.first_divergence.decisive.turn


def up_to_the_fault(compared: ProbeComparison) -> Probe:
    return replace(compared.probe, turns=compared.probe.turns[: failing_turn(compared) + 1])


def plain(probe: Probe) -> Probe:
    """With only what a script can express."""
    turns = (
        Turn(tuple(part for part in turn.parts if isinstance(part, Part)), max_new_tokens=turn.max_new_tokens)
        for turn in probe.turns
    )
    kept = {name: getattr(probe, name) for name in ("chat", "num_beams", "repetition_penalty", "stop_ids")}
    return Probe(probe.name, tuple(turns), **kept)


@cache
def _photo_digest() -> str:
    return load_picture(PHOTO).digest


def is_private(part: Part) -> bool:
    """Judged by content, since a file of the user's may have any name."""
    if isinstance(part, str):
        return part not in (*TEXT_PROMPTS, *IMAGE_PROMPTS) and part.strip() != _NEUTRAL and part != _masked(part)
    cards = (card(*part.size, seed).digest for seed in range(_CARD_SEEDS))
    return part.digest != _photo_digest() and part.digest not in cards


def _masked(text: str) -> str:
    return re.sub(r"\w", "a", text)


def _with_parts(probe: Probe, change: Callable[[Part], Part]) -> Probe:
    turns = (replace(turn, parts=tuple(change(p) for p in turn.parts if isinstance(p, Part))) for turn in probe.turns)
    return replace(probe, turns=tuple(turns))


def _with_text(probe: Probe, change: Callable[[str], str]) -> Probe:
    return _with_parts(probe, lambda part: change(part) if isinstance(part, str) else part)


def _with_cards(probe: Probe, size: tuple[int, int] | None = None) -> Probe:
    """Equal pictures stay equal, and unequal ones unequal: a cache may depend on it."""
    digests = list(dict.fromkeys(picture.digest for picture in probe.pictures))
    return _with_parts(
        probe, lambda p: p if isinstance(p, str) else card(*(size or p.size), digests.index(p.digest) % _CARD_SEEDS)
    )


def _with_new_tokens(probe: Probe, most: int) -> Probe:
    turns = (replace(turn, max_new_tokens=min(turn.max_new_tokens, most)) for turn in probe.turns)
    return replace(probe, turns=tuple(turns))


def _all_neutral(probe: Probe) -> Iterator[Probe]:
    """Most faults depend on no content, and then this one run saves several."""
    yield _with_new_tokens(_with_text(_with_cards(probe), lambda _: _NEUTRAL), 1)


def _neutral_pictures(probe: Probe) -> Iterator[Probe]:
    yield _with_cards(probe)


def _neutral_text(probe: Probe) -> Iterator[Probe]:
    yield _with_text(probe, lambda _: _NEUTRAL)
    yield _with_text(probe, lambda text: text.replace(text.strip(), _NEUTRAL) if text.strip() else text)
    yield _with_text(probe, lambda text: _masked(text) if is_private(text) else text)


def _fewer_turns(probe: Probe) -> Iterator[Probe]:
    if len(probe.turns) == 1:
        yield replace(probe, chat=False)
    yield replace(probe, turns=probe.turns[-1:])
    for index in range(len(probe.turns) - 1):
        yield replace(probe, turns=probe.turns[:index] + probe.turns[index + 1 :])


def _fewer_parts(probe: Probe) -> Iterator[Probe]:
    """Each message keeps some text."""
    parts = {(index, place): part for index, turn in enumerate(probe.turns) for place, part in enumerate(turn.parts)}
    pictures = [place for place, part in parts.items() if isinstance(part, Picture)]
    texts = [place for place in parts if place not in pictures]
    spare = [place for place in texts if any(other[0] == place[0] and other > place for other in texts)]
    groups = [pictures, pictures[1:], pictures[:-1], spare, *([place] for place in pictures)]
    for dropped in groups:
        turns = tuple(
            replace(turn, parts=tuple(part for place, part in enumerate(turn.parts) if (index, place) not in dropped))
            for index, turn in enumerate(probe.turns)
        )
        if all(turn.parts for turn in turns):
            yield replace(probe, turns=turns)


def _default_settings(probe: Probe) -> Iterator[Probe]:
    yield replace(probe, num_beams=1)
    yield replace(probe, num_beams=min(probe.num_beams, 2))
    yield replace(probe, repetition_penalty=None)
    yield replace(probe, stop_ids=())


def _fewer_new_tokens(probe: Probe) -> Iterator[Probe]:
    return (_with_new_tokens(probe, most) for most in (1, 2, 4, 16))


def _shorter_text(probe: Probe) -> Iterator[Probe]:
    def halved(keep: Callable[[str], str]) -> Probe:
        return _with_text(probe, lambda text: keep(text) if len(text.strip()) > len(_NEUTRAL) else text)

    yield halved(lambda text: text[: len(text) // 2])
    yield halved(lambda text: text[len(text) // 2 :])


def _smaller_pictures(probe: Probe, geometry: Geometry) -> Iterator[Probe]:
    """Sizes that need no resize, sizes that round both ways, and sizes of the same shape; the smallest first."""
    if not probe.pictures:
        return
    width, height = max((picture.size for picture in probe.pictures), key=lambda size: size[0] * size[1])
    sides = () if geometry.fixed else (2 * geometry.unit, geometry.tie(2), 4 * geometry.unit)
    sizes = {geometry.native, *((side, side) for side in sides), *((width // n, height // n) for n in (2, 4, 16))}
    usable = [(w, h) for w, h in sizes if min(w, h) >= _SHORTEST_SIDE and w * h < width * height]
    for size in sorted(usable, key=lambda size: (size[0] * size[1], size))[:_MOST_SIZES]:
        yield _with_cards(probe, size)


def _blurred_by(compared: ProbeComparison) -> set[Stage]:
    """Earlier stages that are only close. Their small errors would show in a script beside the fault."""
    assert compared.first_divergence
    earlier = compared.stages[: compared.stages.index(compared.first_divergence)]
    return {result.stage for result in earlier if result.verdict is Verdict.CLOSE}


def shrink(
    compared: ProbeComparison, run: Callable[[Probe], ProbeComparison], geometry: Geometry, most_runs: int = MOST_RUNS
) -> ProbeComparison:
    """Takes each change that keeps the stage and the cause, in at most `most_runs` calls of `run`."""
    fault, best, tried = Fault.of(compared), compared, {digest(compared.probe.content())}

    def improve(changes: Callable[[Probe], Iterator[Probe]]) -> bool:
        nonlocal best
        for probe in changes(up_to_the_fault(best)):
            if (key := digest(probe.content())) in tried or len(tried) > most_runs:
                continue
            tried.add(key)
            if Fault.of(found := run(probe)) == fault and _blurred_by(found) <= _blurred_by(best):
                best = found
                return True
        return False

    # What is private goes first, while there are runs left.
    for once in (_all_neutral, _neutral_pictures, _neutral_text, _fewer_new_tokens):
        improve(once)
    for repeated in (_fewer_turns, _fewer_parts, _default_settings):
        while improve(repeated):
            pass
    improve(lambda probe: _smaller_pictures(probe, geometry))
    while improve(_shorter_text):
        pass
    return best
