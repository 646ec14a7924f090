"""The processor's settings as the lifted code sees them: fields that it reads, and values that it was written for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from enabler_utils.blocks.settings import at_path, look_up
from enabler_utils.blocks.source import Fields, call, literal
from enabler_utils.errors import BadInput
from enabler_utils.families.lifting.guesses import Term, terms_of
from enabler_utils.families.lifting.values import (
    Code,
    Known,
    Meaning,
    Opaque,
    Parts,
    Stored,
    is_number,
    is_plain,
    item_of,
    same,
    text_of,
    type_of,
)
from enabler_utils.models.files import ModelFiles

# These change no pixel and no token.
_IDLE = ("disable_grouping", "return_tensors", "device", "data_format", "do_convert_rgb", "return_", "_type", "_class")


@dataclass
class Catalogue:
    files: ModelFiles
    owners: dict[Opaque, Stored] = field(default_factory=dict)  # each object that holds settings
    defaults: dict[str, Any] = field(default_factory=dict)  # transformers' own, by the prefix of their keys
    aliases: dict[str, list[str]] = field(default_factory=dict)  # older keys, which win over the one that they set
    fields: Fields = field(default_factory=Fields)
    consulted: dict[str, Any] = field(default_factory=dict)
    required: dict[str, Any] = field(default_factory=dict)  # even if the lifted code reads them
    _names: dict[tuple[str, str | None], str] = field(default_factory=dict)

    def _default(self, key: str) -> Any:
        prefix, _, path = key.partition(".")
        return at_path(self.defaults[prefix], path) if prefix in self.defaults else at_path(self.defaults.get(""), key)

    def _is_read_rightly(self, keys: tuple[str, ...], value: Any) -> bool:
        """A processor may also work a setting out from others."""
        try:
            return same(look_up(self.files, keys, self._default(keys[-1])), value)
        except BadInput:
            return False

    def name(self, setting: Stored, kind: str | None = None) -> str:
        """Of its field."""
        if (setting.key, kind) not in self._names:
            self._names[setting.key, kind] = self._declare(setting, kind)
        return self._names[setting.key, kind]

    def read(self, setting: Stored) -> str:
        """The source that gives it."""
        return f"settings.{self.name(setting)}"

    def _declare(self, setting: Stored, kind: str | None) -> str:
        keys = (*self.aliases.get(setting.key, ()), setting.key)
        default = self._default(setting.key)
        if not self._is_read_rightly(keys, setting.value):
            keys, default = (f"{setting.key.replace('.', '_')}_as_loaded",), setting.value
        default = list(default) if isinstance(default, tuple) else default
        return self.fields.name(keys, kind or type_of([setting.value]), default if is_plain(default) else None)

    def consult(self, setting: Stored) -> None:
        if not isinstance(setting.value, dict):
            self.consulted[setting.key] = setting.value
        elif setting not in self.owners.values():
            for name in setting.value:
                self.consult(setting.item(name))

    def can_require(self, setting: Stored) -> bool:
        """Whether it may matter, and the model's files tell it."""
        key, value = setting.key, setting.value
        is_data = is_plain(value) and is_plain(self._default(key))
        return is_data and not any(word in key for word in _IDLE) and self._is_read_rightly((key,), value)

    def require(self, settings: Iterable[Stored]) -> None:
        self.required |= {one.key: one.value for one in settings}

    def requirements(self, source: str) -> list[str]:
        """For each setting that is required, or that the processor consulted and the source does not read."""
        read = {keys[-1] for keys, _, _ in self.fields.used(source).values()}
        return [
            call("Required", repr(key), literal(value), *[literal(default)] * (default is not None))
            for key, value in (self.consulted | self.required).items()
            for default in [self._default(key)]
            if (key in self.required or key not in read) and self.can_require(Stored(key, value))
        ]

    def text(self, meaning: Meaning) -> str | None:
        """None unless it is plain data."""
        return text_of(meaning, lambda one: self.read(one) if _varies(one.value) else f"({literal(one.value)})")

    def terms(self, meaning: Meaning, values: Sequence[Any]) -> Iterator[Term]:
        if isinstance(meaning, Parts):
            for key, item in meaning.items.items():
                yield from self.terms(item, [item_of(value, key) for value in values])
        if isinstance(meaning, Stored) and isinstance(meaning.value, dict):
            for name in (name for name in meaning.value if not name.endswith(("_id", "_ids", "mean", "std"))):
                yield from self.terms(meaning.item(name), values)
        elif isinstance(meaning, Code):
            yield from terms_of(meaning, values)
        elif isinstance(meaning, Known | Stored) and _varies(meaning.value) and (text := self.text(meaning)):
            yield from terms_of(
                Code(literal(meaning.value) if isinstance(meaning, Known) else text), [meaning.value] * len(values)
            )
        elif isinstance(meaning, Parts) and (text := self.text(meaning)):
            yield Term(text, values)

    def all_terms(self, count: int) -> Iterator[Term]:
        for owner in self.owners.values():
            yield from self.terms(owner, [None] * count)

    def fact_terms(self, facts: Sequence[Mapping[str, Any]]) -> Iterator[Term]:
        for text in facts[0]:
            kind: Any = "view" if text == "shown.picture" else "views" if hasattr(facts[0][text], "views") else "plain"
            if all(text in one for one in facts):
                yield from terms_of(Code(text, kind), [one[text] for one in facts])


def _varies(value: Any) -> bool:
    """Numbers are read from each checkpoint. Switches and texts decide which code is lifted."""
    return is_number(value) or (isinstance(value, list | tuple) and bool(value) and all(map(_varies, value)))
