"""Calls: of the built-in functions that the subset has, of records, and of other functions in the subset."""

import ast
import dataclasses
import inspect
import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from enabler_utils.port.translate import variables
from enabler_utils.port.translate.source import Untranslatable, source_of
from enabler_utils.port.translate.text import identifier
from enabler_utils.port.translate.types import (
    ATOM,
    BOOL,
    FLOAT,
    INT,
    STR,
    UNKNOWN,
    Type,
    Value,
    braced,
    called,
    common,
    fields_of,
    is_record,
    list_of,
    set_of,
)

if TYPE_CHECKING:
    from enabler_utils.port.translate.expressions import Expressions

_ROUNDINGS = {round: "round", int: "trunc", math.trunc: "trunc", math.floor: "floor", math.ceil: "ceil"}
_OF_REALS: dict[Any, str] = {
    **{getattr(math, name): f"std::{name}" for name in ("exp", "log2", "sin", "cos", "pow", "fabs", "hypot")},
    **{math.sqrt: "python::sqrt", math.log: "python::log"},
}
_OF_INTEGERS: dict[Any, str] = {math.gcd: "python::gcd", math.isqrt: "python::isqrt"}
_OF_STRINGS = {"replace": STR, "startswith": BOOL, "endswith": BOOL}


def as_text(value: Value) -> Value:
    if value.type not in (INT, STR):
        raise Untranslatable(f"a {value.type} prints otherwise in C++. Give it a format, such as `.1f`.")
    return value if value.type == STR else called("std::to_string", STR, value)


def translate(here: "Expressions", node: ast.Call, hint: Type) -> Value:
    function = here.outer(node.func)
    if any(one.arg is None for one in node.keywords):
        raise Untranslatable("`**` is outside the subset.")
    if is_record(function):
        return _record(here, function, _bound(here, function, node.args, node.keywords))
    if function is dataclasses.replace:
        original, changed = here.value(node.args[0]).present, {str(one.arg): one.value for one in node.keywords}
        with here.nested():
            copy, fields = here.fresh("changed"), fields_of(original.type.record)
            lines = [
                f"{copy}.{identifier(key)} = {here.as_type(new, fields[key]).text};" for key, new in changed.items()
            ]
        text = f"[&] {{ {original.type.cpp} {copy} = {original.text}; {' '.join(lines)} return {copy}; }}()"
        return Value(text, original.type)
    if inspect.isfunction(plain := inspect.unwrap(function) if function else None):  # a cache changes no result
        return of_function(here, plain, node.args, node.keywords)
    if function is None and isinstance(node.func, ast.Attribute):
        return _method(here, here.value(node.func.value).present, node.func.attr, node)
    found = _of_numbers(here, function, node) if callable(function) and not node.keywords else None
    if not (found := found or _of_lists(here, function, node, hint)):
        raise Untranslatable("this function is outside the subset, or takes no such arguments.")
    return found


def _bound(here: "Expressions", callee: Any, arguments: list[Any], keywords: list[ast.keyword]) -> dict[str, Any]:
    """By parameter: a node, or a member of a tuple that is spread."""
    spread: list[Any] = []
    for one in arguments:
        spread += here.value(one.value).present.members() if isinstance(one, ast.Starred) else [one]
    try:
        return dict(inspect.signature(callee).bind(*spread, **{str(one.arg): one.value for one in keywords}).arguments)
    except TypeError as error:
        raise Untranslatable(f"{error}.") from None


def _argument(here: "Expressions", given: Value | ast.expr, wanted: Type) -> Value:
    return given.to(wanted) if isinstance(given, Value) else here.as_type(given, wanted)


def _record(here: "Expressions", record: Any, given: dict[str, Any]) -> Value:
    kind, fields, defaults = here.unit.record(record), fields_of(record), here.unit.defaults(record)
    last = max((at for at, name in enumerate(fields) if name in given), default=-1)  # the struct has the defaults
    taken = list(fields.items())[: last + 1]
    return braced(kind, [_argument(here, given[name], one) if name in given else defaults[name] for name, one in taken])


def of_function(
    here: "Expressions", function: Any, arguments: list[Any], keywords: list[ast.keyword], owner: Value | None = None
) -> Value:
    signature = here.unit.signature(function, owner.type if owner else None)
    given = _bound(here, function, [owner, *arguments] if owner else arguments, keywords)
    for name in {name for _, name, _ in variables.changes(source_of(function).tree)} & signature.parameters.keys():
        if not (isinstance(given.get(name), ast.expr) and variables.is_given_away(here.source.tree, given[name])):
            raise Untranslatable(f"it changes {name}, which C++ would copy. Pass a new list: list(...).")
    defaults = inspect.signature(function).parameters
    values = [
        _argument(here, given[name], kind) if name in given else here.unit.literal(defaults[name].default, kind)
        for name, kind in signature.parameters.items()
    ]
    here.needs.append(function)
    prefix = f"{owner.within(ATOM)}." if owner and owner.text != "*this" else ""
    return called(prefix + signature.name, signature.result, *values)


def _method(here: "Expressions", owner: Value, name: str, node: ast.Call) -> Value:
    if inspect.isfunction(method := getattr(owner.type.record, name, None)):
        return of_function(here, method, node.args, node.keywords, owner)
    if owner.type == STR and name == "join":
        return called("python::join", STR, owner, here.sequence(node.args[0]).to(list_of(STR)))
    if owner.type == STR and name in _OF_STRINGS and len(node.args) == 1 + (name == "replace"):
        return called(f"python::{name}", _OF_STRINGS[name], owner, *(here.as_type(one, STR) for one in node.args))
    if owner.type.kind == "list" and name in ("count", "index") and len(node.args) == 1:
        return called(f"python::{name}", INT, owner, here.as_type(node.args[0], owner.type.item))
    raise Untranslatable(f"the subset has no {name} of a {owner.type}.")


def _of_numbers(here: "Expressions", function: Any, node: ast.Call) -> Value | None:
    if function in _OF_REALS and (function is not math.log or len(node.args) == 1):
        return called(_OF_REALS[function], FLOAT, *(here.as_type(one, FLOAT) for one in node.args))
    if function in _OF_INTEGERS:
        return called(_OF_INTEGERS[function], INT, *(here.as_type(one, INT) for one in node.args))
    if function is divmod:
        return called("python::divmod", Type("tuple", (INT, INT)), *(here.as_type(one, INT) for one in node.args))
    if function not in (*_ROUNDINGS, float, abs, str, bool) or len(node.args) != 1:
        return None
    if function is bool:
        return here.test(node.args[0])
    if function is float and isinstance(node.args[0], ast.Constant):
        return here.unit.literal(float(str(node.args[0].value)))
    value = here.value(node.args[0]).present
    if function is str:
        return as_text(value)
    if function is float:
        return value.to(FLOAT)
    if function is abs:
        return called("std::abs", common(value.type, INT), value.typed)
    return called(f"python::{_ROUNDINGS[function]}", INT, value) if value.type == FLOAT else value.to(INT)


def _of_lists(here: "Expressions", function: Any, node: ast.Call, hint: Type) -> Value | None:
    arguments, options = node.args, {one.arg: one.value for one in node.keywords}
    allowed: dict[Any, set[str]] = {min: {"key"}, max: {"key"}, sorted: {"key", "reverse"}, zip: {"strict"}}
    if function in (min, max) and len(arguments) == 1 and options.keys() == {"default"}:
        items, default = here.sequence(arguments[0]), here.value(options["default"])
        return called(f"python::{function.__name__}_or", items.type.item, items, default.to(items.type.item))
    if function is set and not arguments:
        return Value("{}", hint if hint.kind == "set" else set_of(UNKNOWN))
    if not arguments or options.keys() - (allowed | {enumerate: {"start"}}).get(function, set()):
        return None
    if function is range:
        return called("python::range", list_of(INT), *(here.as_type(one, INT) for one in arguments))
    if function in (min, max) and len(arguments) > 1 and not options:
        values = [here.value(one).present for one in arguments]
        kind = common(*(value.type for value in values))
        texts = ", ".join(value.to(kind).text for value in values)
        return Value(f"std::{function.__name__}<{kind.cpp}>({texts if len(values) == 2 else f'{{{texts}}}'})", kind)
    if function is zip and len(arguments) > 1:
        lists = [here.sequence(one) for one in arguments]
        kind = Type("tuple", tuple(one.type.item for one in lists))
        is_strict = here.test(options["strict"]) if options else Value("false", BOOL)
        return called(f"python::zip<{kind.cpp}>", list_of(kind), is_strict, *lists)
    if function is enumerate:
        items = here.sequence(arguments[0])
        start = [here.as_type(one, INT) for one in (*arguments[1:], *options.values())]
        return called("python::enumerate", list_of(Type("tuple", (INT, items.type.item))), items, *start)
    if len(arguments) > 1:
        return None
    if function is sorted and isinstance(inner := arguments[0], ast.Call) and here.outer(inner.func) is set:
        # Python does not define the order of equal keys here, and C++ gives them their natural one.
        unique = called("python::sorted_set", (items := here.sequence(inner.args[0])).type, items)
        return called("python::sorted", items.type, unique, *order(here, items, options)) if options else unique
    results: dict[Any, Callable[[Type], Type]] = {
        **dict.fromkeys((list, tuple, sorted, reversed), list_of),
        **dict.fromkeys((min, max), lambda item: item),
        **dict.fromkeys((sum, math.prod), lambda item: common(item, INT)),
        **{any: lambda _: BOOL, all: lambda _: BOOL, len: lambda _: INT},
    }
    if function not in results:
        return None
    if function is len and (whole := here.value(arguments[0])).type.kind == "set":
        return Value(f"static_cast<int64_t>({whole.text}.size())", INT)
    items = here.sequence(arguments[0])
    if function in (list, tuple):
        return items
    if function in (any, all):
        items = items if items.type.item.is_scalar else items.to(list_of(BOOL))
    is_compensated = function is sum and items.type.item == FLOAT and sys.version_info >= (3, 12)
    name = "compensated_sum" if is_compensated else function.__name__
    return called(f"python::{name}", results[function](items.type.item), items, *order(here, items, options))


def order(here: "Expressions", items: Value, options: dict[Any, ast.expr]) -> list[Value]:
    """The arguments for `key` and `reverse`."""
    found = [Value("python::Itself{}", BOOL)] if "reverse" in options else []
    if isinstance(key := options.get("key"), ast.Lambda) and len(key.args.args) == 1:
        with here.nested():
            name = identifier(key.args.args[0].arg)
            here.scope[key.args.args[0].arg] = Value(name, items.type.item)
            result = here.value(key.body).typed
            found = [Value(f"[&]({items.type.item.read_only(name)}) {{ return {result.text}; }}", BOOL)]
    elif key:
        raise Untranslatable("`key` must be a lambda of one argument.")
    return [*found, here.test(options["reverse"])] if "reverse" in options else found
