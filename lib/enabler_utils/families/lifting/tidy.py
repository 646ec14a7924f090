"""Makes lifted functions fit to read: drops what no result needs, and folds away what only passes values on."""

import ast
import copy
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, cast

from enabler_utils.families.lifting.expressions import names_in
from enabler_utils.families.lifting.tape import changed_in_place

Functions = dict[str, Any]
_TAKEN = ("views", "prompt", "grid", "positions", "token_types", "setting", "rules", "math", "shown", "settings")
_LOOPS = (ast.For, ast.While)


def add_tidied(known: dict[str, str], sources: list[str], root: str, name: str) -> None:
    """To the functions of a family file, where equal ones are kept once. `root` gets that name."""
    trees: list[Any] = ast.parse("".join(sources)).body
    functions = {tree.name: tree for tree in trees}
    _prune(functions, root)
    for tree in list(functions.values()):
        _unwrap_results(tree, functions)
    for tree in list(functions.values()):
        _simplify(tree)
        if tree.name != root:
            _inline(tree, functions)
    arities = {old: len(tree.returns.slice.elts) for old, tree in functions.items() if _is_tuple(tree.returns)}
    for tree in functions.values():
        _Rewriting(partial(_whole_result, arities)).visit(tree)
    variables = {one.partition("__")[0] for tree in functions.values() for one in names_in(tree, ast.Store)}
    for old, tree in functions.items():
        _shorten_names(tree)
        _rename_flattened(tree)
        new = name if old == root else _name_for(known, tree, variables)
        tree.name = new
        known[new] = _source(tree)
        for other in functions.values():
            _substitute(other, {old: ast.Name(new, ast.Load())})


def _name_for(known: dict[str, str], tree: ast.FunctionDef, variables: set[str]) -> str:
    stem = tree.name.partition("__")[0]
    stem = f"find_{stem}" if stem in variables else stem
    for number in range(1, len(known) + 3):
        tree.name = stem if number == 1 else f"{stem}_{number}"
        source = _source(tree)
        if tree.name not in _TAKEN and known.get(tree.name, source) == source:
            break
    return tree.name


def _source(tree: ast.FunctionDef) -> str:
    """Without the brackets that `ast` puts around each tuple."""
    text = ast.unparse(ast.fix_missing_locations(tree)) + "\n"
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.Return) and isinstance(node.value, ast.Tuple) and node.value.elts[1:]:
            listed = ast.unparse(node.value)
            text = re.sub(rf"(?<=[=n] ){re.escape(listed)}$", lambda found: found[0][1:-1], text, flags=re.MULTILINE)
    return text


class _Rewriting(ast.NodeTransformer):
    def __init__(self, change: Callable[[Any], Any]) -> None:
        self._change = change

    def visit(self, node: ast.AST) -> Any:
        return self._change(self.generic_visit(node)) or node


def _substitute(tree: Any, values: dict[str, ast.expr]) -> Any:
    def change(node: Any) -> Any:
        is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        return copy.deepcopy(values.get(node.id)) if is_read else None

    return _Rewriting(change).visit(tree)


def _calls(name: str, functions: Functions) -> list[ast.Call]:
    nodes = (node for tree in functions.values() for node in ast.walk(tree))
    return [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", None) == name]


def _picks(name: str, functions: Functions) -> list[Any]:
    """Each `name(...)[index]`."""
    calls = set(_calls(name, functions))
    return [node for tree in functions.values() for node in ast.walk(tree) if getattr(node, "value", None) in calls]


def _results(tree: Any) -> list[Any]:
    """The tuples of each return, and of the annotation."""
    return [tree.returns.slice, *(node.value for node in ast.walk(tree) if isinstance(node, ast.Return))]


def _prune(functions: Functions, root: str) -> None:
    """Drops the statements, results, parameters and functions that nothing uses."""
    state = None
    while state != (
        state := [(name, len(tree.args.args), len(tree.returns.slice.elts)) for name, tree in functions.items()]
    ):
        callers: Functions = {}
        for name, tree in reversed(list(functions.items())):
            picks = _picks(name, callers)
            if name != root and not picks:
                del functions[name]
                continue
            used = sorted({pick.slice.value for pick in picks}) or [0]
            for result in _results(tree):
                result.elts = [result.elts[at] for at in used]
            for pick in picks:
                pick.slice = ast.Constant(used.index(pick.slice.value))
            tree.body = [tree.body[0], *_live(tree.body[1:], set(), set())[0]]
            read = {name for statement in tree.body for name in names_in(statement)}
            kept = [at for at, one in enumerate(tree.args.args) if one.arg in read or name == root]
            tree.args.args = [tree.args.args[at] for at in kept]
            for call in _calls(name, callers):
                call.args = [call.args[at] for at in kept]
            callers[name] = tree


def _live(statements: list[Any], after: set[str], around: set[str]) -> tuple[list[Any], set[str]]:
    """The statements that the variables `after` need, and what they read. `around` is live where a loop goes on."""
    kept: list[Any] = []
    for node in reversed(statements):
        if isinstance(node, ast.Return | ast.Raise):
            after = names_in(node)
        elif isinstance(node, ast.Break | ast.Continue):
            after = set(around)
        elif isinstance(node, ast.If):
            (node.body, one), (node.orelse, other) = (_live(way, after, around) for way in (node.body, node.orelse))
            if not node.body and not node.orelse:
                continue
            if not node.body:
                node.test, node.body, node.orelse = ast.UnaryOp(ast.Not(), node.test), node.orelse, []
            after = one | other | names_in(node.test)
        elif isinstance(node, _LOOPS):
            head = names_in(node.iter if isinstance(node, ast.For) else node.test)
            if not any(isinstance(one, ast.Return | ast.Raise) or _writes(one) & after for one in _within(node.body)):
                continue
            live = after | head
            while not (more := _live(copy.deepcopy(node.body), live, live)[1]) <= live:
                live |= more
            node.body, after = _live(node.body, live, live)[0] or [ast.Pass()], live
        elif changed_in_place(node) in after:
            after = after | names_in(node)
        elif isinstance(node, ast.Assign) and not changed_in_place(node):
            pairs = [(name, value) for name, value in _pairs(node) if name in after and name != getattr(value, "id", 0)]
            if not pairs:
                continue
            node = _assignment(pairs)
            after = after - {name for name, _ in pairs} | names_in(node)
        else:
            continue
        kept.append(node)
    return kept[::-1], after


def _within(statements: list[Any]) -> Iterator[ast.AST]:
    return (node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.stmt))


def _writes(node: ast.AST) -> set[str]:
    return names_in(node, ast.Store) | {name for one in ast.walk(node) if (name := changed_in_place(one))}


def _pairs(node: Any) -> list[tuple[str, Any]]:
    """Lifted code unpacks only what it lists."""
    if isinstance(target := node.targets[0], ast.Name):
        return [(target.id, node.value)]
    return [(name.id, value) for name, value in zip(target.elts, node.value.elts, strict=True)]


def _assignment(pairs: list[tuple[str, Any]]) -> ast.Assign:
    names: list[ast.expr] = [ast.Name(name, ast.Store()) for name, _ in pairs]
    values = [value for _, value in pairs]
    if not pairs[1:]:
        return ast.Assign(names, values[0], lineno=0)
    return ast.Assign([ast.Tuple(names, ast.Store())], ast.Tuple(values, ast.Load()), lineno=0)


def _unwrap_results(tree: Any, functions: Functions) -> None:
    """A function with one result returns it bare."""
    if len(tree.returns.slice.elts) > 1:
        return
    picks = set(_picks(tree.name, functions))
    for other in functions.values():
        _Rewriting(lambda node: node.value if node in picks else None).visit(other)
    tree.returns = tree.returns.slice.elts[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Return):
            node.value = node.value.elts[0]  # type: ignore[union-attr]


def _is_simple(node: ast.AST) -> bool:
    if isinstance(node, ast.Tuple | ast.List):
        return bool(node.elts) and all(_is_simple(one) or isinstance(one, ast.Attribute) for one in node.elts)
    return isinstance(node, ast.Name | ast.Constant) or ast.unparse(node) == "shown.picture"


def _folded(node: Any) -> Any:
    """`(a, b)[0]` is `a`."""
    if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Tuple | ast.List):
        with suppress(ValueError, IndexError, TypeError):
            return node.value.elts[ast.literal_eval(node.slice)]
    return None


def _simplify(tree: ast.FunctionDef) -> None:
    mutated = {changed_in_place(node) for node in ast.walk(tree)}
    for _ in range(3):
        for block in [
            getattr(node, way) for node in ast.walk(tree) for way in ("body", "orelse") if hasattr(node, way)
        ]:
            for at, node in enumerate(block if isinstance(block, list) else ()):
                if isinstance(node, ast.Assign) and not changed_in_place(node):
                    _pass_on([pair for pair in _pairs(node) if pair[0] not in mutated], _writes(node), block, at + 1)
        _Rewriting(_folded).visit(tree)
        tree.body = [tree.body[0], *_live(tree.body[1:], set(), set())[0]]


def _pass_on(pairs: list[tuple[str, Any]], written: set[str], block: list[Any], start: int) -> None:
    """Puts a copy's source in its place, and a value into the return that follows it."""
    for name, value in pairs:
        following = block[start] if block[start:] else ast.Pass()
        uses = sum(getattr(node, "id", None) == name for node in ast.walk(following))
        if (
            isinstance(following, ast.Return)
            and uses == 1
            and written == {name}
            and _is_simple(following.value or value)
        ):
            block[start - 1], block[start] = ast.Pass(), _substitute(following, {name: value})
        elif _is_simple(value) and not isinstance(value, ast.Constant) and not names_in(value) & written:
            for node in block[start:]:
                is_last = bool(_writes(node) & {name, *names_in(value)})
                if is_last and (not isinstance(node, ast.Assign) or names_in(node.value, ast.Store)):
                    break
                _substitute(node, {name: value})
                if is_last:
                    break


def _inline(tree: Any, functions: Functions) -> None:
    """A function that is one expression, of arguments that are cheap to repeat."""
    if len(tree.body) != 2 or not isinstance(tree.body[1], ast.Return) or names_in(tree.body[1], ast.Store):
        return
    value, calls = cast(ast.expr, tree.body[1].value), _calls(tree.name, functions)
    uses = Counter(node.id for node in ast.walk(value) if isinstance(node, ast.Name))
    names = [one.arg for one in tree.args.args]
    given = [pair for call in calls for pair in zip(names, call.args, strict=True)]
    if all(uses[name] < 2 or not any(isinstance(one, ast.Call) for one in ast.walk(arg)) for name, arg in given):

        def inlined(node: Any) -> Any:
            if node in calls:
                return _substitute(copy.deepcopy(value), dict(zip(names, node.args, strict=True)))
            return _folded(node)

        del functions[tree.name]
        for other in functions.values():
            _Rewriting(inlined).visit(other)


def _shorten_names(tree: ast.FunctionDef) -> None:
    names = {
        getattr(node, "id", "") or getattr(node, "arg", "")
        for node in ast.walk(tree)
        if isinstance(node, ast.Name | ast.arg)
    }
    stems = Counter(re.sub("__views?$", "", name) for name in names)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.arg):
            field = "id" if isinstance(node, ast.Name) else "arg"
            stem = re.sub("__views?$", "", name := getattr(node, field))
            setattr(node, field, stem if stems[stem] == 1 else re.sub("__(views?)$", r"_as_\1", name))


def _rename_flattened(tree: ast.FunctionDef) -> None:
    """`x = [a for row in x for a in row]` gives x another type, and a C++ variable has only one."""
    for at, statement in enumerate(tree.body):
        match statement:
            case ast.Assign(targets=[ast.Name(id=name) as target], value=ast.ListComp(generators=[outer, _, *_])):
                if name in names_in(outer.iter) and f"flat_{name}" not in ast.unparse(tree):
                    for node in (target, *(node for later in tree.body[at + 1 :] for node in ast.walk(later))):
                        if isinstance(node, ast.Name) and node.id == name:
                            node.id = f"flat_{name}"


def _is_tuple(annotation: ast.AST) -> bool:
    return isinstance(getattr(annotation, "slice", None), ast.Tuple)


def _whole_result(arities: dict[str, int], node: Any) -> Any:
    """`a, b = f()[0], f()[1]` is `a, b = f()`."""
    if not isinstance(node, ast.Tuple) or not node.elts or not isinstance(node.ctx, ast.Load):
        return None
    call = getattr(node.elts[0], "value", None)
    name = getattr(getattr(call, "func", None), "id", "")
    arity = len(getattr(call.body, "elts", ())) if isinstance(call, ast.IfExp) else (arities | {"divmod": 2}).get(name)
    if not isinstance(call, ast.AST) or arity != len(node.elts):
        return None
    wanted = [f"{ast.unparse(call)}[{at}]" for at in range(len(node.elts))]
    return call if list(map(ast.unparse, node.elts)) == wanted else None
