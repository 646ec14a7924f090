"""Compares a settings file with the object that transformers made of it: a config, a processor or an image processor.

Real files carry many keys that nothing reads. Such a key is a finding only if its name says that it would change the
numbers, if it looks like a slip for a real one, or if a newer transformers wrote the file. For the child process.
"""

import ast
import dataclasses
import difflib
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import transformers
from packaging.version import InvalidVersion, Version

from enabler_utils.runners.worker.generation_settings import FIELDS
from enabler_utils.verdict.audit.findings import Audit, Finding, some

_BOOKKEEPING = re.compile(
    r"_.*|.*_(class|version)|(model|.*processor|feature_extractor)_type|architectures|auto_map|(torch_)?dtype|.*2(id|label)"
    r"|chat_template|quantization_config|attn_implementation|(video|audio)_processor|feature_extractor"
    r"|tie_word_embeddings"  # its effect shows in the tensors
)
_ROPE = re.compile(r"rope_(theta|scaling|parameters|local_base_freq)|partial_rotary_factor")
_ROPE_ALIASES = {"type": "rope_type", "rope_local_base_freq": "rope_theta"}
_CHANGES_NUMBERS = re.compile(
    r".*(rope|rotary|sliding_window|softcap|_eps|_epsilon|hidden_act|logits?_scal|attn_scal|_multiplier|clip_qkv).*"
    r"|layer_types|attention_chunk_size"
    r"|do_(?!convert_rgb|sample_frames).*|image_(mean|std)|resample|rescale_factor|(min|max)_pixels"
)
_NO_EFFECT = (None, False, "default", "mrope", "full_attention")
_ABSENT = object()
_SLIP = 0.9  # how alike two names are


def _words_in(source: str) -> set[str]:
    """The names and whole strings of some code. Its comments and documentation do not count."""
    fields = ("attr", "arg", "id", "value")
    found = (getattr(node, field, None) for node in ast.walk(ast.parse(textwrap.dedent(source))) for field in fields)
    return {word for word in found if isinstance(word, str)}


@cache
def _class_words(kind: type) -> frozenset[str]:
    inherited = frozenset().union(*map(_class_words, kind.__bases__))
    with suppress(OSError, TypeError):  # built in
        return inherited | _words_in(inspect.getsource(kind))
    return inherited


@cache
def _modelling_words(folder: Path) -> frozenset[str]:
    return frozenset().union(*(_words_in(path.read_text(encoding="utf-8")) for path in folder.glob("modeling_*.py")))


def _leaves(value: Any, name: str = "") -> list[tuple[str, Any]]:
    """Each scalar within a value, with the name nearest to it."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, Mapping):
        return [leaf for key, item in value.items() for leaf in _leaves(item, str(key))]
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item, name)]
    return [] if value is None else [(name, value if isinstance(value, int | float | str) else str(value))]


def _scalars(value: Any) -> list[Any]:
    return [scalar for _, scalar in _leaves(value)]


def _is_kept(stored: Any, loaded: Any) -> bool:
    """A loader may give a value another form, as when a size of 224 becomes a height and a width."""
    if isinstance(stored, list) and isinstance(loaded, list | tuple) and len(stored) == len(loaded):
        return all(map(_is_kept, stored, loaded))
    if isinstance(stored, dict) and isinstance(loaded, Mapping) and set(stored) <= set(loaded):
        return all(_is_kept(value, loaded[key]) for key, value in stored.items())
    return all(scalar in _scalars(loaded) for scalar in _scalars(stored))


def _rope_leaves(settings: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(_ROPE_ALIASES.get(name, name), value) for name, value in _leaves(settings) if value not in _NO_EFFECT]


def _attribute(loaded: Any, name: str) -> Any:
    with suppress(Exception):  # a config may refuse to give one value for a setting that varies by layer
        return getattr(loaded, name)
    return _ABSENT


def _is_config(value: Any) -> bool:
    return isinstance(value, transformers.PretrainedConfig)


def saved_by_newer(config: Mapping[str, Any]) -> str | None:
    with suppress(InvalidVersion):
        saved = Version(str(config.get("transformers_version")))
        return str(saved) if saved.release[:2] > Version(transformers.__version__).release[:2] else None
    return None


@dataclasses.dataclass(frozen=True)
class _Level:
    """One JSON object, and what was made of it."""

    file: str
    path: str
    stored: Mapping[str, Any]
    loaded: Any

    def reads(self, key: str) -> bool:
        kind: type = type(self.loaded)
        by_model = _is_config(self.loaded) and key in _modelling_words(Path(inspect.getfile(kind)).parent)
        return by_model or key in _class_words(kind)

    def owner(self, key: str) -> "_Level":
        """A language model's setting at the top of a nested config counts only if the language model has it too."""
        inner = getattr(self.loaded, "text_config", None)
        is_own = not _is_config(inner) or key in inspect.signature(type(self.loaded)).parameters
        is_inner = _CHANGES_NUMBERS.fullmatch(key) or _attribute(inner, key) == self.stored[key]
        return dataclasses.replace(self, loaded=inner) if is_inner and not is_own else self

    def in_force(self, key: str) -> Any:
        return _attribute(self.loaded, key) if self.reads(key) else _ABSENT

    def name(self, key: str) -> str:
        return f"{self.path}{key}"

    def lost(self, key: str, outcome: str, blocks: bool = True) -> Finding:
        said = f"{self.file} sets {self.name(key)} to {self.stored[key]!r:.200}"
        return Finding("ignored_setting", f"{said}, but transformers {transformers.__version__} {outcome}", blocks)

    def judge(self) -> Iterator[Finding | str]:
        """Findings, and the names of the other settings that nothing reads."""
        for key, value in self.stored.items():
            if _BOOKKEEPING.fullmatch(key) or key in FIELDS or not _scalars(value):
                continue
            if isinstance(value, dict) and _is_config(inner := _attribute(self.loaded, key)):
                yield from _Level(self.file, f"{self.name(key)}.", value, inner).judge()
            elif _ROPE.fullmatch(key):
                yield from self.owner(key)._judge_rope(key)
            elif (owner := self.owner(key)).reads(key):
                yield from owner._judge_read(key)
            elif any(scalar not in _NO_EFFECT for scalar in _scalars(value)):
                yield owner._judge_unread(key)

    def _judge_rope(self, key: str) -> Iterator[Finding]:
        """Version 5 gathered these in `rope_parameters`, so they are matched by their innermost names."""
        settings = {name: self.in_force(name) for name in vars(self.loaded) if _ROPE.fullmatch(name)}
        settings = {name: value for name, value in settings.items() if value is not _ABSENT}
        if "rope_theta" in settings and isinstance(scaling := settings.get("rope_scaling"), dict):
            settings["rope_scaling"] = {name: value for name, value in scaling.items() if name != "rope_theta"}
        in_force = [*_rope_leaves(settings), ("partial_rotary_factor", 1)]
        if lost := [leaf for leaf in _rope_leaves({key: self.stored[key]}) if leaf not in in_force]:
            used = ", ".join(f"{name} {value}" for name, value in settings.items() if value) or "no such setting"
            place = f"in {self.path.rstrip('.')}" if self.path else "for the language model"
            older = " and ".join(dict.fromkeys("rope_theta" if n == "rope_theta" else "rope_scaling" for n, _ in lost))
            fix = f"Give it {place} as {older}, which this version reads."
            if "rope_parameters" in settings:
                fix = f"Give it {place} within rope_parameters alone."
            dropped = some([f"{name} {value}" for name, value in lost])
            yield self.lost(key, f"drops {dropped} and runs with {used}. {fix}")

    def _judge_read(self, key: str) -> Iterator[Finding]:
        stored, loaded = self.stored[key], self.in_force(key)
        if isinstance(loaded, Sequence) and not isinstance(loaded, list | tuple | str):  # a view, as per_layer_config
            loaded = self.loaded.to_dict().get(key)
        if loaded is _ABSENT or _is_kept(stored, loaded) or getattr(self.loaded, f"use_{key}", None) is False:
            return
        # One setting of a file may take precedence over another, as max_pixels does over size.
        new = [scalar for scalar in _scalars(loaded) if scalar not in _scalars(stored) and type(scalar) is int]
        winners = [name for name, value in self.stored.items() if type(value) is int and value in new]
        if winners and isinstance(stored, dict):
            yield self.lost(key, f"runs with {loaded!r:.200}, since {some(winners)} takes precedence.", blocks=False)
        else:
            fix = "Make the model's files agree, or save them again with this version."
            yield self.lost(key, f"runs with {loaded!r:.200}. {fix}")

    def _judge_unread(self, key: str) -> Finding | str:
        value, kind = self.stored[key], type(self.loaded).__name__
        known = {name: self.in_force(name) for name in vars(self.loaded) if self.reads(name)}
        if value is not True and any(
            known[name] == value for name in difflib.get_close_matches(key, known, cutoff=0.5)
        ):
            return self.name(key)  # another name of a setting that has this value
        slips = difflib.get_close_matches(key, known, n=1, cutoff=_SLIP)
        hint = f"Did you mean {slips[0]}, which is {known[slips[0]]!r:.80}?" if slips else "Remove it if it is stale."
        if slips or _CHANGES_NUMBERS.fullmatch(key):
            matters = _CHANGES_NUMBERS.fullmatch(key) or slips[0] not in self.stored
            return self.lost(key, f"does not read that in {kind}. {hint}", blocks=bool(matters))
        return self.name(key)


def audit_settings(
    file: str, stored: Mapping[str, Any], loaded: Any, path: str = "", newer: str | None = None
) -> Audit:
    """`newer` is the version that wrote the file, if that is newer than this one."""
    judged = list(_Level(file, path, stored, loaded).judge())
    findings = [found for found in judged if isinstance(found, Finding)]
    unread = [found for found in judged if isinstance(found, str)]
    if newer and unread:
        text = (
            f"{file} was saved by transformers {newer}, and {transformers.__version__}, which loads this model, does "
            f"not read {some(unread, 8)}. If the newer version does, the two run different models."
        )
        findings.append(Finding("ignored_setting", text, blocks=False))
    return Audit(tuple(findings), unread=tuple(unread))
