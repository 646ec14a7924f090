"""The body of one function. A variable has the narrowest type that holds all that is assigned to it."""

import ast
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from enabler_utils.blocks import Unwritten
from enabler_utils.errors import Blocked
from enabler_utils.port.translate import calls, variables
from enabler_utils.port.translate.expressions import Expressions, names_in, negated
from enabler_utils.port.translate.source import Untranslatable, indented
from enabler_utils.port.translate.text import identifier
from enabler_utils.port.translate.types import (
    BOOL,
    FLOAT,
    INT,
    STR,
    UNARY,
    UNKNOWN,
    Type,
    Value,
    annotated,
    called,
    common,
    list_of,
    set_of,
)

if TYPE_CHECKING:
    from enabler_utils.port.translate.unit import Signature, Unit

_Found = TypeVar("_Found")
_UNFINISHED = (Blocked, Unwritten, NotImplementedError)
_SIGNS = {ast.Add: "+=", ast.Sub: "-=", ast.Mult: "*="}


def _leaves(block: list[ast.stmt]) -> bool:
    """Whether control never reaches the block's end."""
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _leaves(last.body) and _leaves(last.orelse)
    if isinstance(last, ast.While) and ast.unparse(last.test) == "True":
        return not any(isinstance(one, ast.Break) for one in ast.walk(last))
    return isinstance(last, ast.Return | ast.Raise | ast.Break | ast.Continue)


class _Variable(Value):
    """Of the function itself. That of a comprehension or a lambda may have the same name."""


class Body(Expressions):
    def __init__(self, unit: "Unit", function: Any, signature: "Signature") -> None:
        super().__init__(unit, function)
        if not isinstance(tree := self.source.tree, ast.FunctionDef):
            raise Untranslatable(f"{function!r} must be written with `def`.")
        self._tree, self._signature = tree, signature
        self._types: dict[str, Type] = dict(signature.parameters)
        self._assigned = variables.assigned(tree)
        self._changed = {name for _, name, _ in variables.changes(tree)}
        self._real: set[tuple[ast.stmt, str]] = set()  # the assignments that give a variable a float
        self._whole: set[str] = set()  # the variables of type float that hold an int at this point
        self._is_final = False

    def translated(self, is_called: bool) -> tuple[list[str], list[str]]:
        """The declarations of its parameters, and its statements. Its callers are checked for the lists it changes."""
        for change in variables.changes(self._tree):
            variables.check_unshared(self.source, *change, owns_arguments=is_called)
        if not _leaves(self._tree.body):
            raise self.source.refusal(self._tree.body[-1], "the function may end here without a result.")
        known = None
        while known != (self._types, self._real):  # a pass learns types that earlier lines need
            known = (dict(self._types), set(self._real))
            self._pass()
        self._is_final, self.needs = True, []
        return self._pass()

    def _pass(self) -> tuple[list[str], list[str]]:
        parameters, widened = {}, []
        self.scope, self._whole = {}, set()
        if self._signature.owner:
            self.scope[self._tree.args.args[0].arg] = Value("*this", self._signature.owner, UNARY)
        for name, kind in self._signature.parameters.items():
            own = given = identifier(name)
            if self._types[name] != kind:
                given = self.fresh(f"given_{own}")
                widened.append(f"{self._types[name].cpp} {own} = {Value(given, kind).to(self._types[name]).text};")
            self._hold(name, kind)
            is_copied = name in (*self._assigned, *self._changed) and given == own
            parameters[given] = f"{kind.cpp} {own}" if is_copied else kind.read_only(given)
        lines = widened + self._block(self._tree.body[ast.get_docstring(self._tree) is not None :])
        code = re.sub(r'"(?:[^"\\]|\\.)*"|//.*', "", "\n".join(lines))
        return [
            declared if re.search(rf"(?<![\w.]){name}\b", code) else declared.removesuffix(f" {name}")
            for name, declared in parameters.items()
        ], lines

    def _hold(self, name: str, current: Type) -> None:
        self.scope[name] = _Variable(identifier(name), self._types[name])
        self._whole = self._whole | {name} if current == INT else self._whole - {name}

    def _Name(self, node: ast.Name, hint: Type) -> Value:
        found = super()._Name(node, hint)
        is_whole = isinstance(found, _Variable) and found.type == FLOAT and node.id in self._whole
        return Value(f"static_cast<int64_t>({found.text})", INT) if is_whole else found

    def _tried(self, translate: Callable[[], _Found], meanwhile: _Found) -> _Found:
        try:
            return translate()
        except Untranslatable:
            if self._is_final:
                raise
            return meanwhile

    def _block(self, block: list[ast.stmt]) -> list[str]:
        lines: list[str] = []
        with self.nested():
            for at, statement in enumerate(block):
                code: list[str] = self._tried(lambda: self._statement(block[at:]), [])  # noqa: B023
                lines += self.source.with_comments(statement, code)
        return lines[1:] if lines[:1] == [""] else lines

    def _statement(self, rest: list[ast.stmt]) -> list[str]:
        statement, ahead = rest[0], []
        with self.at(statement):
            for name in self._assigned:  # Python's variables outlive their block
                is_due = name not in self.scope and name in self._types and variables.mentions(statement, name)
                if is_due and not variables.is_new_here(rest, name):
                    self._hold(name, UNKNOWN)
                    ahead.append(f"{self._types[name].cpp} {identifier(name)}{{}};")
            if variables.keeps_an_iterator(self._tree, rest):
                raise Untranslatable("Python computes it later, and only once. Make it a list: list(...).")
            if not (translate := getattr(self, f"_{type(statement).__name__}", None)):
                raise Untranslatable(f"{type(statement).__name__} is outside the subset.")
            return ahead + translate(statement)

    def _Pass(self, node: ast.Pass) -> list[str]:
        return []

    def _Break(self, node: ast.Break) -> list[str]:
        return ["break;"]

    def _Continue(self, node: ast.Continue) -> list[str]:
        return ["continue;"]

    def _Return(self, node: ast.Return) -> list[str]:
        result = self._signature.result
        if isinstance(node.value, ast.ListComp):
            name = self.fresh("result")
            kind, loops = self.collected(node.value, name, result)
            return [f"{kind.cpp} {name};", *loops, f"return {Value(name, kind).to(result).text};"]
        return [f"return {_bare(self.as_type(node.value or ast.Constant(None), result), node.value)};"]

    def _thrown(self, message: ast.expr) -> str:
        try:
            text = self.as_type(message, STR)
        except Untranslatable:  # it only words an error, so its source will do
            text = self.unit.literal(ast.unparse(message).removeprefix("f").strip("'\""))
        return f"throw std::invalid_argument({text.text});"

    def _Raise(self, node: ast.Raise) -> list[str]:
        given = node.exc.args if isinstance(node.exc, ast.Call) else []
        raised = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        if raised and isinstance(kind := self.outer(raised), type) and issubclass(kind, _UNFINISHED):
            return [f'throw std::logic_error("{self._signature.name} is not implemented");']
        return [self._thrown(given[0] if given else ast.Constant(ast.unparse(node)))]

    def _Assert(self, node: ast.Assert) -> list[str]:
        thrown = self._thrown(node.msg or ast.Constant(f"expected {ast.unparse(node.test)}"))
        return [f"if ({negated(self.test(node.test)).text}) {{", f"    {thrown}", "}"]

    def _If(self, node: ast.If) -> list[str]:
        test, before = self._tried(lambda: self.test(node.test).text, ""), self._whole
        lines, after_body = [f"if ({test}) {{", *indented(self._block(node.body))], self._whole
        self._whole = before
        rest = self._block(node.orelse)
        if test == "false" and not rest:
            return []
        if not _leaves(node.body):
            self._whole = after_body if _leaves(node.orelse) else after_body & self._whole
        if len(node.orelse) == 1 and rest[:1] and rest[0].startswith("if (") and isinstance(node.orelse[0], ast.If):
            return [*lines, f"}} else {rest[0]}", *rest[1:]]
        return [*lines, *(["} else {", *indented(rest)] if rest else []), "}"]

    def _repeated(self, node: ast.For | ast.While, translate: Callable[[], list[str]]) -> list[str]:
        if node.orelse:
            raise Untranslatable("a loop's `else` is outside the subset.")
        inside = set(ast.walk(node))
        self._whole = before = self._whole - {name for statement, name in self._real if statement in inside}
        lines, self._whole = translate(), before
        return lines

    def _While(self, node: ast.While) -> list[str]:
        def translate() -> list[str]:
            test = self._tried(lambda: self.test(node.test).text, "")
            return [f"while ({test}) {{", *indented(self._block(node.body)), "}"]

        return self._repeated(node, translate)

    def _For(self, node: ast.For) -> list[str]:
        changed = {*variables.assigned(node), *(name for _, name, _ in variables.changes(node))}
        if reused := names_in(node.target) & (self.scope.keys() | changed) - {"_"}:
            raise Untranslatable(f"{min(reused)} is the loop's variable and another one. Rename one of them.")
        if variables.changes_what_it_runs_over(node):
            raise Untranslatable("the loop changes the list that it runs over. Run over a copy: list(...).")
        return self._repeated(node, lambda: self.loop(node.target, node.iter, lambda: self._block(node.body), changed))

    def _AnnAssign(self, node: ast.AnnAssign) -> list[str]:
        if isinstance(node.target, ast.Name):
            self._widen(node.target.id, annotated(eval(ast.unparse(node.annotation), self.function.__globals__)))
        return self._assign(node, node.target, node.value) if node.value else []

    def _Assign(self, node: ast.Assign) -> list[str]:
        first = node.targets[0]
        further = (line for target in node.targets[1:] for line in self._assign(node, target, first))
        return [*self._assign(node, first, node.value), *further]

    def _AugAssign(self, node: ast.AugAssign) -> list[str]:
        target, before = node.target, self.value(node.target)
        if before.type.kind == "list":
            if not isinstance(target, ast.Name):
                raise Untranslatable("only a variable takes `+=` or `*=` of a list. Use extend.")
            variables.check_unshared(self.source, node, target.id, 0)
            if isinstance(node.op, ast.Add):
                return self._change(target, "extend", [node.value], {})
        whole = ast.copy_location(ast.BinOp(target, node.op, node.value), node)
        is_plain = type(node.op) in _SIGNS and before.type == self.value(whole).type and "(" not in before.text
        if is_plain and (before.type.is_scalar or isinstance(node.op, ast.Add)):
            short = f"{before.text} {_SIGNS[type(node.op)]} {self.value(node.value).present.text};"
            return self._assign(node, target, whole) and [short]
        return self._assign(node, target, whole)

    def _widen(self, name: str, kind: Type) -> Type:
        self._types[name] = common(self._types.get(name, UNKNOWN), kind)
        if name in self.scope:
            self.scope[name] = _Variable(identifier(name), self._types[name])
        return self._types[name]

    def _assign(self, statement: ast.stmt, target: ast.expr, given: ast.expr | Value) -> list[str]:
        if isinstance(target, ast.Tuple | ast.List):
            return self._unpack(statement, target, given)
        if isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Slice):
            place, items = self.value(target), self.value(target.value)
            value = given if isinstance(given, Value) else self.value(given, place.type)
            self._widen_list(target.value, list_of(value.type))
            return [f"{place.text} = {value.to(items.to(list_of(place.type)).type.item).text};"]
        if not isinstance(target, ast.Name):
            raise Untranslatable("only variables and items of lists can be assigned to.")
        if (name := target.id) == "_":
            return []
        own, hint, is_new = identifier(name), self._types.get(name, UNKNOWN), name not in self.scope
        loops = None
        if is_new and isinstance(given, ast.ListComp) and name not in names_in(given):
            kind, loops = self.collected(given, own, hint)
            value = Value(own, kind)
        else:
            value = given if isinstance(given, Value) else self.value(given, UNKNOWN if hint == BOOL else hint)
        kind = self._widen(name, value.type)
        self._real |= set() if value.type == INT else {(statement, name)}
        self._hold(name, value.type)
        text = _bare(value.to(kind), given)
        if loops or (is_new and text == "{}"):
            return [f"{kind.cpp} {own};", *(loops or [])]
        is_constant = name not in self._changed and len(variables.assignments(self._tree, name)) == 1
        is_read = any(
            isinstance(one, ast.Name) and one.id == name and one is not target for one in ast.walk(self._tree)
        )
        declared = f"{'[[maybe_unused]] ' * (not is_read)}{'const ' * is_constant}{kind.cpp} " if is_new else ""
        return [f"{declared}{own} = {text};"]

    def _unpack(self, statement: ast.stmt, target: ast.Tuple | ast.List, given: ast.expr | Value) -> list[str]:
        pairs: list[tuple[ast.expr, Any]] = []
        lines = []
        if isinstance(given, ast.Tuple) and len(given.elts) == len(target.elts):
            pairs = list(zip(target.elts, given.elts, strict=True))
        if not pairs or any(names_in(*target.elts[:at]) & names_in(one) for at, (_, one) in enumerate(pairs)):
            value = given if isinstance(given, Value) else self.value(given)
            if not re.fullmatch(r"[\w.]+", value.text) or value.text.partition(".")[0] in names_in(target):
                name = self.fresh("_and_".join(identifier(ast.unparse(one)) for one in target.elts[:2]))
                lines, value = [f"const auto {name} = {value.text};"], Value(name, value.type)
            pairs = self.unpacked(target, value)
        assigned = [line for one, value in pairs for line in self._assign(statement, one, value)]
        return (lines and self._at_once(lines[0], pairs, assigned)) or lines + assigned

    def _at_once(self, whole: str, pairs: list[tuple[ast.expr, Value]], assigned: list[str]) -> list[str]:
        """A tuple's members in one statement, where none is converted. No lambda captures a binding in C++17."""
        names, given = [identifier(ast.unparse(one)) for one, _ in pairs], whole.partition(" = ")[2]
        plain = [f"{name} = {value.text};" for name, (_, value) in zip(names, pairs, strict=True)]
        if not self._is_final or not all(re.search(r"\.first;|\.second;|std::get<", one) for one in plain):
            return []
        if assigned == plain:
            return [f"std::tie({', '.join(names)}) = {given}"]
        declared = [f"const {value.type.cpp} {one}" for one, (_, value) in zip(plain, pairs, strict=True)]
        is_captured = variables.captured(self._tree) & names_in(*(one for one, _ in pairs))
        return [f"const auto [{', '.join(names)}] = {given}"] if assigned == declared and not is_captured else []

    def _Expr(self, node: ast.Expr) -> list[str]:
        match node.value:
            case ast.Constant():
                return []
            case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in variables.CHANGING:
                return self._change(owner, method, node.value.args, {one.arg: one.value for one in node.value.keywords})
        raise Untranslatable("its result is not used.")

    def _widen_list(self, owner: ast.expr, kind: Type) -> None:
        while isinstance(owner, ast.Subscript):
            owner, kind = owner.value, list_of(kind)
        if isinstance(owner, ast.Name):
            self._widen(owner.id, kind)

    def _change(self, owner: ast.expr, method: str, arguments: list[ast.expr], options: dict[Any, Any]) -> list[str]:
        if method == "add":
            self._widen_list(owner, set_of(self.value(arguments[0]).type))
            whole = self.value(owner)
            return [f"{whole.text}.insert({self.as_type(arguments[0], whole.type.item).text});"]
        items = self.sequence(owner)
        if method in ("sort", "reverse"):
            function = "python::sorted" if method == "sort" else "python::reversed"
            return [f"{items.text} = {called(function, items.type, items, *calls.order(self, items, options)).text};"]
        if method == "extend" and isinstance(arguments[0], ast.ListComp | ast.GeneratorExp):
            kind, loops = self.collected(arguments[0], items.text, items.type)
            self._widen_list(owner, kind)
            if not names_in(owner) & names_in(arguments[0]):
                return loops
        added = self.value(arguments[-1], items.type if method == "extend" else items.type.item).present
        added = self.sequence(arguments[0]) if method == "extend" and added.type.kind != "list" else added
        self._widen_list(owner, added.type if method == "extend" else list_of(added.type))
        if method == "append":
            return [f"{items.text}.push_back({self.as_type(arguments[0], items.type.item).text});"]
        at = [self.as_type(arguments[0], INT)] if method == "insert" else []
        return [
            f"{called(f'python::{method}', INT, items, *at, added.to(items.type.item if at else items.type)).text};"
        ]


def _bare(value: Value, node: ast.expr | Value | None) -> str:
    """A display needs no name for its type where its place has that type."""
    is_display = isinstance(node, ast.List | ast.Tuple) and value.text.startswith(f"{value.type.cpp}{{")
    return value.text.removeprefix(value.type.cpp) if is_display else value.text
