"""Functions with all that they use: other functions, records and constants, each defined before its first use."""

import ast
import dataclasses
import inspect
import math
import re
import typing
from dataclasses import dataclass
from typing import Any

from enabler_utils.port.translate.source import Source, Untranslatable, documentation, indented, source_of
from enabler_utils.port.translate.statements import Body
from enabler_utils.port.translate.text import cpp_string, identifier
from enabler_utils.port.translate.types import (
    ATOM,
    BOOL,
    FLOAT,
    INT,
    NONE,
    STR,
    UNARY,
    Type,
    Value,
    annotated,
    braced,
    fields_of,
    type_of,
    without_none,
)


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: dict[str, Type]
    result: Type
    owner: Type | None


@dataclass(frozen=True)
class Definition:
    name: str
    code: str
    module: str  # of the Python that it comes from


class Unit:
    def __init__(self, names: dict[str, Any] | None = None) -> None:
        """`names` are kept for these functions and records."""
        self._names = dict(names or {})
        self._constants: dict[str, Definition] = {}
        self._records: dict[Any, list[str]] = {}  # the lines of each one's fields
        self._signatures: dict[Any, Signature] = {}
        self._methods: dict[Any, list[str]] = {}  # the declarations in each record
        self._functions: dict[Any, Definition] = {}
        self._begun: set[Any] = set()

    @property
    def definitions(self) -> list[Definition]:
        structs = []
        for record, fields in self._records.items():
            name = identifier(record.__name__)
            lines = [f"struct {name} {{", *indented([*fields, *self._methods.get(record, [])]), "};"]
            is_written = not (record.__doc__ or "").startswith(f"{record.__name__}(")
            code = "\n".join([*documentation(record.__doc__ if is_written else ""), *lines])
            structs.append(Definition(name, code, record.__module__))
        plain, of_records = list[Definition](), list[Definition]()
        for constant in self._constants.values():
            names_a_record = any(re.search(rf"\b{struct.name}\b", constant.code) for struct in structs)
            (of_records if names_a_record else plain).append(constant)
        return [*plain, *structs, *of_records, *self._functions.values()]

    def name(self, wanted: str, meaning: Any) -> str:
        names = (identifier(wanted) + (f"_{number}" if number > 1 else "") for number in range(1, 999))
        return next(name for name in names if self._names.setdefault(name, meaning) == meaning)

    def add(self, function: Any, owner: Any = None, is_called: bool = False) -> Signature:
        """`owner` is the record of which it is a method. `is_called` by another function of this unit."""
        signature = self.signature(function, owner and self.record(owner))
        if function in self._functions:
            return signature
        body = Body(self, function, signature)
        if function in self._begun:
            raise body.source.refusal(body.source.tree, "it calls itself. Write a loop.")
        self._begun.add(function)
        parameters, lines = body.translated(is_called)
        for needed in body.needs:
            self.add(needed, is_called=True)
        head, described = f"{signature.name}({', '.join(parameters)})", documentation(function.__doc__)
        if signature.owner:
            declared = ["", *described, f"{signature.result.cpp} {head} const;"]
            self._methods.setdefault(signature.owner.record, []).extend(declared)
            head, described = f"{signature.owner.cpp}::{head} const", []
        code = "\n".join([*described, f"inline {signature.result.cpp} {head} {{", *indented(lines), "}"])
        self._functions[function] = Definition(head.partition("(")[0], code, function.__module__)
        return signature

    def signature(self, function: Any, owner: Type | None = None) -> Signature:
        if function not in self._signatures:
            source = source_of(function)
            try:
                hints = typing.get_type_hints(function)
                names = list(inspect.signature(function).parameters)[bool(owner) :]
                if missing := [name for name in (*names, "return") if name not in hints]:
                    raise Untranslatable(f"{', '.join(missing)} must be annotated.")
                if function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
                    raise Untranslatable("`*` and `**` parameters are outside the subset.")
                result, *kinds = (self._used(annotated(hints[name])) for name in ("return", *names))
            except (Untranslatable, NameError) as error:
                raise source.refusal(source.tree, getattr(error, "reason", f"{error}.")) from None
            name = identifier(function.__name__) if owner else self.name(function.__name__, function)
            self._signatures[function] = Signature(name, dict(zip(names, kinds, strict=True)), result, owner)
        return self._signatures[function]

    def _used(self, kind: Type) -> Type:
        for part in kind.parts:
            self._used(part)
        return self.record(kind.record) if kind.record else kind

    def record(self, record: Any) -> Type:
        """One that extends it and came first stands for it."""
        record = next(
            (one for one in self._records if issubclass(one, record) and one.__name__ == record.__name__), record
        )
        if record not in self._records:
            name = identifier(record.__name__)
            if self.name(name, record) != name:
                raise Untranslatable(f"two things are called {name}. Rename one.")
            if dataclasses.is_dataclass(record) and not record.__dataclass_params__.frozen:  # type: ignore[union-attr]
                raise Untranslatable(f"{name} must be frozen, since C++ copies it.")
            if hasattr(record, "__post_init__"):
                raise Untranslatable(f"C++ would not run the __post_init__ of {name}. Use a property or a function.")
            fields, defaults = {name: self._used(one) for name, one in fields_of(record).items()}, self.defaults(record)
            lines = {
                name: f"{kind.cpp} {identifier(name)}{_initializer(defaults.get(name))};"
                for name, kind in fields.items()
            }
            self._records[record] = _commented(record, lines)
        return Type("record", record=record)

    def defaults(self, record: Any) -> dict[str, Value]:
        found = dict(getattr(record, "_field_defaults", {}))
        for field in dataclasses.fields(record) if dataclasses.is_dataclass(record) else ():
            if field.default_factory is not dataclasses.MISSING:
                found[field.name] = field.default_factory()
            elif field.default is not dataclasses.MISSING:
                found[field.name] = field.default
        kinds = fields_of(record)
        return {name: self.literal(value, kinds[name]) for name, value in found.items()}

    def constant(self, name: str, value: Any, module: str) -> Value:
        found, own = self.literal(value), self.name(name, repr(value))
        code = f"inline {'constexpr' if found.type.is_scalar else 'const'} {found.type.cpp} {own}{_initializer(found)};"
        self._constants.setdefault(own, Definition(own, code, module))
        return Value(own, found.type)

    def literal(self, value: Any, wanted: Type | None = None) -> Value:
        kind = self._used(wanted or type_of(value))
        if value is None:
            return Value("std::nullopt", NONE).to(kind)
        inner = without_none(kind)
        if inner.record or (inner.kind == "tuple" and len(value) == len(inner.parts)):
            kinds = fields_of(inner.record) if inner.record else {}
            pairs = [(getattr(value, name), one) for name, one in kinds.items()] or zip(value, inner.parts, strict=True)
            return braced(inner, [self.literal(*pair) for pair in pairs]).to(kind)
        if inner.kind == "list" and isinstance(value, list | tuple):
            return braced(inner, [self.literal(item, inner.item) for item in value]).to(kind)
        return _scalar(value).to(kind)


def _scalar(value: Any) -> Value:
    if isinstance(value, bool):
        return Value(str(value).lower(), BOOL)
    if isinstance(value, str):
        return Value(cpp_string(value), STR, is_literal=True)
    if isinstance(value, int) and abs(value) < 2**63:
        return Value(str(int(value)), INT, UNARY if value < 0 else ATOM, is_literal=True)
    if isinstance(value, float) and not math.isnan(value):
        text = repr(float(value)).replace("inf", "python::INF")
        return Value(text, FLOAT, UNARY if value < 0 else ATOM)
    raise Untranslatable(f"{value!r:.40} is no number of 64 bits, string, list, tuple or frozen dataclass.")


def _initializer(value: Value | None) -> str:
    text = value.text.removeprefix(value.type.cpp) if value else "{}"
    return "{}" if text in ("{}", "std::nullopt") else f" = {text}"


def _commented(record: Any, lines: dict[str, str]) -> list[str]:
    try:
        source = Source(record)
    except Untranslatable:  # it was made by a program, and has no comments
        return list(lines.values())
    body = source.tree.body if isinstance(source.tree, ast.ClassDef) else []
    nodes = {ast.unparse(node.target): node for node in body if isinstance(node, ast.AnnAssign)}
    found = []
    for name, line in lines.items():
        found += source.with_comments(nodes[name], [line]) if name in nodes else [line]
    return found[1:] if found[:1] == [""] else found
