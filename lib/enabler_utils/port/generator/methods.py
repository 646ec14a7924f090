"""Rewrites a method that a family overrides as a pure function, which is then translated like those of a description.

What it reads through `self` becomes a setting. NumPy on the tokens of a prompt becomes a loop over them.
"""

import ast
import copy
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, make_dataclass, replace
from functools import cached_property
from typing import Any, get_type_hints

from enabler_utils.blocks import Description, Grid, Shown
from enabler_utils.blocks.description import setting, settings_of
from enabler_utils.blocks.settings import at_path, look_up
from enabler_utils.blocks.views import IMAGE
from enabler_utils.port.translate import Unit, Untranslatable
from enabler_utils.port.translate.source import Source
from enabler_utils.port.translate.text import identifier
from enabler_utils.prototype.described import DescribedEmbedder, DescribedEncoder
from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.vision_encoder import ASSUMED_SETTINGS, EncodedImage, EncodedVideo

INPUTS = "get_language_model_inputs"
_LIBRARY = (*DescribedEmbedder.__mro__, *DescribedEncoder.__mro__)
# The types of the parameters and of the result, for a method that need not state them.
_TYPES: dict[str, tuple[Any, ...]] = {
    "tile_grid": (int, int, int, tuple[int, int]),
    "target_size": (int, int, tuple[int, int]),
    "patch_positions": (int, list[int]),
    **dict.fromkeys(("expand_image", "expand_video"), (Shown, str)),
    **dict.fromkeys(("before_expansion", "after_expansion"), (str, str)),
    "positions": (list[int], list[Grid], list[list[int]]),
    "token_types": (list[int], list[int]),
}
_DICTIONARIES = {  # with the key under which each is found
    **dict.fromkeys(("self.settings", "self.vision_encoder.settings", "self.files.preprocessor_config"), ""),
    **dict.fromkeys(("self.special_tokens", "self.files.tokenizer_config"), "tokenizer"),
    **{f"self.files.{name}": f"config.{name}" for name in ("vision_config", "text_config")},
    **{"self.files.config": "config", "self.files.processor_config": "processor"},
}
# IT stands for the method's picture or video, and then for its prompt.
_OF_MEDIA = {
    r"len\(IT\.embeddings\)|IT\.embeddings\.shape\[0\]": "IT.tokens",
    r"IT\.shown": "IT",
    r"IT\.grid": "(usual_grid(IT, settings).rows, usual_grid(IT, settings).columns)",
    r"IT\.timestamps": "[frame / IT.fps for frame in IT.frames]",
    r"IT\.duration": "IT.length / IT.fps",
}
_USUAL_INPUTS = rf"super\([\w, ]*\)\.{INPUTS}\(\w+\)"
_NEW_AXIS = r"\(?(None|np\.newaxis)(, :)?\)?"
_OF_TOKENS = {
    rf"IT\.new_ids(\[{_NEW_AXIS}\])? == self\.image_token_id": "kinds[at] == IMAGE",
    rf"IT\.new_ids(\[{_NEW_AXIS}\])? != self\.image_token_id": "kinds[at] != IMAGE",
    r"np\.arange\(IT\.cached, len\(IT\.ids\)\)": "at",
    rf"{_USUAL_INPUTS}\['position_ids'\]\.value": "usual[at]",
}


@dataclass(frozen=True)
class Lifted(Description):
    """With what `normalize_prompt` does to the text."""

    before_expansion: Callable[[str, Any], str] | None = None
    after_expansion: Callable[[str, Any], str] | None = None


def with_method(embedder: InputsEmbedder, description: Description, name: str) -> Lifted:
    """The description with what this method does. Raises `Untranslatable` if that lies outside the subset."""
    lifter = _Lifter(embedder, description, name)
    made, unit = lifter.functions(), Unit()
    unit.record(lifter.settings)
    for function in made.values():
        unit.add(function)
    if name in lifter.of_blocks:  # the description's functions call it by its name
        lifter.of_blocks[name] = made.pop(name)

    def extended(kind: Any) -> Any:
        return lifter.settings if kind is lifter.base else kind

    for kind in ("image", "video"):
        if medium := getattr(description, kind):
            prompt = made.pop(f"expand_{kind}", medium.prompt)
            made[kind] = replace(medium, prompt=prompt, settings=extended(medium.settings))
    return Lifted(**vars(description) | made | {"settings": extended(description.settings)})


def _rewritten(node: Any, rule: Callable[[Any], Any]) -> Any:
    """A copy, with each outermost part that the rule knows replaced by its tree or source. Lines stay."""
    if not isinstance(node, ast.AST):
        return [_rewritten(one, rule) for one in node] if isinstance(node, list) else node
    if isinstance(getattr(node, "ctx", None), ast.Store) or (new := rule(node)) is None:
        new = copy.copy(node)
        vars(new).update({name: _rewritten(one, rule) for name, one in ast.iter_fields(node)})
    elif isinstance(new, str):
        new = ast.parse(new, mode="eval").body if isinstance(node, ast.expr) else ast.parse(new).body[0]
        for part in ast.walk(new):
            ast.copy_location(part, node)
    return new


def _by_pattern(patterns: dict[str, str], text: str, subject: str) -> str | None:
    found = (new for old, new in patterns.items() if re.fullmatch(old.replace("IT", subject), text))
    return next(found, "").replace("IT", subject) or None


def _hint(value: Any) -> Any:
    return list[_hint(value[0])] if isinstance(value, list | tuple) and value else type(value)  # type: ignore[misc]


class _Lifter:
    def __init__(self, embedder: InputsEmbedder, description: Description, name: str) -> None:
        self._embedder, self._description, self._name = embedder, description, name
        self._owner = embedder if hasattr(embedder, name) else embedder.vision_encoder
        self._medium = (description.video if name == "expand_video" else None) or description.image
        self.base = self.settings = self._medium.settings or description.settings
        self.of_blocks = (
            {} if isinstance(embedder, DescribedEmbedder) else embedder.description.image.prompt.__globals__
        )
        self._made: dict[Any, Any] = {}  # by method

    def functions(self) -> dict[str, Any]:
        """By their places in the description, or among the functions of blocks."""
        name, method = self._name, getattr(type(self._owner), self._name)
        if self._usual(name):
            return {name: self._whole(method)}
        if name not in (INPUTS, "normalize_prompt"):
            raise Untranslatable("Only methods of numbers and text are translated.")
        if sum(name in vars(one) for one in type(self._owner).__mro__ if one not in _LIBRARY) > 1:
            raise Untranslatable("Two classes override it. Join the two methods.")
        source = Source(method)
        trees = self._of_inputs(source) if name == INPUTS else [_of_prompt(source)]
        return {tree.name: self._function(method, tree) for tree in trees}

    def _usual(self, name: str) -> Any:
        medium = getattr(self._description, name.removeprefix("expand_"), None)
        return (medium.prompt if medium else self.of_blocks.get(name)) if name in _TYPES else None

    def _whole(self, method: Any) -> Any:
        if method not in self._made:
            self._made[method] = None
            self._made[method] = self._function(method, Source(method).tree)
        if not self._made[method]:
            raise Untranslatable(f"{method.__name__} calls itself. Write a loop.")
        return self._made[method]

    def _function(self, method: Any, tree: Any) -> Any:
        source, names = Source(method), [one.arg for one in tree.args.args if one.arg != "self"]
        hints = dict(zip([*names, "return"], _TYPES.get(tree.name, ()), strict=False)) or get_type_hints(method)
        hints = {name: Shown if hint in (EncodedImage, EncodedVideo) else hint for name, hint in hints.items()}
        scope = {**method.__globals__, **inspect.getclosurevars(method).nonlocals, "IMAGE": IMAGE}
        scope |= {"usual_grid": self._medium.grid, "usual_positions": self._description.positions}
        rule = _Reading(self, method, source, scope, [name for name in names if hints.get(name) is Shown]).rule
        source.tree = _rewritten(tree, lambda node: f"def {tree.name}({', '.join([*names, 'settings'])}): pass")
        source.tree.body = _rewritten(tree.body, rule)
        defined: dict[str, Any] = {}
        exec(compile(ast.Module([source.tree], []), inspect.getfile(method), "exec"), scope, defined)
        function = defined[tree.name]
        function.source, function.__annotations__ = source, hints | {"settings": self.base}
        return function

    def callee(self, name: str, after: Any = None) -> Any:
        """The function for `self.name`, or for `super().name` within the method `after`. None for one of ours."""
        classes = list(type(self._owner).__mro__)
        start = next((at + 1 for at, one in enumerate(classes) if after and after in vars(one).values()), 0)
        home = next((one for one in classes[start:] if name in vars(one)), object)
        if home in _LIBRARY or (name in _TYPES and not after):
            return self._usual(name)
        found = vars(home)[name]
        found = found.fget if isinstance(found, property) else found.func if type(found) is cached_property else found
        return self._whole(found) if inspect.isfunction(found) else None

    def constant(self, name: str) -> Any:
        """Of the class. What a constructor has set may hold for this checkpoint alone."""
        if name == "image_token":
            return self._embedder.image_token
        return None if name in vars(self._owner) else getattr(type(self._owner), name, None)

    def value(self, key: str, default: Any = None) -> tuple[Any, Any]:
        """Of a setting, and its default, for which that of the encoder goes first."""
        assumed = at_path(ASSUMED_SETTINGS | self._embedder.vision_encoder.defaults, key)
        default = default if assumed is None else assumed
        if key.startswith("tokenizer.") and not isinstance(look_up(self._embedder.files, (key,), None), str):
            default = self._embedder.special_tokens.get(key.removeprefix("tokenizer."), default)
        return look_up(self._embedder.files, (key,), default), default

    def field(self, key: str, default: Any, is_optional: bool) -> str:
        """A setting that this checkpoint lacks is taken for a whole number, and any other is refused at load."""
        value, default = self.value(key, default)
        hint = int | None if value is None else _hint(value) | None if is_optional else _hint(value)
        present = {(one.keys, repr(one.default), one.type): one.name for one in settings_of(self.settings)}
        if not (name := present.get(((key,), repr(default), hint))):
            stem = identifier(key.removeprefix("config."))
            name = next(one for one in (stem, *(f"{stem}_{at}" for at in range(2, 99))) if one not in present.values())
            added = [(name, hint, setting(key, default))]
            self.settings = make_dataclass(self.base.__name__, added, bases=(self.settings,), frozen=True)
        return f"settings.{name}"

    def _of_inputs(self, source: Source) -> list[Any]:
        tree: Any = source.tree
        prompt, known, trees = tree.args.args[1].arg, dict[str, Any](), []

        def meaning(node: Any) -> str | None:
            match node:
                case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=str(key))) if name in known:
                    is_usual = key not in _entries(_rewritten(node.value, meaning), source)
                    return f"super().{INPUTS}({prompt})[{key!r}]" if is_usual else None
            return known.get(node.id) if isinstance(node, ast.Name) else None

        def inlined(node: Any) -> str:
            return ast.unparse(_rewritten(node, meaning))

        for statement in tree.body[ast.get_docstring(tree) is not None : -1]:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)]):
                    known[name] = inlined(statement.value)
                case ast.Assign(targets=[ast.Subscript(value=ast.Name(id=name), slice=key)]) if name in known:
                    known[name] = f"{known[name]} | {{{inlined(key)}: {inlined(statement.value)}}}"
                case _:
                    raise source.refusal(statement, "this method may only assign and return.")
        last = tree.body[-1]
        result = _rewritten(last.value, inlined) if isinstance(last, ast.Return) else last
        usual = "usual_positions(kinds, grids, settings)" if self._description.positions else "[range(len(kinds))]"
        for name, given in _entries(result, source).items():
            match name, given:
                case "position_ids", ast.Call(func=ast.Name(id="Increment"), args=[values, *_]):
                    text = f"def positions(kinds, grids): return [{_over_tokens(values, prompt)} for usual in {usual}]"
                case "token_type_ids", ast.Call(func=ast.Name(id="Zero"), args=[values]):
                    text = f"def token_types(kinds): return {_over_tokens(values, prompt)}"
                case _:
                    raise source.refusal(given, "only Increment of position_ids and Zero of token_type_ids have one.")
            trees.append(_rewritten(last, lambda _, text=text: text))  # type: ignore[misc]
        return trees


def _entries(node: Any, source: Source) -> dict[str, Any]:
    """Those that an expression puts over the usual inputs."""
    match node:
        case ast.BinOp(op=ast.BitOr()):
            return _entries(node.left, source) | _entries(node.right, source)
        case ast.Dict():
            pairs = zip(node.keys, node.values, strict=True)
            parts = ({ast.unparse(key).strip("'"): one} if key else _entries(one, source) for key, one in pairs)
            return {name: one for part in parts for name, one in part.items()}
    if not re.fullmatch(_USUAL_INPUTS, ast.unparse(node)):
        raise source.refusal(node, "the result must be the usual inputs, with some replaced.")
    return {}


def _over_tokens(values: Any, prompt: str) -> str:
    """A list with what NumPy gives for each token. What is not elementwise stays, and the translation refuses it."""

    def each(node: Any) -> str:
        return ast.unparse(_rewritten(node, rule))

    def rule(node: Any) -> str | None:
        match node:
            case ast.Subscript(value=inner, slice=axes) if re.fullmatch(_NEW_AXIS, ast.unparse(axes)):
                return each(inner)
            case ast.Call(func=ast.Attribute(value=inner, attr="astype"), args=[kind]) if "int" in ast.unparse(kind):
                return f"int({each(inner)})"
            case ast.Call(func=ast.Attribute(value=ast.Name(id="np"), attr="where"), args=[test, first, second]):
                return f"{each(first)} if {each(test)} else {each(second)}"
            case ast.Call(func=ast.Attribute(value=ast.Name(id="np"), attr="minimum" | "maximum" as name), args=both):
                return f"{name[:3]}({', '.join(map(each, both))})"
        return _by_pattern(_OF_TOKENS, ast.unparse(node), prompt)

    return f"[int({each(values)}) for at in range(len(kinds))]"


def _of_prompt(source: Source) -> Any:
    """`normalize_prompt` changes either the text that it passes to its base, or that which it gets back."""
    tree: Any = source.tree
    prompt = tree.args.args[1].arg

    def is_expansion(node: Any) -> bool:
        return isinstance(node, ast.Call) and bool(
            re.fullmatch(r"super\(.*\)\.normalize_prompt", ast.unparse(node.func))
        )

    results = [node.value for node in ast.walk(tree) if isinstance(node, ast.Return)]
    calls: list[Any] = list(filter(is_expansion, ast.walk(tree)))
    uses = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == prompt]
    if not (is_before := results == calls) and not (len(calls) == 1 and uses == calls[0].args[:1]):
        raise source.refusal(tree, "it must change the text either before or after its base expands it.")
    name = "before_expansion" if is_before else "after_expansion"
    function = _rewritten(tree, lambda _: f"def {name}({prompt}): pass")
    function.body = _rewritten(tree.body, lambda node: node.args[0] if is_expansion(node) else None)
    return function


@dataclass
class _Reading:
    """What one method reads through `self`, `super()` and its pictures."""

    lifter: _Lifter
    method: Any
    source: Source
    scope: dict[str, Any]
    pictures: list[str]

    def __post_init__(self) -> None:
        self._keys = dict(_DICTIONARIES)  # and the variables that hold one

    def _key(self, node: Any) -> str | None:
        match node:
            case ast.Subscript(value=whole, slice=ast.Constant(value=str(name))) if self._key(whole) is not None:
                return f"{self._key(whole)}.{name}".lstrip(".")
        return self._keys.get(ast.unparse(node))

    def _is_dictionary(self, node: Any) -> bool:
        key = self._key(node)
        return key is not None and (key in self._keys.values() or isinstance(self.lifter.value(key)[0], Mapping))

    def _field(self, whole: Any, name: str, default: Any = None, is_optional: bool = False) -> str:
        is_tested = re.search(rf"{re.escape(repr(name))} (not )?in ", ast.unparse(Source(self.method).tree))
        return self.lifter.field(f"{self._key(whole)}.{name}".lstrip("."), default, is_optional or bool(is_tested))

    def _call(self, node: Any, name: str, is_super: bool, given: list[Any]) -> str:
        if not (function := self.lifter.callee(name, self.method if is_super else None)):
            raise self.source.refusal(node, "it is no setting, constant or pure method of the family.")
        self.scope[own := f"{'usual' if is_super else 'own'}_{name}"] = function
        return f"{own}({', '.join([*map(ast.unparse, _rewritten(given, self.rule)), 'settings=settings'])})"

    def rule(self, node: Any) -> str | None:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if self._is_dictionary(value):
                self._keys[name] = str(self._key(value))
                return "pass"
            case ast.Compare(left=ast.Constant(value=str(name)), ops=[test], comparators=[whole]) if (
                self._is_dictionary(whole)
            ):
                return f"{self._field(whole, name)} is {'not ' * isinstance(test, ast.In)}None"
            case ast.Subscript(value=whole, slice=ast.Constant(value=str(name))) if self._is_dictionary(whole):
                return self._field(whole, name)
            case ast.Call(func=ast.Attribute(value=whole, attr="get"), args=[ast.Constant(value=str(name)), *rest]) if (
                self._is_dictionary(whole) and all(isinstance(one, ast.Constant) for one in rest)
            ):
                return self._field(whole, name, rest[0].value if rest else None, not rest)  # type: ignore[attr-defined]
            case ast.Call(func=ast.Attribute(value=owner, attr=name)) if re.fullmatch(
                r"self|super\(.*\)", ast.unparse(owner)
            ):
                return self._call(node, name, isinstance(owner, ast.Call), [*node.args, *node.keywords])
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                constant = self.lifter.constant(name)
                is_plain = isinstance(constant, int | float | str | tuple | list)
                return repr(constant) if is_plain else self._call(node, name, False, [])
            case ast.Return(value=ast.Call(args=[listed, *_]) as made) if ast.unparse(made.func) == "np.array":
                return f"return {ast.unparse(_rewritten(listed, self.rule))}"
            case ast.expr():
                return next(
                    filter(None, (_by_pattern(_OF_MEDIA, ast.unparse(node), one) for one in self.pictures)), None
                )
        return None
