"""What C++ needs to know of a function's variables: where to declare each, and that no list has two names."""

import ast
from collections.abc import Iterator, Sequence

from enabler_utils.port.translate.source import Source
from enabler_utils.port.translate.text import identifier

CHANGING = ("append", "add", "extend", "insert", "sort", "reverse")
_COMPREHENSIONS = ast.ListComp | ast.GeneratorExp
_LAZY = ("enumerate", "zip", "reversed")


def _stored(target: ast.AST) -> set[str]:
    return {one.id for one in ast.walk(target) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}


def declared(source: Source) -> set[str]:
    """The C++ name of each parameter and variable. None may hide something that has another name in Python."""
    nodes = [one for one in ast.walk(source.tree) if isinstance(one, ast.Name | ast.arg)]
    names = {node: node.id if isinstance(node, ast.Name) else node.arg for node in nodes}
    own = {identifier(name) for node, name in names.items() if isinstance(node, ast.arg) or _stored(node)}
    first: dict[str, str] = {}
    for node, name in names.items():
        if name != "_" and identifier(name) in own and (other := first.setdefault(identifier(name), name)) != name:
            raise source.refusal(node, f"{other} and {name} get the same name in C++. Rename one.")
    return own


def mentions(node: ast.AST, name: str) -> bool:
    """Comprehensions and lambdas have variables of their own."""
    if isinstance(node, _COMPREHENSIONS) and any(name in _stored(one.target) for one in node.generators):
        return mentions(node.generators[0].iter, name)
    if isinstance(node, ast.Lambda) and name in (one.arg for one in node.args.args):
        return False
    if isinstance(node, ast.Name):
        return node.id == name
    return any(mentions(one, name) for one in ast.iter_child_nodes(node))


def captured(function: ast.AST) -> set[str]:
    """The names in all that may become a lambda."""
    inner = (
        one
        for one in ast.walk(function)
        if isinstance(one, _COMPREHENSIONS | ast.Lambda) or (isinstance(one, ast.Call) and one.keywords)
    )
    return {one.id for part in inner for one in ast.walk(part) if isinstance(one, ast.Name)}


def targets_of(statement: ast.AST) -> list[ast.expr]:
    if isinstance(statement, ast.AnnAssign | ast.AugAssign):
        return [statement.target]
    return statement.targets if isinstance(statement, ast.Assign) else []


def assignments(node: ast.AST, name: str) -> list[ast.stmt]:
    found = (one for one in ast.walk(node) if isinstance(one, ast.stmt))
    return [one for one in found if any(name in _stored(target) for target in targets_of(one))]


def assigned(node: ast.AST) -> list[str]:
    return sorted({name for one in ast.walk(node) for target in targets_of(one) for name in _stored(target)} - {"_"})


def changes(node: ast.AST) -> Iterator[tuple[ast.stmt, str, int]]:
    """Each statement that changes a list in place, with the variable and how deep in it the list lies."""
    for statement in ast.walk(node):
        lists = [one.value for one in targets_of(statement) if isinstance(one, ast.Subscript)]
        match statement:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method))) if method in CHANGING:
                lists.append(owner)
        for changed in lists:
            depth = 0
            while isinstance(changed, ast.Subscript | ast.Attribute):
                changed, depth = changed.value, depth + 1
            if isinstance(changed, ast.Name) and isinstance(statement, ast.stmt):
                yield statement, changed.id, depth


def _run_over(node: ast.expr) -> set[str]:
    """The variables whose lists Python reads item by item while it loops over this."""
    match node:
        case ast.Name():
            return {node.id}
        case ast.Subscript() if not isinstance(node.slice, ast.Slice):
            return _run_over(node.value)
        case ast.Call(func=ast.Name(id=name)) if name in _LAZY:
            return {one for argument in node.args for one in _run_over(argument)}
        case ast.GeneratorExp():
            return {one.id for one in ast.walk(node) if isinstance(one, ast.Name)} - _stored(node)
    return set()


def changes_what_it_runs_over(loop: ast.For) -> bool:
    """C++ would run over a copy. That makes no difference where only the item at hand is replaced."""
    at_hand = None
    match loop.target, loop.iter:
        case ast.Tuple(elts=[at, _]), ast.Call(func=ast.Name(id="enumerate"), args=[items], keywords=[]):
            at_hand = [f"{ast.unparse(items)}[{ast.unparse(at)}]"]
    changed = {name for one, name, _ in changes(loop) if list(map(ast.unparse, targets_of(one))) != at_hand}
    changed |= {name for one in ast.walk(loop) if isinstance(one, ast.AugAssign) for name in _stored(one.target)}
    return bool(changed & _run_over(loop.iter))


def keeps_an_iterator(function: ast.AST, block: list[ast.stmt]) -> bool:
    """Whether the first statement names a lazy sequence, for any other use than one in the next statement."""
    match block[0]:
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if isinstance(value, ast.GeneratorExp) or (
            isinstance(value, ast.Call) and ast.unparse(value.func) in _LAZY
        ):
            uses = sum(isinstance(one, ast.Name) and one.id == name for one in ast.walk(function))
            heads = (one.iter if isinstance(one, ast.For) else getattr(one, "value", None) for one in block[1:2])
            return uses > 2 or not any(head and mentions(head, name) for head in heads)
    return False


def is_new_here(block: list[ast.stmt], name: str) -> bool:
    """Whether a block never reads a value that the variable had before it."""
    using = [one for one in block if mentions(one, name)]
    if not using or _starts(using[0], name):
        return True

    def keeps_it_inside(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.For) and name in _stored(statement.target):
            return not mentions(statement.iter, name)
        if not isinstance(statement, ast.If | ast.For | ast.While):
            return False
        head = statement.iter if isinstance(statement, ast.For) else statement.test
        return not mentions(head, name) and is_new_here(statement.body, name) and is_new_here(statement.orelse, name)

    return all(map(keeps_it_inside, using))


def _starts(statement: ast.stmt, name: str) -> bool:
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return False
    return any(name in _stored(one) for one in targets_of(statement)) and not mentions(statement.value, name)


def is_given_away(function: ast.AST, argument: ast.expr) -> bool:
    """Whether an argument is a new list, or a variable that gets one just once and is read nowhere else."""
    if not isinstance(argument, ast.Name):
        return _is_new(argument, 0)
    uses = [one for one in ast.walk(function) if isinstance(one, ast.Name) and one.id == argument.id]
    made = [one for one in assignments(function, argument.id) if isinstance(one, ast.Assign | ast.AnnAssign)]
    loops = (one for one in ast.walk(function) if isinstance(one, ast.For | ast.While | _COMPREHENSIONS))
    repeats = any(argument in ast.walk(loop) and not set(made) & set(ast.walk(loop)) for loop in loops)
    if any(isinstance(one, ast.arg) and one.arg == argument.id for one in ast.walk(function)):
        return False
    return len(uses) == 2 and len(made) == 1 and _is_new(_given(made[0], argument.id), 0) and not repeats


def check_unshared(source: Source, statement: ast.stmt, name: str, depth: int, owns_arguments: bool = False) -> None:
    """C++ copies a list where Python gives it a second name. The two agree if only new lists are changed."""
    tree = source.tree
    made = [one for one in assignments(tree, name) if isinstance(one, ast.Assign | ast.AnnAssign)]
    is_parameter = isinstance(tree, ast.FunctionDef) and name in (one.arg for one in tree.args.args)
    is_own = owns_arguments and not depth if is_parameter else bool(made)
    is_new = all(_is_new(_given(one, name), depth) for one in made) and _holds_only_new_lists(tree, name, depth)
    if not is_own or not is_new:
        raise source.refusal(statement, f"{name} may be a list that has another name too. Change a copy: list({name}).")
    loops = [one for one in ast.walk(tree) if isinstance(one, ast.For | ast.While) and statement in ast.walk(one)]
    for other in ast.walk(tree):
        if isinstance(other, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr) and _keeps(other, name, depth):
            renewed = any(other.lineno < one.lineno <= statement.lineno for one in made)
            repeats = any(other in ast.walk(loop) and not set(made) & set(ast.walk(loop)) for loop in loops)
            if repeats or (other.lineno < statement.lineno and not renewed):
                raise source.refusal(
                    statement, f"{name} was stored elsewhere, and would change there too. Store a copy."
                )


def _given(statement: ast.Assign | ast.AnnAssign, name: str) -> ast.expr | None:
    (target, *others), value = targets_of(statement), statement.value
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return next(one for own, one in zip(target.elts, value.elts, strict=False) if name in _stored(own))
    return None if others else value


def _is_new(value: ast.expr | None, depth: int) -> bool:
    if depth and isinstance(value, ast.List | ast.ListComp):
        return all(_is_new(one, depth - 1) for one in (value.elts if isinstance(value, ast.List) else [value.elt]))
    if isinstance(value, ast.IfExp):
        return _is_new(value.body, depth) and _is_new(value.orelse, depth)
    if isinstance(value, ast.Call) and ast.unparse(value.func) in ("min", "max"):
        return False
    is_slice = isinstance(value, ast.Subscript) and isinstance(value.slice, ast.Slice)
    return not depth and (is_slice or isinstance(value, ast.List | ast.ListComp | ast.BinOp | ast.Call))


def _holds_only_new_lists(function: ast.AST, name: str, depth: int) -> bool:
    """Whether all that is put into the variable later is new, down to this depth."""
    added = [(one.value, depth) for one in assignments(function, name) if isinstance(one, ast.AugAssign) and depth]
    for statement, changed, level in changes(function):
        match statement if changed == name and level < depth else None:
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr=method), args=[*_, value])):
                added.append((value, depth - level - (method != "extend")))
            case ast.Assign(value=value):
                added.append((value, depth - level - 1))
    return all(_is_new(*one) for one in added)


def _keeps(node: ast.AST | None, name: str, depth: int, opened: int = 0) -> bool:
    """Whether a list at this depth of the variable ends up in another variable, list or record.

    `opened` counts the outer levels of the node's value that are left behind, as by an index or a copy.
    """
    parts: Sequence[ast.AST | None] = []
    match node:
        case ast.Name():
            return node.id == name and opened <= depth
        case ast.Assign(value=inner) | ast.AnnAssign(value=inner) | ast.Expr(value=inner):
            parts = [inner]
        case ast.IfExp():
            parts = [node.body, node.orelse]
        case ast.BoolOp():
            parts = node.values
        case ast.Subscript(slice=ast.Slice()) | ast.AugAssign():
            parts, opened = [node.value], max(opened, 1)
        case ast.BinOp():
            parts, opened = [node.left, node.right], max(opened, 1)
        case ast.Subscript() | ast.Starred():
            parts, opened = [node.value], opened + 1
        case ast.List() | ast.Tuple() | ast.ListComp():
            parts, opened = [node.elt] if isinstance(node, ast.ListComp) else node.elts, max(opened - 1, 0)
        case ast.Call(func=ast.Name(id="min" | "max")):
            parts, opened = node.args, opened + (len(node.args) == 1)
        case ast.Call(func=ast.Name(id="list" | "tuple" | "sorted" | "reversed") | ast.Attribute(attr="extend")):
            parts, opened = node.args, max(opened, 1)
        case ast.Call(func=ast.Attribute(attr="append" | "insert") | ast.Name()):
            if not isinstance(node.func, ast.Name) or node.func.id[0].isupper():
                parts, opened = [*node.args, *(one.value for one in node.keywords)], 0
    return any(_keeps(one, name, depth, opened) for one in parts)
