"""The types of the subset, and expressions that have one."""

import collections.abc
import dataclasses
import types
import typing
from dataclasses import dataclass
from typing import Any, Literal

from enabler_utils.port.translate.source import Untranslatable
from enabler_utils.port.translate.text import identifier


@dataclass(frozen=True)
class Type:
    kind: Literal["int", "float", "bool", "str", "none", "unknown", "list", "set", "tuple", "optional", "record"]
    parts: tuple["Type", ...] = ()
    record: Any = None

    @property
    def item(self) -> "Type":
        return self.parts[0]

    @property
    def is_scalar(self) -> bool:
        return self in (INT, FLOAT, BOOL)

    @property
    def cpp(self) -> str:
        if self.kind in ("none", "unknown"):
            raise Untranslatable("its type cannot be worked out. Annotate the variable.")
        if self.record:
            return identifier(self.record.__name__)
        if not self.parts:
            return {"int": "int64_t", "float": "double", "bool": "bool", "str": "std::string"}[self.kind]
        name = "vector" if self.kind == "list" else "pair" if len(self.parts) == 2 else self.kind
        return f"std::{name}<{', '.join(part.cpp for part in self.parts)}>"

    def read_only(self, name: str) -> str:
        """The declaration of a parameter or a loop's variable."""
        return f"{self.cpp} {name}" if self.is_scalar else f"const {self.cpp}& {name}"

    def __str__(self) -> str:
        inner = f"[{', '.join(map(str, self.parts))}]" if self.parts else ""
        return self.record.__name__ if self.record else f"{self.kind}{inner}"


INT, FLOAT, BOOL, STR, NONE, UNKNOWN = (
    *(Type("int"), Type("float"), Type("bool")),
    *(Type("str"), Type("none"), Type("unknown")),
)
_PLAIN = {int: INT, float: FLOAT, bool: BOOL, str: STR, type(None): NONE}


def list_of(item: Type) -> Type:
    return Type("list", (item,))


def set_of(item: Type) -> Type:
    """It answers `in` and `len`. Nothing runs over it, since Python does not define its order."""
    return Type("set", (item,))


def is_record(value: Any) -> bool:
    return isinstance(value, type) and (dataclasses.is_dataclass(value) or hasattr(value, "_fields"))


def fields_of(record: Any) -> dict[str, Type]:
    hints = typing.get_type_hints(record)
    names = getattr(record, "_fields", None) or [field.name for field in dataclasses.fields(record)]
    return {name: annotated(hints[name]) for name in names}


def annotated(hint: Any) -> Type:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return common(*(type_of(value) for value in arguments))
    if origin in (types.UnionType, typing.Union):
        return common(*map(annotated, arguments))
    if arguments and (origin in (list, collections.abc.Sequence) or (origin is tuple and arguments[-1] is ...)):
        return list_of(annotated(arguments[0]))
    if origin is tuple and arguments:
        return Type("tuple", tuple(map(annotated, arguments)))
    if is_record(hint):
        return Type("record", record=hint)
    if isinstance(hint, type) and hint in _PLAIN:
        return _PLAIN[hint]
    raise Untranslatable(f"{hint!r} is no number, string, list, tuple or frozen dataclass.")


def type_of(value: Any) -> Type:
    if is_record(type(value)):
        return Type("record", record=type(value))
    if isinstance(value, list):
        return list_of(common(*map(type_of, value)))
    if isinstance(value, tuple) and value:
        return Type("tuple", tuple(map(type_of, value)))
    return INT if isinstance(value, int) and not isinstance(value, bool) else annotated(type(value))


def common(*given: Type) -> Type:
    """The narrowest type that holds them all."""
    known = list(dict.fromkeys(one for one in given if one != UNKNOWN))
    kinds = {one.kind for one in known}
    if len(known) < 2:
        return known[0] if known else UNKNOWN
    if kinds & {"none", "optional"}:
        return Type("optional", (common(*(without_none(one) for one in known if one != NONE)),))
    if kinds <= {"int", "float", "bool"}:
        return FLOAT if FLOAT in known else INT
    if kinds in ({"list"}, {"set"}, {"tuple"}) and len({len(one.parts) for one in known}) == 1:
        return Type(known[0].kind, tuple(common(*parts) for parts in zip(*(one.parts for one in known), strict=True)))
    raise Untranslatable(f"it mixes {' and '.join(map(str, known))}. Give each variable and list one type.")


def without_none(given: Type) -> Type:
    return given.item if given.kind == "optional" else given


# How tightly C++ binds an expression.
CHOICE, OR, AND, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(8)


@dataclass(frozen=True)
class Value:
    text: str
    type: Type
    binding: int = ATOM
    is_literal: bool = False  # to C++ it is then an `int` or a `const char*`, and not of its own type
    items: tuple["Value", ...] = ()  # of a display

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    @property
    def typed(self) -> "Value":
        return Value(f"{self.type.cpp}{{{self.text}}}", self.type) if self.is_literal else self

    @property
    def present(self) -> "Value":
        """As in Python, using None raises."""
        return Value(f"{self.within(ATOM)}.value()", self.type.item) if self.type.kind == "optional" else self

    def members(self) -> list["Value"]:
        """Of a tuple or a record."""
        whole = self.within(ATOM)
        if self.type.record:
            return [Value(f"{whole}.{identifier(name)}", one) for name, one in fields_of(self.type.record).items()]
        if self.type.kind != "tuple":
            raise Untranslatable(f"a {self.type} cannot be unpacked. Use a tuple, or indices.")
        if self.items:
            return list(self.items)
        parts = self.type.parts
        texts = [f"std::get<{at}>({self.text})" for at in range(len(parts))]
        texts = [f"{whole}.first", f"{whole}.second"] if len(parts) == 2 else texts
        return [Value(text, part) for text, part in zip(texts, parts, strict=True)]

    def to(self, wanted: Type) -> "Value":
        if self.type == wanted:
            return self
        if wanted.kind == "optional" and self.type == NONE:
            return Value("std::nullopt", wanted)
        if wanted.kind == "optional" and self.type.kind != "optional":
            inner = self.to(wanted.item)
            return Value(inner.text, wanted, inner.binding)
        if self.type.kind == "optional" and wanted.kind != "optional":
            return self.present.to(wanted)
        if self.type.is_scalar and wanted.is_scalar and common(self.type, wanted) == wanted:
            is_digits = self.text.lstrip("-").isdigit()
            return Value(f"{self.text}.0" if is_digits else f"static_cast<{wanted.cpp}>({self.text})", wanted)
        if self.type.kind == "tuple" and wanted.kind == "list":
            return braced(wanted, [one.to(wanted.item) for one in self.members()])
        if self.type.kind == wanted.kind == "tuple" and len(self.type.parts) == len(wanted.parts):
            return braced(wanted, [one.to(part) for one, part in zip(self.members(), wanted.parts, strict=True)])
        raise Untranslatable(f"it is a {self.type}, where a {wanted} is needed.")

    @property
    def truth(self) -> "Value":
        whole, kind = self.within(ATOM), self.type.kind
        if kind in ("int", "float"):
            return Value(f"{self.within(SUM)} != 0", BOOL, COMPARISON)
        if kind in ("list", "set", "str"):
            return Value(f"!{self.typed.within(ATOM)}.empty()", BOOL, UNARY)
        if kind == "optional" and self.type.item.kind in ("tuple", "record"):
            return Value(f"{whole}.has_value()", BOOL)
        if kind == "optional":
            return Value(f"{whole}.has_value() && {self.present.truth.text}", BOOL, AND)
        return self.to(BOOL)


def braced(kind: Type, items: list[Value]) -> Value:
    return Value(f"{kind.cpp}{{{', '.join(item.text for item in items)}}}", kind, items=tuple(items))


def called(function: str, result: Type, *arguments: Value) -> Value:
    return Value(f"{function}({', '.join(one.text for one in arguments)})", result)
