"""Rewrites a recorded function, and those that it calls, statement by statement."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from enabler_utils.families.lifting.catalogue import Catalogue
from enabler_utils.families.lifting.expressions import Expressions, names_in, parts_of, renamed, variable
from enabler_utils.families.lifting.tape import Calls, Visit, changed_in_place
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
    Table,
    as_views,
    common_length,
    has_pictures,
    is_constant,
    item_of,
    kind_of,
    pictures_in,
    same,
    type_of,
)

UNSEEN = "raise ValueError('the processor was never seen to do what this size needs')"
_TYPES = {"view": "View", "views": "list[View]"}


@dataclass
class _Return:
    meaning: Meaning
    texts: list[str] = field(default_factory=list)


# Chooses what a function is lifted for, from what it returns and from its variables.
Select = Callable[[Expressions, Meaning], Meaning]


def views_under(key: str) -> Select:
    def select(function: Expressions, result: Meaning) -> Meaning:
        items = getattr(parts_of(result), "items", {})
        named = any(key in entry.result for entry in function.calls.entries if isinstance(entry.result, dict))
        found = (
            items.get(key, Known(None)) if named else next((v for v in items.values() if kind_of(v) != "plain"), None)
        )
        return as_views(found) if isinstance(found, Code) else found and Code("[]", "views")

    return select


def number_in_scope(number: int) -> Select:
    return lambda function, _: function.guesser(function.visits).guess([number] * len(function.visits))


Block = list[Any]  # lines, returns, and the blocks within it


@dataclass
class Lifting:
    """Each function returns a tuple, and each call takes one item of it, until `tidy` has seen which are used."""

    catalogue: Catalogue
    own: Stored  # the settings that the first function's parameters may be named after
    is_strict: bool = False  # a path that was never taken raises as soon as any variable on it is lost
    keeps_numpy: bool = False
    under_way: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)  # callees before their callers

    def lift(self, calls: Calls, select: Select | None = None) -> str | None:
        """The name of the function that gives the result, or what `select` chooses."""
        found = _Function(self, calls, select).lifted({}, is_root=True)
        return found.text.partition("(")[0] if isinstance(found, Code) else None


class _Function(Expressions):
    def __init__(self, lifting: Lifting, calls: Calls, select: Select | None = None) -> None:
        super().__init__(lifting.catalogue, calls)
        self._select, self.keeps_numpy = select, lifting.keeps_numpy
        self._lifting, self._block, self._returns = lifting, Block(), list[_Return]()
        self._mutated = {changed_in_place(node) for node in ast.walk(calls.tree)}
        self._looped: dict[str, Meaning] = {}  # variables that must stay what they are for the next round

    def lifted(self, arguments: dict[str, Meaning], is_root: bool = False) -> Meaning:
        """The meaning of a call with these arguments."""
        entries, passed = self.calls.entries, dict[str, tuple[str, str]]()

        def parameter(name: str, meaning: Meaning, values: list[Any]) -> Meaning:
            if isinstance(meaning, Parts) and (meaning.form is dict or not self.text(meaning)):
                items = meaning.items.items()
                split = {k: parameter(f"{name}_{k}", one, [item_of(v, k) for v in values]) for k, one in items}
                return Parts(split, meaning.form)
            if not isinstance(meaning, Code) and not (isinstance(meaning, Parts) and _has_code(meaning)):
                return meaning
            kind = kind_of(meaning)
            passed[own := variable(name, kind)] = _TYPES.get(kind) or self._type(name, values), self._source(meaning)
            return Code(own, kind)

        for name in dict.fromkeys(name for entry in entries for name in entry.before) or arguments:
            values = [entry.before.get(name, MISSING) for entry in entries]
            self.variables[name] = parameter(name, arguments.get(name) or self._named_setting(name, values), values)
        for name in [name for name, meaning in self.variables.items() if is_root and meaning is None]:
            values = [entry.before.get(name, MISSING) for entry in entries]
            if all(isinstance(value, dict) for value in values) and not has_pictures(values):  # such as metadata
                self.assign({name: self.guesser(entries).guess(values)})
        if self.block(self.calls.tree.body):
            self._return(Known(None))
        results = [entry.result for entry in entries if entry.result is not MISSING]
        meanings = [one.meaning for one in self._returns]
        results = [0] if self._select else results  # only their type counts, which is int unless they are views
        results = results if entries else [_like(one) for one in meanings]
        name, types = f"{self.calls.tree.name.strip('_')}__{id(self.calls)}_{len(self._lifting.sources)}", list[str]()
        call = f"{name}({', '.join([*(source for _, source in passed.values()), 'shown', 'settings'])})"
        found = self._result(meanings, results, call, types, is_root) if results else None
        if types:
            declared = "".join(f"{own}: {kind}, " for own, (kind, _) in passed.items())
            function = self.calls.function
            self._lifting.sources.append(
                f"def {name}({declared}shown: Shown, settings: Settings) -> tuple[{', '.join(types)},]:\n"
                f"    {f'From {function.__module__}.{function.__qualname__}.'!r}\n" + "".join(_lines(self._block))
            )
        return found

    def _type(self, name: str, values: list[Any]) -> str:
        stated = (
            ast.unparse(one.annotation) for one in self.calls.tree.args.args if one.arg == name and one.annotation
        )
        return type_of(values) if values else next(stated, "int")

    def _named_setting(self, name: str, values: list[Any]) -> Meaning:
        own = self._lifting.own
        if is_constant(values) and isinstance(values[0], Opaque):
            return self.catalogue.owners.get(values[0])
        if not values:
            return None
        if name in own.value and all(same(own.value[name], value) for value in values):
            return own.item(name)
        if name == "kwargs" and all(isinstance(value, dict) for value in values):
            return Parts({key: self._named_setting(key, [v.get(key) for v in values]) for key in values[0]}, dict)
        return None

    def _source(self, meaning: Meaning) -> str:
        return meaning.text if isinstance(meaning, Code) else str(self.text(meaning))

    def _result(
        self, meanings: list[Meaning], values: list[Any], call: str, types: list[str], as_code: bool
    ) -> Meaning:
        if not as_code and all(isinstance(one, Known | Stored) and one == meanings[0] for one in meanings):
            return meanings[0]
        length = common_length(values) if all(isinstance(value, tuple) for value in values) else None
        is_record = all(isinstance(value, dict) for value in values)
        if not as_code and (is_record or (length and any(isinstance(one, Parts) for one in meanings))):
            split = [parts_of(one, length) for one in meanings]
            keys = range(length) if length else dict.fromkeys(key for value in values for key in value)
            items = {
                key: self._result(
                    [parts and parts.items.get(key, Known(None)) for parts in split],
                    [item_of(value, key) for value in values],
                    *(call, types, False),
                )
                for key in keys
            }
            return Parts(items, dict if is_record else tuple)
        if not (codes := self._unified(meanings)) or (has_pictures(values) and codes[0].kind == "plain"):
            return None
        for one, code in zip(self._returns, codes, strict=True):
            one.texts.append(code.text)
        types.append(_TYPES.get(codes[0].kind) or type_of(values))
        return Code(f"{call}[{len(types) - 1}]", codes[0].kind)

    def _unified(self, meanings: Sequence[Meaning]) -> list[Code] | None:
        """As code of one type. Beside pictures, anything plain is an empty list of them."""
        kinds = set(map(kind_of, meanings))
        if None in meanings:
            return None
        if kinds == {"plain"}:
            texts = list(map(self.text, meanings))
            return None if None in texts else [Code(str(text)) for text in texts]
        codes = [one if isinstance(one, Code) and one.kind != "plain" else Code("[]", "views") for one in meanings]
        return codes if kinds == {"view"} else list(map(as_views, codes))

    def lifted_call(self, callee: Calls, arguments: list[Meaning], named: dict[str, Meaning]) -> Meaning:
        if callee.tree.name in self._lifting.under_way:
            return None  # it calls itself, on a path that was never taken
        declared = callee.tree.args
        names = [one.arg for one in (*declared.posonlyargs, *declared.args)]
        defaults = dict(zip(reversed(names), reversed(declared.defaults), strict=False))
        given = {name: Known(one.value) for name, one in defaults.items() if isinstance(one, ast.Constant)}
        if names[:1] in (["self"], ["cls"]):
            arguments = [self.variables.get("self"), *arguments]
        is_inner = "<locals>" in callee.function.__qualname__ or callee.function is self.calls.function
        own = names_in(callee.tree, ast.Store)
        outer = {
            name: self.variables[name]
            for name in sorted(names_in(callee.tree) - own)
            if is_inner and name in self.variables
        }
        bound = outer | ({} if callee.entries else given) | dict(zip(names, arguments, strict=False)) | named
        if declared.kwarg:
            bound[declared.kwarg.arg] = Parts({key: one for key, one in named.items() if key not in names}, dict)
        self._lifting.under_way += [callee.tree.name] * (not callee.entries)
        found = _Function(self._lifting, callee).lifted(bound)
        self._lifting.under_way = self._lifting.under_way[: -1 if not callee.entries else None]
        return found

    # Variables.

    def assign(self, meanings: dict[str, Meaning]) -> None:
        pairs: dict[str, str] = {}
        for name, meaning in meanings.items():
            if isinstance(wanted := self._looped.get(name), Code) and meaning:
                codes = self._unified([wanted, meaning])
                meaning = codes[1] if codes and codes[1].kind == wanted.kind else None
            stored = self._stored(name, meaning, pairs, name in self._mutated)
            self.variables.pop(name, None)  # the latest is the likeliest in a guess
            self.variables[name] = stored
        self._emit(self._block, pairs)

    def _stored(self, name: str, meaning: Meaning, pairs: dict[str, str], is_mutated: bool = False) -> Meaning:
        if isinstance(meaning, Parts) and not self.text(meaning):
            items = {k: self._stored(re.sub(r"\W", "_", f"{name}_{k}"), one, pairs) for k, one in meaning.items.items()}
            return Parts(items, meaning.form)
        is_list = getattr(meaning, "form", type(getattr(meaning, "value", None))) is list
        if not _has_code(meaning) and not (is_mutated and is_list and self.text(meaning)):
            return meaning
        pairs[own := variable(name, kind_of(meaning))] = self._source(meaning)
        return Code(own, kind_of(meaning))

    @staticmethod
    def _emit(block: Block, pairs: dict[str, str]) -> None:
        if pairs:
            block.append(f"{', '.join(pairs)} = {', '.join(pairs.values())}")

    def _guessed(self, names: Sequence[str]) -> dict[str, Meaning]:
        """From their values after the statement."""
        done = [visit for visit in self.visits if visit.after is not None]
        found = {}
        for name in names:
            visits = [visit for visit in done if name in (visit.after or ())]
            found[name] = self.guesser(visits).guess([(visit.after or {})[name] for visit in visits])
        return found

    def _changed(self, node: ast.stmt) -> list[str]:
        names = names_in(node, ast.Store) | {changed_in_place(one) for one in ast.walk(node)} & self.variables.keys()
        for visit in self.visits:
            names |= {name for name, value in (visit.after or {}).items() if value != visit.before.get(name, MISSING)}
        return sorted(map(str, names - {"self"}))

    def _after(self, name: str, visits: Sequence[Visit] | None = None) -> list[Any]:
        return [visit.after.get(name) for visit in (self.visits if visits is None else visits) if visit.after]

    # Statements. Each says whether the next one can be reached.

    def block(self, statements: list[ast.stmt]) -> bool:
        for node in statements:
            self.visits, self.near = self.calls.visits.get(node, []), {}
            handler: Callable[[Any], bool | None] = getattr(self, f"_do_{type(node).__name__.lower()}", self._summarise)
            if handler(node) is False:
                return False
        return True

    def _nested(self, statements: list[ast.stmt]) -> tuple[Block, dict[str, Meaning] | None]:
        """The lines, and the variables at their end if that can be reached."""
        outer = self._block, self.variables, self.visits, self.near
        self._block, self.variables = Block(), dict(self.variables)
        found = self._block, self.variables if self.block(statements) else None
        self._block, self.variables, self.visits, self.near = outer
        return found

    def _summarise(self, node: ast.stmt) -> bool:
        self.assign(self._guessed(self._changed(node)))
        if any(isinstance(one, ast.Return) for one in ast.walk(node)):
            if not self.visits:
                self._block.append(UNSEEN)
                return False
            self._returns.append(_Return(None))
        return True

    def _return(self, meaning: Meaning) -> bool:
        self._returns.append(_Return(self._select(self, meaning) if self._select else meaning))
        self._block.append(self._returns[-1])
        return False

    def _do_return(self, node: ast.Return) -> bool:
        meaning = self.meaning(node.value) if node.value else Known(None)
        if self.visits or _is_whole(meaning):
            return self._return(meaning)
        self._block.append(UNSEEN)
        return False

    def _do_raise(self, node: ast.Raise) -> bool:
        pieces = (one.value for one in ast.walk(node) if isinstance(one, ast.Constant) and isinstance(one.value, str))
        longest = max(pieces, key=len, default="the processor raises an error")
        reason = re.split(r"\b(?:but got|got|Got)\b", longest)[0] or longest  # the values are left out
        self._block.append(f"raise ValueError({reason.strip(' .,:')[:80]!r})")
        return False

    def _do_break(self, node: ast.Break | ast.Continue) -> bool:
        self._block.append(ast.unparse(node))
        return False

    _do_continue = _do_break

    def _do_functiondef(self, node: ast.FunctionDef) -> None:
        """It is lifted where it is called."""

    def _do_with(self, node: ast.With | ast.Try) -> bool:
        return self.block(node.body)

    _do_try = _do_with

    def _do_annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._do_assign(ast.Assign([node.target], node.value))

    def _do_augassign(self, node: ast.AugAssign) -> bool:
        if not isinstance(node.target, ast.Name):
            self.meaning(node.value)
            return self._summarise(node)
        value = ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value)
        return self._do_assign(ast.Assign([node.target], value))

    def _do_assign(self, node: ast.Assign) -> bool:
        meaning, found = self.meaning(node.value), dict[str, Meaning]()
        for target in node.targets:
            if not self._store(target, meaning, self.values(node.value), found):
                return self._summarise(node)
        lost = [
            name
            for name, one in found.items()
            if one is None
            or (kind_of(one) == "plain" and not isinstance(one, Parts) and has_pictures(self._after(name)))
        ]
        others = [name for name in self._changed(ast.Pass()) if name not in found]
        self.assign(found | self._guessed(lost + others))
        return True

    def _store(self, target: ast.expr, meaning: Meaning, values: list[Any], found: dict[str, Meaning]) -> bool:
        if isinstance(target, ast.Name):
            found[target.id] = meaning
            return True
        if isinstance(target, ast.Tuple | ast.List):
            starred = [at for at, one in enumerate(target.elts) if isinstance(one, ast.Starred)]
            length = common_length(values) if starred else len(target.elts)
            parts = parts_of(
                Code(text) if isinstance(meaning, Stored) and (text := self.text(meaning)) else meaning, length
            )
            items = list(parts.items.values()) if parts and len(parts.items) == length else [None] * (length or 99)
            for at, one in enumerate(target.elts):
                at += len(items) - len(target.elts) if starred and at > starred[0] else 0
                if isinstance(one, ast.Starred):
                    found |= dict.fromkeys(names_in(one, ast.Store))
                elif not self._store(one, items[at], [item_of(value, at) for value in values], found):
                    return False
            return True
        if not (isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name)):
            return False
        holder, key = self.variables.get(name := target.value.id), self.meaning(target.slice)
        if isinstance(holder, Parts) and isinstance(key, Known) and isinstance(key.value, str):
            found[name] = Parts(holder.items | {key.value: meaning}, dict)
            return True
        texts = [self.text(one) for one in (holder, key, meaning)]
        if (
            all(texts)
            and isinstance(holder, Code)
            and not any(isinstance(value, Array | Pictures) for value in self._after(name))
        ):
            self._block.append("{}[{}] = {}".format(*texts))
            found[name] = holder
            return True
        return False

    def _do_expr(self, node: ast.Expr) -> None:
        name = changed_in_place(node)
        if not name and not self._changed(node):
            return
        meaning, holder = self.meaning(node.value), self.variables.get(name or "")
        is_method = (
            isinstance(meaning, Code)
            and isinstance(holder, Code)
            and meaning.text.startswith((f"({holder.text}.", f"({holder.text}["))
        )
        if is_method and not has_pictures(self._after(str(name))):
            self._block.append(self._source(meaning))
        elif any(map(self._differs, self._changed(node))) or not self.visits:
            self._summarise(node)

    def _differs(self, name: str) -> bool:
        return any(visit.after and visit.after.get(name) != visit.before.get(name) for visit in self.visits)

    def _do_if(self, node: ast.If) -> bool | None:
        if isinstance(test := self.test(node.test), Known):
            return self.block(node.body if test.value else node.orelse)
        if not isinstance(test, Code):
            return self._summarise(node)
        ways = []
        for statements, outcome in ((node.body, True), (node.orelse, False)):
            visits = [visit for visit in self.visits if bool(visit.seen.get(node.test)) is outcome]
            lines, variables = self._nested(statements)
            lost = [self.variables.get(name, Known(None)) for name, one in (variables or {}).items() if one is None]
            is_lost = any(one and (self._lifting.is_strict or kind_of(one) != "plain") for one in lost)
            ways.append(([UNSEEN], None, visits) if is_lost and not visits else (lines, variables, visits))
        self._block += [f"if {test.text}:", ways[0][0], "else:", ways[1][0]]
        open_ways = [(lines, variables, visits) for lines, variables, visits in ways if variables is not None]
        pairs: list[dict[str, str]] = [{} for _ in open_ways]
        for name in dict.fromkeys(name for _, variables, _ in open_ways for name in variables):
            having = [at for at, way in enumerate(open_ways) if name in way[1]]
            self.variables[name] = self._joined(
                name,
                [open_ways[at][1][name] for at in having],
                [self._after(name, open_ways[at][2]) for at in having],
                [pairs[at] for at in having],
            )
        for (lines, _, _), own in zip(open_ways, pairs, strict=True):
            self._emit(lines, own)
        return bool(open_ways)

    def _joined(self, name: str, ways: list[Meaning], values: list[list[Any]], pairs: list[dict[str, str]]) -> Meaning:
        if all(one == ways[0] for one in ways):
            return ways[0]
        split = [parts for one in ways if (parts := parts_of(one)) and not self.text(one)]
        if len(split) == len(ways) and any(one.items for one in split):
            items = {
                key: self._joined(
                    re.sub(r"\W", "_", f"{name}_{key}"),
                    [one.items.get(key, Known(None)) for one in split],
                    [[item_of(value, key) for value in of_way] for of_way in values],
                    pairs,
                )
                for key in dict.fromkeys(key for one in split for key in one.items)
            }
            return Parts(items, split[0].form)
        if any(kind_of(one) != "plain" for one in ways):
            held = list(map(has_pictures, values))
            ways = [
                one if kind_of(one) != "plain" else None if has else Known(())
                for one, has in zip(ways, held, strict=True)
            ]
        if not (codes := self._unified(ways)):
            return None
        for own, code in zip(pairs, codes, strict=True):
            own[variable(name, code.kind)] = code.text
        return Code(variable(name, codes[0].kind), codes[0].kind)

    def _do_for(self, node: ast.For) -> bool | None:
        source, names = self.meaning(node.iter), sorted(names_in(node.target, ast.Store))
        text, rounds = self.text(source), self.calls.visits.get(node.body[0], [])
        is_fixed = kind_of(source) != "views" and not (text and names_in(ast.parse(text)) - {"range", "enumerate"})
        jumps = any(isinstance(one, ast.Break | ast.Continue) for one in ast.walk(node))
        if is_fixed and not jumps and [id(one.facts) for one in rounds] == [id(one.facts) for one in self.visits] != []:
            self.variables |= dict.fromkeys(names)  # one round, for the one picture
            self.near = {}
            self.assign({n: self.guesser(rounds).guess([visit.before[n] for visit in rounds]) for n in names})
            return self.block(node.body)
        mutated = sorted(self.variables.keys() & set(map(changed_in_place, ast.walk(node))))
        filled = [name for name in mutated if has_pictures(self._after(name))]
        if filled and all(self._guessed(filled).values()):
            return self._summarise(node)
        if isinstance(source, Code) and source.kind == "views" and isinstance(node.target, ast.Name):
            own = variable(node.target.id, "view")
            return self._loop(node, lambda: f"for {own} in {source.text}:", {node.target.id: Code(own, "view")})
        if not text:
            return self._summarise(node)
        return self._loop(node, lambda: f"for {renamed(node.target)} in {text}:", {n: Code(variable(n)) for n in names})

    def _do_while(self, node: ast.While) -> None:
        self._loop(node, lambda: (text := self.text(self.test(node.test))) and f"while {text}:", {})

    def _loop(self, node: ast.For | ast.While, head: Callable[[], str | None], targets: dict[str, Meaning]) -> bool:
        """What the loop changes becomes a variable before it."""
        carried, pairs = [name for name in self._changed(node) if name in self.variables], dict[str, str]()
        for name in carried:
            if self.variables[name] == Parts({}, dict) and any(isinstance(one, Table) for one in self._after(name)):
                self.variables[name] = Code("{}")
            counts = {len(pictures_in(value).views) for value in self._after(name)}
            like = Code("", "view" if counts == {1} else "views") if counts - {0} else self.variables[name]
            codes = self._unified([self.variables[name], like])
            self.variables[name] = self._stored(name, codes[0] if codes else None, pairs)
        self._emit(self._block, pairs)
        carried = [name for name in carried if self.variables[name]]
        outer, before = self._looped, dict(self.variables)
        self._looped = outer | {name: before[name] for name in carried if name not in targets}
        line = head()
        self.variables = self.variables | targets
        lines, after = self._nested(node.body)
        self._looped, after = outer, after or before
        is_sound = line and not node.orelse and all(after[n] == before[n] for n in carried if n not in targets)
        self.variables = before | {name: None for name in (*after, *targets) if name not in before or name in targets}
        if not is_sound:
            self.variables |= dict.fromkeys(carried)
            return self._summarise(node)
        self._block += [line, lines]
        return True


def _like(meaning: Meaning) -> Any:
    """A value of its form, for a function whose results were never seen. They are taken for whole numbers."""
    return tuple(map(_like, meaning.items.values())) if isinstance(meaning, Parts) else 0


def _has_code(meaning: Meaning) -> bool:
    return any(map(_has_code, meaning.items.values())) if isinstance(meaning, Parts) else isinstance(meaning, Code)


def _is_whole(meaning: Meaning) -> bool:
    return all(map(_is_whole, meaning.items.values())) if isinstance(meaning, Parts) else meaning is not None


def _lines(block: Block, indent: str = "    ") -> Iterator[str]:
    for item in block or ["pass"]:
        if isinstance(item, list):
            yield from _lines(item, indent + "    ")
        else:
            yield indent + (f"return ({', '.join(item.texts)},)" if isinstance(item, _Return) else item) + "\n"
