"""Finds the settings from which the processor works out a constant, which the lifted code holds as a mere number.

The processor is built again with another number. If the family does not follow it, that setting is required.
"""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from enabler_utils.blocks import Pixels, Shown
from enabler_utils.blocks.description import per_channel
from enabler_utils.blocks.render import pixels
from enabler_utils.blocks.settings import CONFIG
from enabler_utils.families.fitting.draft import Draft
from enabler_utils.families.fitting.layouts import level_of
from enabler_utils.families.fitting.pictures import ROUNDING
from enabler_utils.families.fitting.recording import Recording, noise
from enabler_utils.families.lifting.values import Stored, is_number, same
from enabler_utils.runners.worker.adapter import overridden

Changes = Mapping[str, Any]  # by the keys of the settings


def require_unfollowed(recording: Recording, specs: Mapping[str, Pixels], ids: list[int]) -> None:
    """`specs` give the processor's outputs of these names, and `ids` are those of placeholders."""
    draft, catalogue = recording.draft, recording.draft.catalogue
    owners = [one for one in _owners(draft).values() if one.key in (recording.prefix, "processor")]
    settings = [one for owner in owners for one in _leaves(owner) if catalogue.can_require(one)]
    # For a text, there is no other value to try.
    catalogue.require(one for one in _leaves(recording.own) if one in settings and isinstance(one.value, str))
    prompt, slots = draft.raw(recording.name("prompt")), recording.name("slots")
    specs = {name: replace(one, slots=draft.raw(slots)) if one.slots else one for name, one in specs.items()}

    def differs(shown: Shown, changes: Changes, read: Any) -> bool:
        frames = noise(shown)
        try:
            with overridden(vars(draft.observer), processor=_rebuilt(draft, changes)):
                if seen := recording.show(shown, frames):
                    now = replace(shown, tokens=sum(map(seen.ids.count, ids)))
                    if recording.prefix and "sample_frames" in draft.sources:
                        now = replace(now, frames=draft.raw("sample_frames")(now, read))
                    return prompt(now, read) not in seen.text or not all(
                        gives(spec, frames, now, read, seen.for_vision[name])
                        for name, spec in specs.items()
                        if name in seen.inputs
                    )
        except MemoryError:
            raise
        except Exception:  # a checkpoint that either side refuses gets no wrong answer
            pass
        return False

    trials = [shown for shown in _telling(recording) if not differs(shown, {}, draft.settings)]

    def is_unfollowed(*alike: Stored) -> bool:
        changes = {one.key: _other(one.value) for one in alike}
        return any(differs(shown, changes, _read_with(draft, changes, alike[0].value)) for shown in trials)

    numbers = [one for one in settings if _is_numeric(one.value) and "resample" not in one.key]
    for value in {repr(one.value): one.value for one in numbers}.values():
        # Equal settings change together, since a checkpoint in which they differ may make no sense.
        alike = [one for one in numbers if same(one.value, value)]
        if is_unfollowed(*alike):
            catalogue.require([one for one in alike if is_unfollowed(one)] or alike)


def gives(spec: Pixels, frames: np.ndarray, shown: Shown, settings: Any, wanted: np.ndarray) -> bool:
    """Whether these are the pixels of a picture, or those of each group of a video's sampled frames in turn."""
    taken, length = frames[shown.frames or [0]], getattr(settings, spec.frames) if spec.frames else 1
    groups = (pixels(spec, list(taken[at : at + length]), shown, settings) for at in range(0, len(taken), length))
    ours = np.concatenate([one.ravel() for one in groups if one is not None])
    return ours.size == wanted.size and np.abs(wanted.ravel() - ours).max() <= ROUNDING * level_of(spec, settings)


def _telling(recording: Recording) -> list[Shown]:
    """An ordinary size, and those that meet the lower and the upper limits."""
    taken = [run.shown for run in recording.taken]
    by_length = sorted(taken, key=lambda shown: max(shown.picture.height, shown.picture.width))
    return [*taken[:1], *by_length[:1], *by_length[-1:]]


def _owners(draft: Draft) -> dict[int, Stored]:
    """By the id of their holders. The processor's also has those arguments that its constructor does not keep."""
    owners = {id(holder.thing): owner for holder, owner in draft.catalogue.owners.items()}
    if (own := owners[at := id(draft.observer.processor)]).key == "processor":
        defaults = draft.catalogue.defaults[own.key].items()
        given = {name: draft.files.processor_config.get(name, one) for name, one in defaults if is_number(one)}
        owners[at] = Stored(own.key, given | own.value)
    return owners


def _leaves(setting: Stored) -> Iterator[Stored]:
    if isinstance(setting.value, dict):
        yield from (leaf for name in setting.value for leaf in _leaves(setting.item(name)))
    else:
        yield setting


def _is_numeric(value: Any) -> bool:
    return bool(value) and all(map(_is_numeric, value)) if isinstance(value, list) else is_number(value)


def _other(value: Any) -> Any:
    """Half of it, which keeps a picture cheap. An odd count is doubled, so that it stays a multiple of its unit."""
    if isinstance(value, list):  # sizes of canvases are doubled too, to stay multiples of a tile
        return [[2 * side for side in one] if isinstance(one, list) else _other(one) for one in value]
    return value / 2 if isinstance(value, float) else value * 2 if value % 2 else value // 2


def _with(setting: Stored, changes: Changes) -> Any:
    if isinstance(setting.value, dict):
        return {name: _with(setting.item(name), changes) for name in setting.value}
    return changes.get(setting.key, setting.value)


def _rebuilt(draft: Draft, changes: Changes) -> Any:
    """The processor, from the constructors of it and of its parts. It keeps its tokenizer, which is slow to load."""
    owners = _owners(draft)

    def built(holder: Any) -> Any:
        if (owner := owners.get(id(holder))) is None:
            return holder
        settings = _with(owner, changes)
        if owner.key != "processor":
            return type(holder)(
                **{name: one for name, one in settings.items() if name in holder.to_dict() or one != owner.value[name]}
            )
        names = inspect.signature(type(holder)).parameters.keys() & {*settings, *dir(holder)}
        return type(holder)(**{name: settings.get(name, built(getattr(holder, name, None))) for name in names})

    return built(draft.observer.processor)


def _read_with(draft: Draft, changes: Changes, old: Any) -> Any:
    """What the family would read from such a checkpoint, whose config.json has changed alike."""
    settings = draft.settings
    for name, (keys, kind, _) in draft.catalogue.fields.declared.items():
        if keys[-1] in changes or (keys[-1].startswith(CONFIG) and same(getattr(settings, name), old)):
            new = changes[keys[-1]] if keys[-1] in changes else _other(getattr(settings, name))
            setattr(settings, name, per_channel(new) if kind == "list[float]" else new)
    return settings
