"""What each expression of a recorded function stands for."""

import ast
import builtins
import copy
import functools
import itertools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from enabler_utils.blocks import rules
from enabler_utils.families.lifting.catalogue import Catalogue
from enabler_utils.families.lifting.guesses import Guesser, Term
from enabler_utils.families.lifting.tape import Calls, Visit, never_called
from enabler_utils.families.lifting.values import (
    MISSING,
    Array,
    Code,
    Known,
    Meaning,
    Opaque,
    Parts,
    Pictures,
    Stored,
    as_views,
    common_length,
    has_pictures,
    is_constant,
    is_number,
    is_plain,
    kind_of,
    pictures_in,
    same,
)

_BUILTINS = "abs all any bool divmod enumerate float int len list max min pow range reversed round set sorted str sum"
_PURE = {id(getattr(builtins, name)): name for name in (*_BUILTINS.split(), "tuple", "zip")}
_PURE |= {id(function): f"math.{name}" for name, function in vars(math).items() if callable(function)}
_PURE |= {id(getattr(itertools, name)): f"itertools.{name}" for name in ("accumulate", "chain", "product")}
_OF_ARRAYS = {"ceil": "math.ceil", "floor": "math.floor", "sqrt": "math.sqrt", "round": "round", "abs": "abs"}
_OF_ARRAYS |= {"log": "math.log", "maximum": "max", "minimum": "min"}
_RESERVED = {"shown", "settings", "math", "np", "rules", "views", "view", "item", "grid", "prompt", "tile_rows"}
_KEPT_AS_WRITTEN = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Set, ast.IfExp)


def variable(name: str, kind: str = "plain") -> str:
    """Each type gets a variable of its own. `tidy` drops the ending where a name has only one."""
    name = re.sub(r"^_+(?=[^_])", "other_", name)  # the C++ drops leading underscores, and `_i` must not become `i`
    return name + "_" * (name in _RESERVED) + ("" if kind == "plain" else f"__{kind}")


def truth(meaning: Meaning) -> bool | None:
    """None where it depends on the picture."""
    if isinstance(meaning, Known | Stored):
        return bool(meaning.value)
    return bool(meaning.items) if isinstance(meaning, Parts) else True if kind_of(meaning) == "view" else None


def names_in(node: ast.AST, context: type = ast.Load) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, context)}


def parts_of(meaning: Meaning, length: int | None = None) -> Parts | None:
    """`length` is that of a sequence that is only known as code."""
    match meaning:
        case Parts():
            return meaning
        case Stored(_, dict(value)):
            return Parts({name: meaning.item(name) for name in value}, dict)
        case Known(dict(value)):
            return Parts({name: Known(item) for name, item in value.items()}, dict)
        case Known(list(value) | tuple(value)):
            return Parts(dict(enumerate(map(Known, value))), type(meaning.value))
        case Code(text, "plain") if length:
            return Parts({at: Code(f"{text}[{at}]") for at in range(length)})
    return None


class Expressions(ABC):
    def __init__(self, catalogue: Catalogue, calls: Calls) -> None:
        self.catalogue, self.calls, self.text = catalogue, calls, catalogue.text
        self.keeps_numpy = False  # the prototype can run such code, and the port cannot translate it
        self.variables: dict[str, Meaning] = {}
        self.visits: list[Visit] = []  # of the statement at hand
        self.near: dict[ast.AST, Meaning] = {}  # its expressions so far
        self._bound: set[str] = set()  # by a comprehension, of whose values only the first is recorded

    @abstractmethod
    def lifted_call(self, callee: Calls, arguments: list[Meaning], named: dict[str, Meaning]) -> Meaning:
        pass

    @abstractmethod
    def assign(self, meanings: dict[str, Meaning]) -> None: ...

    def guesser(self, visits: Sequence[Visit]) -> Guesser:
        def terms() -> Iterator[Term]:
            for node, meaning in reversed(self.near.items()):
                yield from self.catalogue.terms(meaning, [_value(node, visit) for visit in visits])
            for name, meaning in reversed(self.variables.items()):
                if name not in self._bound and meaning not in self.catalogue.owners.values():
                    yield from self.catalogue.terms(meaning, [visit.before.get(name, MISSING) for visit in visits])
            yield from self.catalogue.fact_terms([visit.facts for visit in visits])
            yield from self.catalogue.all_terms(len(visits))

        return Guesser(terms() if visits else [])

    def values(self, node: ast.AST) -> list[Any]:
        return [value for visit in self.visits if (value := _value(node, visit)) is not MISSING]

    def _is_bound(self, node: ast.AST) -> bool:
        return bool(self._bound and names_in(node) & self._bound)

    def _visits_of(self, node: ast.AST) -> list[Visit]:
        return [] if self._is_bound(node) else [visit for visit in self.visits if node in visit.seen]

    def meaning(self, node: ast.AST) -> Meaning:
        visits = self._visits_of(node)
        values = [visit.seen[node] for visit in visits]
        owner = self.catalogue.owners.get(values[0]) if is_constant(values) and isinstance(values[0], Opaque) else None
        found = owner or getattr(self, f"_{type(node).__name__.lower()}", self._as_written)(node)
        if isinstance(found, Known | Stored) and not owner and not all(same(found.value, one) for one in values):
            found = None  # the file's value was overridden on the way
        if has_pictures(values) and any(isinstance(one, Pictures) for one in values):
            if isinstance(node, ast.Call | ast.ListComp):  # one that only moves or normalises its pictures
                found = self.guesser(visits).equal(values) or found
            found = found if kind_of(found) != "plain" else None
        found = found or (self.guesser(visits).guess(values) if values else None)
        if isinstance(found, Stored):
            self.catalogue.consult(found)
            found = Known(found.value) if isinstance(found.value, bool | str | None) else found
        if not self._is_bound(node):
            self.near[node] = found
        return found

    def test(self, node: ast.AST) -> Meaning:
        found = self.meaning(node)
        if (known := self._truth(node, found)) is not None:
            return Known(known)
        if isinstance(found, Code):
            return Code(f"(len({found.text}) > 0)") if found.kind == "views" else found
        visits = self._visits_of(node)
        return self.guesser(visits).guess([bool(visit.seen[node]) for visit in visits])

    def _truth(self, node: ast.AST, meaning: Meaning) -> bool | None:
        """`if size.height:` asks whether a field is there."""
        node = node.values[-1] if isinstance(node, ast.BoolOp) and meaning == self.near.get(node.values[-1]) else node
        is_field = isinstance(node, ast.Attribute) and isinstance(self.near.get(node.value), Parts)
        return True if is_field and isinstance(meaning, Code) and all(self.values(node)) else truth(meaning)

    def _code(self, tree: ast.AST, operands: Sequence[Meaning]) -> Meaning:
        """Computed at once where all operands are known."""
        try:
            text = f"({ast.unparse(tree)})"
            if all(isinstance(one, Known) for one in operands):
                value = eval(text, {"math": math, "itertools": itertools})
                return Known(value) if is_plain(value) and len(repr(value)) < 200 else Code(text)
        except (ValueError, TypeError, ArithmeticError, LookupError):
            return None
        return Code(text)

    def _as_written(self, node: ast.AST, operands: list[Meaning] | None = None) -> Meaning:
        children = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        operands = [self.meaning(child) for child in children] if operands is None else operands
        texts = list(map(self.text, operands))
        is_elementwise = any(isinstance(value, Array) for child in children for value in self.values(child))
        if None in texts or (is_elementwise and not self.keeps_numpy) or not isinstance(node, _KEPT_AS_WRITTEN):
            return None
        new = dict(zip(children, map(_parsed, map(str, texts)), strict=True))
        tree = copy.copy(node)
        for name, old in ast.iter_fields(node):
            setattr(tree, name, [new.get(one, one) for one in old] if isinstance(old, list) else new.get(old, old))
        return self._code(tree, operands)

    def _constant(self, node: ast.Constant) -> Meaning:
        return Known(node.value)

    def _name(self, node: ast.Name) -> Meaning:
        if node.id in self.variables or node.id in self.calls.function.__code__.co_varnames:
            return self.variables.get(node.id)
        found = (vars(builtins) | self.calls.function.__globals__).get(node.id, MISSING)
        return None if found is MISSING else _known(found)

    def _attribute(self, node: ast.Attribute) -> Meaning:
        base = self.meaning(node.value)
        if isinstance(base, Known) and isinstance(getattr(base.value, "thing", None), ModuleType):
            found = _known(getattr(base.value.thing, node.attr, None))
            is_kept = self.keeps_numpy and base.value.thing.__name__ == "numpy" and isinstance(found.value, Opaque)
            return Code(f"np.{node.attr}") if is_kept else found
        return _item(base, node.attr)

    def _subscript(self, node: ast.Subscript) -> Meaning:
        base, length = self.meaning(node.value), common_length(self.values(node.value))
        if isinstance(node.slice, ast.Slice):
            ends = [
                self.meaning(end) if end else Known(None)
                for end in (node.slice.lower, node.slice.upper, node.slice.step)
            ]
            is_tuple = all(isinstance(value, tuple) for value in self.values(node.value))
            parts = parts_of(base, length if is_tuple else None)
            if parts and all(isinstance(end, Known) for end in ends):
                items = list(parts.items.values())[slice(*(getattr(end, "value", None) for end in ends))]
                return Parts(dict(enumerate(items)), parts.form)
            texts = ["" if end == Known(None) else self.text(end) for end in ends]
            index = None if None in texts else ":".join(map(str, texts))
        else:
            key = self.meaning(node.slice)
            if isinstance(key, Known) and isinstance(key.value, int | str) and (item := _item(base, key.value)):
                return item
            is_scalar = self.keeps_numpy or all(map(is_number, self.values(node.slice)))
            index = self.text(key) if is_scalar and not isinstance(node.slice, ast.Tuple) else None
        return Code(f"{text}[{index}]") if index and (text := self.text(base)) else None

    def _items(self, nodes: list[ast.expr]) -> list[Meaning] | None:
        """None if their number is not known."""
        items: list[Meaning] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.meaning(node))
            elif parts := parts_of(self.meaning(node.value), common_length(self.values(node.value))):
                items += parts.items.values()
            else:
                return None
        return items

    def _tuple(self, node: ast.Tuple | ast.List) -> Meaning:
        items = self._items(node.elts)
        return None if items is None else Parts(dict(enumerate(items)), list if isinstance(node, ast.List) else tuple)

    _list = _tuple

    def _dict(self, node: ast.Dict) -> Meaning:
        pairs = [
            (key and self.meaning(key), self.meaning(one)) for key, one in zip(node.keys, node.values, strict=True)
        ]
        named = {key.value: one for key, one in pairs if isinstance(key, Known) and isinstance(key.value, str)}
        return Parts(named, dict) if len(named) == len(pairs) else None

    def _binop(self, node: ast.BinOp) -> Meaning:
        left, right = self.meaning(node.left), self.meaning(node.right)
        is_list = isinstance(left, Parts) and not any(isinstance(value, Array) for value in self.values(node.left))
        if is_list and isinstance(node.op, ast.Mult) and right == Known(1):  # a batch of one picture
            return left
        return self._as_written(node, [left, right])

    def _unaryop(self, node: ast.UnaryOp) -> Meaning:
        return self._as_written(node, [(self.test if isinstance(node.op, ast.Not) else self.meaning)(node.operand)])

    def _compare(self, node: ast.Compare) -> Meaning:
        operands = [self.meaning(one) for one in (node.left, *node.comparators)]
        if isinstance(node.ops[0], ast.Is | ast.IsNot) and operands[1] == Known(None):
            left, seen = operands[0], self.values(node.left)
            if isinstance(left, Stored | Parts) or (seen and all(value is not None for value in seen)):
                return Known(isinstance(node.ops[0], ast.IsNot))
        if isinstance(operands[0], Stored) and operands[1:] == operands[:1]:  # a setting against itself
            return Known(isinstance(node.ops[0], ast.Eq | ast.LtE | ast.GtE | ast.Is))
        return self._as_written(node, operands)

    def _boolop(self, node: ast.BoolOp) -> Meaning:
        kept, decides = list[Meaning](), isinstance(node.op, ast.Or)
        for operand in node.values:
            found = self.meaning(operand)
            if (known := self._truth(operand, found)) in (None, decides) or (operand is node.values[-1] and not kept):
                kept.append(found)
            if known is decides:
                break
        if kept[-1] == Known(decides) and all(isinstance(one, ast.Compare) for one in node.values[:-1]):
            return kept[-1]
        texts = [self.text(one) for one in kept]
        if len(kept) == 1 or None in texts:
            return kept[0] if len(kept) == 1 else None
        return Code(f"({(' or ' if decides else ' and ').join(map(str, texts))})")

    def _ifexp(self, node: ast.IfExp) -> Meaning:
        if isinstance(test := self.test(node.test), Known):
            return self.meaning(node.body if test.value else node.orelse)
        one, other = self.meaning(node.body), self.meaning(node.orelse)
        if isinstance(test, Code) and isinstance(one, Code) and isinstance(other, Code) and one.kind != "plain":
            one, other = (one, other) if one.kind == other.kind else (as_views(one), as_views(other))
            return Code(f"({one.text} if {test.text} else {other.text})", one.kind) if one.kind == other.kind else None
        return self._as_written(node, [test, one, other])

    def _namedexpr(self, node: ast.NamedExpr) -> Meaning:
        self.assign({node.target.id: self.meaning(node.value)})
        self.near.clear()
        return self.variables[node.target.id]

    def _joinedstr(self, node: ast.JoinedStr) -> Meaning:
        tree, operands = ast.JoinedStr([]), []
        for piece in node.values:
            if isinstance(piece, ast.FormattedValue):
                operands.append(found := self.meaning(piece.value))
                if isinstance(found, Known) and isinstance(found.value, str) and not piece.format_spec:
                    piece = ast.Constant(found.value)
                elif (text := self.text(found)) and not (piece.format_spec and names_in(piece.format_spec)):
                    piece = ast.FormattedValue(_parsed(text), piece.conversion, piece.format_spec)
                else:
                    return None
            tree.values.append(piece)
        return self._code(tree, operands)

    def _lambda(self, node: ast.Lambda) -> Meaning:
        outer, names = (self.variables, self._bound), [argument.arg for argument in node.args.args]
        self.variables, self._bound = outer[0] | {name: Code(variable(name)) for name in names}, outer[1] | {*names}
        text = self.text(self.meaning(node.body))
        self.variables, self._bound = outer
        return Code(f"(lambda {', '.join(map(variable, names))}: {text})") if text else None

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp) -> Meaning:
        outer = self.variables, self._bound
        self.variables = dict(self.variables)
        try:
            clauses = [self._clause(clause) for clause in node.generators]
            element = self.meaning(node.elt) if None not in clauses else None
        finally:
            self.variables, self._bound = outer
        loops = "".join(map(str, clauses))
        if isinstance(element, Code) and element.kind != "plain":
            is_flat = element.kind == "view"
            if loops.startswith(f" for {element.text} in ") and loops.count(" for ") == 1 and " if " not in loops:
                return Code(loops.partition(" in ")[2], "views")
            return Code(f"[{element.text}{loops}]", "views") if loops and is_flat else None if loops else element
        if not (text := self.text(element)):
            return None
        return Code(f"set([{text}{loops}])" if isinstance(node, ast.SetComp) else f"[{text}{loops}]")

    _generatorexp = _setcomp = _listcomp

    def _clause(self, clause: ast.comprehension) -> str | None:
        """Empty for a loop over the one picture."""
        source, names = self.meaning(clause.iter), names_in(clause.target, ast.Store)
        if isinstance(source, Code) and source.kind != "plain" and isinstance(clause.target, ast.Name):
            if source.kind == "view":
                self.variables[clause.target.id] = source
                return None if clause.ifs else ""
            self.variables[clause.target.id] = Code(target := variable(clause.target.id, "view"), "view")
            text: str | None = source.text
        else:
            self.variables |= {name: Code(variable(name)) for name in names}
            target, text = renamed(clause.target), self.text(source)
        self._bound = self._bound | names
        tests = [self.text(self.test(test)) for test in clause.ifs]
        return f" for {target} in {text}" + "".join(f" if {one}" for one in tests) if text and all(tests) else None

    def _call(self, node: ast.Call) -> Meaning:
        is_method = isinstance(node.func, ast.Attribute)
        receiver = self.meaning(node.func.value) if isinstance(node.func, ast.Attribute) else None
        name = getattr(node.func, "attr", "")
        function = getattr(_thing(receiver), name, None) if is_method else _thing(self.meaning(node.func))
        arguments, named = self._items(node.args), dict[str, Meaning]()
        for keyword in node.keywords:
            found = self.meaning(keyword.value)
            named |= {keyword.arg: found} if keyword.arg else getattr(parts_of(found), "items", {})
        if arguments is None:
            return None
        callee = self.calls.callees.get(node)
        if callee := callee if callee and callee.entries else self._unrecorded(node, receiver, function):
            return self.lifted_call(callee, arguments, named)
        if function is functools.reduce and ast.unparse(node.args[0]) == "list.__add__":
            return self._pure("sum", [arguments[1], Known([])], {})
        results = self.values(node)
        if results and not arguments and all(isinstance(one, dict) and named.keys() <= one.keys() for one in results):
            absent = {key: Known(None) for key, one in results[0].items() if one is None}
            return Parts(absent | named, dict) if named else None
        if name in ("get", "pop") and arguments and isinstance(key := arguments[0], Known):
            found = _item(receiver, key.value) if isinstance(key.value, str) else None
            return arguments[-1] if arguments[1:] and getattr(found, "value", 0) is None else found
        if function is len and isinstance(first := arguments[0], Parts | Code) and kind_of(first) != "view":
            counts = [len(pictures_in(value).views) for value in self.values(node.args[0])]
            if kind_of(first) == "views" and counts != results:
                return None  # it counts a batch, and not the views in it
            return Known(len(first.items)) if isinstance(first, Parts) else Code(f"len({first.text})")
        if function is int and isinstance(node.args[0], ast.Subscript | ast.Call) and self._was_whole(node.args[0]):
            return arguments[0]
        if id(function) in _PURE:
            return self._pure(_PURE[id(function)], arguments, named)
        home = getattr(_thing(receiver), "__name__", None)
        if home in ("numpy", "torch") and name in _OF_ARRAYS and all(map(is_number, results)):
            return self._pure(_OF_ARRAYS[name], arguments, named)
        if home in ("numpy", "torch") and name in ("array", "tensor") and not self.keeps_numpy and arguments:
            is_same = all(map(same, self.values(node.args[0]), results)) and not has_pictures(results)
            return arguments[0] if is_same else None
        if home in ("numpy", "torch") and name in ("linspace", "arange"):
            return self._progression(name, node, arguments)
        if self.keeps_numpy and not has_pictures(results) and (home == "numpy" or isinstance(receiver, Code)):
            text = "np" if home == "numpy" else self.text(receiver)
            return self._pure(f"{text}.{name}", arguments, named, None) if text else None
        return self._method(node, receiver, arguments, named) if is_method else None

    def _unrecorded(self, node: ast.Call, receiver: Meaning, function: Any) -> Calls | None:
        if self.values(node):
            return None
        for inner in self.calls.tree.body:
            if isinstance(inner, ast.FunctionDef) and inner.name == getattr(node.func, "id", None):
                return Calls(self.calls.function, inner)
        owner = next((one.thing for one, stored in self.catalogue.owners.items() if stored == receiver), None)
        return never_called(getattr(owner, getattr(node.func, "attr", ""), None) if owner else function)

    def _was_whole(self, node: ast.AST) -> bool:
        return all(type(value) is int for value in self.values(node) or [None])

    def _pure(self, name: str, arguments: list[Meaning], named: dict[str, Meaning], *receiver: Meaning) -> Meaning:
        texts = [*map(self.text, arguments), *(self.text(v) and f"{k}={self.text(v)}" for k, v in named.items())]
        if not all(texts):
            return None
        return self._code(_parsed(f"{name}({', '.join(map(str, texts))})"), [*receiver, *arguments, *named.values()])

    def _method(self, node: Any, receiver: Meaning, arguments: list[Meaning], named: dict[str, Meaning]) -> Meaning:
        name, seen, text = node.func.attr, self.values(node.func.value), self.text(receiver)
        if name == "prod" and not arguments and isinstance(receiver, Parts) and all(map(is_number, self.values(node))):
            factors = [self.text(one) for one in receiver.items.values() if one != Known(1)]
            return Code(f"({' * '.join(map(str, factors))})") if factors and all(factors) else None
        if name in ("item", "tolist", "copy") and not isinstance(receiver, Code):
            return receiver
        is_python = not any(isinstance(one, Array | int | float) for one in seen) and (seen or hasattr(str, name))
        if text and is_python and any(hasattr(kind, name) for kind in (str, list, set, dict)):
            return self._pure(f"{text}.{name}", arguments, named, receiver)
        return None

    def _progression(self, name: str, node: ast.Call, arguments: list[Meaning]) -> Meaning:
        """Its type and its end may be given by keywords, so the recorded values decide."""
        visits, texts = self._visits_of(node), [self.text(one) for one in arguments]
        with suppress(TypeError, ArithmeticError):
            filled = (lambda given: [0, *given, 1][len(given) > 1 :][:3]) if name == "arange" else list
            made = [getattr(rules, name)(*filled([_value(one, visit) for one in node.args])) for visit in visits]
            if all(texts):
                term = Term(f"rules.{name}({', '.join(map(str, filled(texts)))})", made)
                values = [visit.seen[node] for visit in visits]
                if values and all(isinstance(one, int) for value in values for one in value):
                    term = Term(f"[int(item) for item in {term.text}]", [list(map(int, one)) for one in made])
                return Code(term.text) if all(map(same, term.values, values)) else None
        return None


def renamed(target: ast.expr) -> str:
    """The source of a pattern of plain variables."""
    pattern = copy.deepcopy(target)
    for node in ast.walk(pattern):
        if isinstance(node, ast.Name):
            node.id = variable(node.id)
    return ast.unparse(pattern)


def _value(node: ast.AST, visit: Visit) -> Any:
    if isinstance(node, ast.Name) and node not in visit.seen:
        return visit.before.get(node.id, MISSING)
    return node.value if isinstance(node, ast.Constant) else visit.seen.get(node, MISSING)


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _known(thing: Any) -> Known:
    return Known(thing if is_plain(thing) else Opaque(thing))


def _thing(meaning: Any) -> Any:
    """The module or function that is meant."""
    return getattr(meaning.value, "thing", None) if isinstance(meaning, Known) else None


def _item(base: Meaning, key: int | str) -> Meaning:
    if isinstance(base, Stored) and isinstance(base.value, dict) and isinstance(key, str):
        return base.item(key)
    parts = parts_of(base)
    if parts and parts.form is not dict and isinstance(key, int) and key < 0:
        key += len(parts.items)
    return parts.items.get(key) if parts else None
