"""What is kept of a recorded value, and what a piece of the processor's code stands for in the lifted code."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from enabler_utils.blocks.source import literal
from enabler_utils.blocks.views import View
from enabler_utils.families.lifting.canvases import Place, place_of

MISSING: Any = type("Missing", (), {})()  # not evaluated, or not defined


@dataclass(frozen=True)
class Pictures:
    """A tensor, or any nesting of them, that holds these views."""

    views: tuple[View, ...] = field(compare=False)
    places: tuple[Place, ...]

    @classmethod
    def of(cls, views: Iterable[View]) -> "Pictures":
        listed = tuple(views)
        return cls(listed, tuple(map(place_of, listed)))

    @classmethod
    def joined(cls, values: Iterable[Any]) -> "Pictures":
        """Pieces of one tensor of patches all carry its views, which count once."""
        found = {id(v): (v, p) for one in map(pictures_in, values) for v, p in zip(one.views, one.places, strict=True)}
        return cls(tuple(view for view, _ in found.values()), tuple(place for _, place in found.values()))


NO_PICTURES = Pictures((), ())


class Array(list[Any]):
    """A small tensor. Operators work on its elements, unlike those of a list."""


class Table(list[Any]):
    """The values of a dictionary whose keys are no names."""


@dataclass(frozen=True, eq=False)
class Opaque:
    thing: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque) and other.thing is self.thing

    def __hash__(self) -> int:
        return id(self.thing)


def pictures_in(value: Any) -> Pictures:
    if isinstance(value, tuple | dict):
        return Pictures.joined(value.values() if isinstance(value, dict) else value)
    return value if isinstance(value, Pictures) else NO_PICTURES


def has_pictures(values: Iterable[Any]) -> bool:
    for value in values:
        if type(value) is Pictures and value.views:
            return True
        if type(value) in (tuple, dict) and has_pictures(value.values() if isinstance(value, dict) else value):
            return True
    return False


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple) and not isinstance(value, Table):
        return all(map(is_plain, value))
    return value is None or isinstance(value, int | float | str)


def same(one: Any, other: Any) -> bool:
    """Lists equal tuples, and a float32 the number that it rounds."""
    if type(one) is int and type(other) is int:
        return one == other
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return all(same(one.get(key), other.get(key)) for key in one.keys() | other.keys())
    if (isinstance(one, float) or isinstance(other, float)) and is_number(one) and is_number(other):
        return math.isclose(one, other, rel_tol=2e-7)
    return bool(one == other)


def is_constant(values: Sequence[Any]) -> bool:
    return bool(values) and all(same(values[0], value) for value in values)


def item_of(value: Any, key: Any) -> Any:
    if isinstance(value, dict):
        return value.get(key)
    return value[key] if isinstance(value, list | tuple) and isinstance(key, int) and key < len(value) else MISSING


def common_length(values: Sequence[Any]) -> int | None:
    lengths = {len(value) if isinstance(value, list | tuple) else None for value in values}
    return lengths.pop() if len(lengths) == 1 else None


def type_of(values: Sequence[Any]) -> str:
    present = [value for value in values if value is not None and value is not MISSING]
    if present and all(isinstance(value, tuple) for value in present) and common_length(present):
        name = f"tuple[{', '.join(map(type_of, zip(*present, strict=True)))}]"
    elif present and all(isinstance(value, list | tuple) for value in present):
        items = type_of([item for value in present for item in value])
        name = f"dict[float, {items}]" if isinstance(present[0], Table) else f"list[{items}]"
    else:
        kinds = {type(value) for value in present}
        name = next((kind.__name__ for kind in (str, float, int, bool) if kind in kinds), "int")
    return name + " | None" * any(value is None for value in values)


Kind = Literal["plain", "view", "views"]


@dataclass(frozen=True)
class Known:
    """It is the same for every picture."""

    value: Any


@dataclass(frozen=True)
class Stored:
    """A setting, or a dictionary of them."""

    key: str
    value: Any

    def item(self, name: str) -> "Stored":
        return Stored(f"{self.key}.{name}".lstrip("."), self.value.get(name))


@dataclass(frozen=True)
class Code:
    text: str  # binds as tightly as a name
    kind: Kind = "plain"


@dataclass(frozen=True)
class Parts:
    """A tuple, list or record of a fixed form, of which some parts may be unknown."""

    items: dict[Any, "Meaning"]
    form: type = tuple


Meaning = Known | Stored | Code | Parts | None  # None: it cannot be said


def text_of(meaning: Meaning, read: Callable[[Stored], str] | None = None) -> str | None:
    """None unless it is plain data. `read` gives the source of a setting."""
    match meaning:
        case Known(value) if is_plain(value):
            return f"({literal(value)})"
        case Stored(_, value) if is_plain(value) and read:
            return read(meaning)
        case Code(text, "plain"):
            return text
        case Parts(items, form) if form is not dict:
            texts = [text_of(item, read) for item in items.values()]
            listed = "".join(f"{text}, " for text in texts)
            return None if None in texts else f"[{listed}]" if form is list else f"({listed})"
    return None


def kind_of(meaning: Meaning) -> Kind:
    return meaning.kind if isinstance(meaning, Code) else "plain"


def as_views(code: Code) -> Code:
    return Code(f"[{code.text}]", "views") if code.kind == "view" else code
