"""Expressions. Where C++ computes otherwise than Python, they call `python::` of python_ops.hpp."""

import ast
import builtins
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import groupby
from typing import TYPE_CHECKING, Any

from enabler_utils.port.translate import calls, variables
from enabler_utils.port.translate.source import Untranslatable, indented, source_of
from enabler_utils.port.translate.text import cpp_string, identifier
from enabler_utils.port.translate.types import (
    AND,
    ATOM,
    BOOL,
    CHOICE,
    COMPARISON,
    FLOAT,
    INT,
    NONE,
    OR,
    PRODUCT,
    STR,
    SUM,
    UNARY,
    UNKNOWN,
    Type,
    Value,
    braced,
    called,
    common,
    fields_of,
    list_of,
    without_none,
)

if TYPE_CHECKING:
    from enabler_utils.port.translate.unit import Unit

_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_OPERATORS = {ast.Add: ("+", SUM), ast.Sub: ("-", SUM), ast.Mult: ("*", PRODUCT)}
_OF_BITS = {ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"}
_HELPERS = {ast.FloorDiv: "python::floor_div", ast.Mod: "python::mod"}
# These give a reference into their operand, and a loop does not keep a temporary one alive.
_MAY_DANGLE = re.compile(r"^std::(get|min|max)<|\.value\(\)(\.\w+)*$")


def names_in(*nodes: ast.AST) -> set[str]:
    return {found.id for node in nodes for found in ast.walk(node) if isinstance(found, ast.Name)}


def negated(test: Value) -> Value:
    if test.binding == UNARY and test.text.startswith("!"):
        return Value(test.text[1:], BOOL)
    return Value(f"!{test.within(UNARY)}", BOOL, UNARY)


def joined(tests: list[Value], binding: int) -> Value:
    if len(tests) == 1:
        return tests[0]
    texts = (test.text if test.binding == binding else test.within(COMPARISON) for test in tests)
    return Value((" && " if binding == AND else " || ").join(texts), BOOL, binding)


class Expressions:
    def __init__(self, unit: "Unit", function: Any) -> None:
        self.unit, self.function, self.source = unit, function, source_of(function)
        self.scope: dict[str, Value] = {}
        self.needs: list[Any] = []  # the functions that it calls
        self._outer = vars(builtins) | function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        self._taken = {identifier(name) for name in names_in(self.source.tree)}
        self._locals = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        self._declared = variables.declared(self.source)

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """Gives an error the innermost place that it passes."""
        try:
            yield
        except Untranslatable as error:
            raise (error if error.file else self.source.refusal(node, error.reason)) from None

    @contextmanager
    def nested(self) -> Iterator[None]:
        outer, self.scope = self.scope, dict(self.scope)
        try:
            yield
        finally:
            self.scope = outer

    def fresh(self, name: str) -> str:
        """A name that hides nothing here."""
        taken = self._taken | {value.text for value in self.scope.values()}
        name = next(one for one in (name, *(f"{name}_{at}" for at in range(2, 999))) if one not in taken)
        self.scope[f" {name}"] = Value(name, UNKNOWN)
        return name

    def outer(self, node: ast.expr) -> Any:
        """The function, class, module or constant that a name outside the function stands for, or None."""
        if isinstance(node, ast.Name) and node.id not in self.scope and node.id not in self._locals:
            return self._outer.get(node.id)
        owner = self.outer(node.value) if isinstance(node, ast.Attribute) else None
        return getattr(owner, node.attr, None) if inspect.ismodule(owner) or inspect.isclass(owner) else None  # type: ignore[attr-defined]

    def value(self, node: ast.expr, hint: Type = UNKNOWN) -> Value:
        """`hint` gives a display or a choice the type that its place needs."""
        with self.at(node):
            if not (translate := getattr(self, f"_{type(node).__name__}", None)):
                raise Untranslatable(f"{type(node).__name__} is outside the subset.")
            return translate(node, without_none(hint))

    def as_type(self, node: ast.expr, wanted: Type) -> Value:
        with self.at(node):
            return self.value(node, wanted).to(wanted)

    def sequence(self, node: ast.expr) -> Value:
        found = self.value(node).present
        with self.at(node):
            return found if found.type.kind == "list" else found.to(list_of(common(*found.type.parts)))

    def test(self, node: ast.expr) -> Value:
        if isinstance(node, ast.BoolOp):
            return joined([self.test(one) for one in node.values], AND if isinstance(node.op, ast.And) else OR)
        with self.at(node):
            return self.value(node).truth

    def _Constant(self, node: ast.Constant, hint: Type) -> Value:
        return self.unit.literal(node.value)

    def _Name(self, node: ast.Name, hint: Type) -> Value:
        if node.id in self.scope:
            return self.scope[node.id]
        if (constant := self.outer(node)) is None:
            raise Untranslatable("it may have no value here.")
        return self.unit.constant(node.id, constant, self.function.__module__)

    def _Attribute(self, node: ast.Attribute, hint: Type) -> Value:
        if (constant := self.outer(node)) is not None:
            return self.unit.literal(constant)
        owner = self.value(node.value).present
        record, name = owner.type.record, identifier(node.attr)
        if record and node.attr in (fields := fields_of(record)):
            if owner.text == "*this":
                return Value(f"this->{name}" if name in self._declared else name, fields[node.attr])
            return Value(f"{owner.within(ATOM)}.{name}", fields[node.attr])
        if isinstance(found := getattr(record, node.attr, None), property):
            return calls.of_function(self, found.fget, [], [], owner)
        raise Untranslatable(f"a {owner.type} has no field {node.attr}.")

    def _Call(self, node: ast.Call, hint: Type) -> Value:
        return calls.translate(self, node, hint)

    def _UnaryOp(self, node: ast.UnaryOp, hint: Type) -> Value:
        if isinstance(node.op, ast.Not):
            return negated(self.test(node.operand))
        operand = self.value(node.operand).present
        if isinstance(node.op, ast.Invert) or operand.type not in (INT, FLOAT):
            raise Untranslatable("only numbers take a sign.")
        sign = "-" if isinstance(node.op, ast.USub) else "+"
        return Value(sign + operand.within(ATOM), operand.type, UNARY, operand.is_literal)

    def _BinOp(self, node: ast.BinOp, hint: Type) -> Value:
        hint = hint if hint.kind == "list" else UNKNOWN
        left, right = (self.value(side, hint).present for side in (node.left, node.right))
        operator, kinds = type(node.op), {left.type.kind, right.type.kind}
        if operator is ast.Mult and kinds & {"list", "str"}:
            repeated, count = (left, right) if right.type.is_scalar else (right, left)
            if len(repeated.items) == 1 and repeated.type.item.kind != "optional":
                return called("python::copies", repeated.type, repeated.items[0].typed, count.to(INT))
            return called("python::repeat", repeated.type, repeated, count.to(INT))
        if operator is ast.Add and kinds == {"list"}:
            return called("python::concat", left.type, left, right.to(left.type))
        if operator is ast.Add and kinds == {"str"}:
            return _concatenated(left, right)
        if not (left.type.is_scalar and right.type.is_scalar):
            raise Untranslatable(f"this operator takes no {left.type} and {right.type}.")
        result = common(left.type, right.type, INT)
        if operator is ast.Div:
            if isinstance(node.right, ast.Constant) and node.right.value:
                return Value(f"{left.within(PRODUCT)} / {right.to(FLOAT).text}", FLOAT, PRODUCT)
            return called("python::div", FLOAT, left, right)
        if operator is ast.Pow:
            return called("python::pow" if result == INT else "std::pow", result, left, right)
        if operator in _HELPERS:
            return called(_HELPERS[operator] + "_real" * (result == FLOAT), result, left, right)
        if operator in _OF_BITS and left.type == right.type == INT:
            return Value(f"({left.typed.within(UNARY)} {_OF_BITS[operator]} {right.within(UNARY)})", INT)
        if operator not in _OPERATORS:
            raise Untranslatable("shifts are outside the subset, and `&`, `|` and `^` take whole numbers.")
        sign, binding = _OPERATORS[operator]
        left, right = (one.to(INT) if one.type == BOOL else one for one in (left, right))
        left = left.typed if right.is_literal else left  # without these two lines, C++ computes in 32 bits
        return Value(f"{left.within(binding)} {sign} {right.within(binding + 1)}", result, binding)

    def _BoolOp(self, node: ast.BoolOp, hint: Type) -> Value:
        """It gives one of its operands, and so a mere truth only where a bool is declared."""
        values = [self.value(one, hint) for one in node.values]
        if hint == BOOL or all(one.type == BOOL for one in values):
            return self.test(node)
        if isinstance(node.op, ast.Or):
            return reduce(lambda rest, one: _choice(one.truth, one.present, rest), reversed(values))
        return reduce(lambda rest, one: _choice(one.truth, rest, one), reversed(values))

    def _IfExp(self, node: ast.IfExp, hint: Type) -> Value:
        return _choice(self.test(node.test), self.value(node.body, hint), self.value(node.orelse, hint))

    def _Compare(self, node: ast.Compare, hint: Type) -> Value:
        sides = [node.left, *node.comparators]
        return joined([self._compared(*one) for one in zip(sides, node.ops, sides[1:], strict=False)], AND)

    def _compared(self, first: ast.expr, operator: ast.cmpop, second: ast.expr) -> Value:
        left = self.value(first)
        if isinstance(operator, ast.In | ast.NotIn):
            whole = self.value(second).present
            whole = whole if whole.type.kind in ("str", "set") else self.sequence(second)
            found = called("python::contains", BOOL, whole, left.to(STR if whole.type == STR else whole.type.item))
            return found if isinstance(operator, ast.In) else negated(found)
        right = self.value(second, UNKNOWN if left.type == BOOL else left.type)
        if right.type == NONE and isinstance(operator, ast.Is | ast.IsNot | ast.Eq | ast.NotEq):
            found = Value(f"{left.within(ATOM)}.has_value()" if left.type.kind == "optional" else "true", BOOL)
            return negated(found) if isinstance(operator, ast.Is | ast.Eq) else found
        if type(operator) not in _COMPARISONS:
            raise Untranslatable("`is` compares with None only.")
        if not isinstance(operator, ast.Eq | ast.NotEq):
            left, right = left.present, right.present
        if left == right and left.type == INT and "(" not in left.text:  # compilers warn of it
            return self.unit.literal(isinstance(operator, ast.Eq | ast.LtE | ast.GtE))
        both = common(without_none(left.type), without_none(right.type))
        if both.record:
            raise Untranslatable("records are not compared. Compare their fields.")
        if not both.is_scalar:
            left, right = (one if one.type.kind == "optional" else one.to(both) for one in (left, right))
        left = left.typed if right.is_literal else left
        return Value(f"{left.within(SUM)} {_COMPARISONS[type(operator)]} {right.within(SUM)}", BOOL, COMPARISON)

    def _Subscript(self, node: ast.Subscript, hint: Type) -> Value:
        whole, index = self.value(node.value).present, node.slice
        if isinstance(index, ast.Slice):
            items = self.sequence(node.value)
            bounds = [self.as_type(one, INT) if one else Value("{}", INT) for one in (index.lower, index.upper)]
            step = [self.as_type(index.step, INT)] if index.step else []
            return called("python::slice", items.type, items, *bounds, *step)
        if whole.type.kind != "list" and re.fullmatch(r"-?\d+", ast.unparse(index)):
            members, at = whole.members(), int(ast.unparse(index))
            if not -len(members) <= at < len(members):
                raise Untranslatable(f"a {whole.type} has no such item.")
            return members[at]
        items = self.sequence(node.value)
        return called("python::at", items.type.item, items, self.as_type(index, INT))

    def _Tuple(self, node: ast.Tuple, hint: Type) -> Value:
        if hint.kind == "list" or not node.elts or any(isinstance(one, ast.Starred) for one in node.elts):
            return self._List(node, hint)
        hints = hint.parts if hint.kind == "tuple" and len(hint.parts) == len(node.elts) else [UNKNOWN] * len(node.elts)
        items = [self.fitted(item, part) for item, part in zip(node.elts, hints, strict=True)]
        return braced(Type("tuple", tuple(item.type for item in items)), items)

    def fitted(self, node: ast.expr, hint: Type) -> Value:
        """Widened to the hint where that holds it. A value that it does not hold widens the hint in the next pass."""
        found = self.value(node, hint)
        with self.at(node):
            return found.to(common(found.type, hint))

    def _List(self, node: ast.List | ast.Tuple, hint: Type) -> Value:
        hint = hint if hint.kind == "list" else list_of(UNKNOWN)
        if not node.elts and hint.item == UNKNOWN:
            return Value("{}", hint)
        spread: dict[ast.expr, Value] = {
            one: self.sequence(one.value) for one in node.elts if isinstance(one, ast.Starred)
        }
        single = {one: self.value(one, hint.item) for one in node.elts if one not in spread}
        item = common(hint.item, *(one.type.item for one in spread.values()), *(one.type for one in single.values()))
        kind = list_of(item)
        if not spread:
            return braced(kind, [self.as_type(one, item) for one in single])
        pieces: list[Value] = []
        for is_spread, grouped in groupby(node.elts, spread.__contains__):
            if is_spread:
                pieces += [spread[one].to(kind) for one in grouped]
            else:
                pieces.append(braced(kind, [single[one].to(item) for one in grouped]))
        return reduce(lambda left, right: called("python::concat", kind, left, right), pieces)

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp, hint: Type) -> Value:
        with self.nested():
            name = self.fresh("items")
            kind, lines = self.collected(node, name, hint)
        return Value(" ".join(["[&] {", f"{kind.cpp} {name};", *map(str.strip, lines), f"return {name}; }}()"]), kind)

    _GeneratorExp = _ListComp

    def collected(self, node: ast.ListComp | ast.GeneratorExp, name: str, hint: Type) -> tuple[Type, list[str]]:
        """The type of a comprehension, and the loops that append its items to the list `name`."""
        found = []

        def inside(clauses: list[ast.comprehension]) -> list[str]:
            if not clauses:
                found.append(self.fitted(node.elt, hint.item if hint.kind == "list" else UNKNOWN))
                return [f"{name}.push_back({found[0].text});"]

            def body() -> list[str]:
                tests, lines = [self.test(one) for one in clauses[0].ifs], inside(clauses[1:])
                return [f"if ({joined(tests, AND).text}) {{", *indented(lines), "}"] if tests else lines

            return self.loop(clauses[0].target, clauses[0].iter, body, set())

        lines = inside(node.generators)
        return list_of(found[0].type), lines

    def loop(self, target: ast.expr, over: ast.expr, body: Callable[[], list[str]], changed: set[str]) -> list[str]:
        """`changed` are the names that the body changes. Python reads a loop's bounds only once."""
        with self.nested():
            counted = None if names_in(over) & (changed | names_in(target)) else self._counted(over)
            items = None if counted else self.sequence(over)
            name = identifier(target.id) if isinstance(target, ast.Name) else self.fresh("item")
            name = self.fresh("i") if name == "unused" else name
            self.bind(target, Value(name, items.type.item if items else INT))
            if items:
                is_copied = names_in(over) & changed or _MAY_DANGLE.search(items.text)
                text = f"{items.type.cpp}({items.text})" if is_copied else items.text
                head = f"{items.type.item.read_only(name)} : {text}"
            elif counted:
                first, end, step = counted
                onward = {1: f"++{name}", -1: f"--{name}"}.get(step, f"{name} += {step}")
                head = f"int64_t {name} = {first.text}; {name} {'>' if step < 0 else '<'} {end.within(SUM)}; {onward}"
            unpacked = [] if isinstance(target, ast.Name) else self._named(target)
            lines = body()
            for declared, line in unpacked[::-1]:
                lines = [line, *lines] if re.search(rf"\b{declared}\b", "\n".join(lines)) else lines
            unused = "[[maybe_unused]] " if items and not re.search(rf"\b{name}\b", "\n".join(lines)) else ""
            return [f"for ({unused}{head}) {{", *indented(lines), "}"]

    def _counted(self, over: ast.expr) -> tuple[Value, Value, int] | None:
        """The start, end and step of a range whose step is constant."""
        if not isinstance(over, ast.Call) or self.outer(over.func) is not range or not over.args:
            return None
        bounds = [self.as_type(one, INT) for one in over.args]
        first, end = bounds[:2] if bounds[1:] else [Value("0", INT), *bounds]
        step = bounds[2].text if bounds[2:] else "1"
        return (first, end, int(step)) if re.fullmatch(r"-?[1-9]\d*", step) else None

    def bind(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.scope[target.id] = value
            return
        for name, member in self.unpacked(target, value):
            self.bind(name, member)

    def unpacked(self, target: ast.expr, value: Value) -> list[tuple[ast.expr, Value]]:
        if not isinstance(target, ast.Tuple | ast.List) or any(isinstance(one, ast.Starred) for one in target.elts):
            raise self.source.refusal(target, "only names and tuples of names can be unpacked into.")
        whole, count = value.present, len(target.elts)
        if whole.type.kind == "list":
            members = [Value(f"python::unpack({whole.text}, {at}, {count})", whole.type.item) for at in range(count)]
        elif len(members := whole.members()) != count:
            raise self.source.refusal(target, f"it does not fit a {whole.type}.")
        return list(zip(target.elts, members, strict=True))

    def _named(self, target: ast.expr) -> list[tuple[str, str]]:
        """A declaration for each name that was unpacked. A lambda cannot capture a structured binding in C++17."""
        declared = []
        for name in [one.id for one in ast.walk(target) if isinstance(one, ast.Name) and one.id != "_"]:
            member, own = self.scope[name], identifier(name)
            declared.append((own, f"{'const ' * member.type.is_scalar}{member.type.read_only(own)} = {member.text};"))
            self.scope[name] = Value(own, member.type)
        return declared

    def _JoinedStr(self, node: ast.JoinedStr, hint: Type) -> Value:
        return reduce(_concatenated, [self.value(one) for one in node.values] or [Value('""', STR, ATOM, True)])

    def _FormattedValue(self, node: ast.FormattedValue, hint: Type) -> Value:
        found, spec = self.value(node.value).present, ast.unparse(node.format_spec)[2:-1] if node.format_spec else ""
        if node.conversion == -1 and not spec:
            return calls.as_text(found)
        if found.type == INT and (digits := re.fullmatch(r"(0?\d*)d?", spec)):
            return Value(f"python::format({cpp_string(f'%{digits[1]}lld')}, {found.text} + 0LL)", STR)
        if found.type.is_scalar and re.fullmatch(r"0?\d*\.\d+f", spec):
            return Value(f"python::format({cpp_string(f'%{spec}')}, {found.to(FLOAT).text})", STR)
        raise Untranslatable("only formats such as `02d` and `.1f` are known.")


def _concatenated(left: Value, right: Value) -> Value:
    left = left.typed if right.is_literal else left
    return Value(f"{left.within(SUM)} + {right.within(SUM)}", STR, SUM)


def _choice(test: Value, first: Value, second: Value) -> Value:
    both = common(first.type, second.type)
    first, second = (braced(both, []) if one.text == "{}" else one.to(both) for one in (first, second))
    first = braced(both, [first]) if both.kind == "optional" else first
    text = f"{test.within(OR)} ? {first.within(OR)} : {second.text}"
    return Value(text, both, CHOICE, first.is_literal and second.is_literal)
