"""Runs a processor's own functions with every statement and expression recorded.

Only a resize is changed: its result is painted anew, so that the next steps can be read off it.
"""

import ast
import copy
import dataclasses
import inspect
from collections import Counter, UserDict, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from types import CodeType, FunctionType
from typing import Any, cast

import numpy as np
from PIL import Image

from enabler_utils.blocks.views import View
from enabler_utils.families.lifting.canvases import Canvases, given
from enabler_utils.families.lifting.values import MISSING, Array, Opaque, Pictures, Table, has_pictures

_FOLLOWED = ("transformers", "PIL.ImageOps")  # and so transformers_modules, a checkpoint's own code
_NOT_FOLLOWED = ("transformers.utils", "transformers.tokenization", "transformers.feature_extraction")
_RESIZING = ("torch", "PIL.Image")
_FILTERS: dict[Any, int] = {"nearest": 0, "nearest-exact": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}
_SCALARS = frozenset((int, float, bool, str, type(None)))
_MOST_VISITS, _MOST_ITEMS, _DEEPEST = 4, 1024, 5
_FRAME, _SOURCE = "_recorded_frame", "<the recorded source>"

Facts = dict[str, Any]  # what the lifted code may know of one run, by the source that gives it


@dataclass
class Visit:
    """One execution of a statement, or of a whole function."""

    facts: Facts
    before: dict[str, Any]
    after: dict[str, Any] | None = None
    seen: dict[ast.AST, Any] = field(default_factory=dict)
    result: Any = MISSING


@dataclass
class Calls:
    """All calls of one function from one place."""

    function: FunctionType
    tree: ast.FunctionDef
    entries: list[Visit] = field(default_factory=list)
    visits: dict[ast.AST, list[Visit]] = field(default_factory=lambda: defaultdict(list))
    callees: dict[ast.AST, "Calls"] = field(default_factory=dict)

    def result_on(self, facts: Facts) -> Any:
        """Of the last call in the run that has these facts. None if it had none."""
        return next((entry.result for entry in reversed(self.entries) if entry.facts is facts), None)

    def without(self, runs: Collection[int]) -> "Calls":
        """A run is known by the id of its facts."""
        return Calls(
            self.function,
            self.tree,
            [entry for entry in self.entries if id(entry.facts) not in runs],
            {node: [one for one in visits if id(one.facts) not in runs] for node, visits in self.visits.items()},
            {node: callee.without(runs) for node, callee in self.callees.items()},
        )


class _Instrumenting(ast.NodeTransformer):
    def _hook(self, name: str, node: Any, *arguments: ast.expr) -> ast.expr:
        method = ast.Attribute(ast.Name(_FRAME, ast.Load()), name, ast.Load())
        return ast.Call(method, [ast.Constant(node.number), *arguments], [])

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Constant | ast.pattern):
            return node
        if isinstance(node, ast.FormattedValue):
            node.value = self.visit(node.value)
            return node
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            self.generic_visit(node)
        if isinstance(node, ast.stmt):
            if isinstance(node, ast.Return) and node.value:
                node.value = self._hook("returns", node, node.value)
            before, after = (ast.Expr(self._hook(name, node, _locals())) for name in ("before", "after"))
            return [before, node, after]
        has_slice = isinstance(node, ast.Tuple) and any(isinstance(item, ast.Slice) for item in node.elts)
        is_value = isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if not is_value or has_slice or isinstance(node, ast.Starred | ast.Slice):
            return node
        if isinstance(node, ast.Call):
            node.func = self._hook("calls", node, node.func)
        return self._hook("sees", node, node)


def _locals() -> ast.expr:
    return ast.Call(ast.Name("locals", ast.Load()), [], [])


def _tree_of(code: CodeType) -> ast.FunctionDef:
    text = inspect.getsource(code)
    tree = ast.parse(f"if 1:\n{text}" if text[0].isspace() else text)
    return next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))


def never_called(callee: Any) -> Calls | None:
    """For a function of the processor on a path that no recorded size took."""
    function = inspect.unwrap(getattr(callee, "__func__", callee))
    if isinstance(function, FunctionType) and _is_followed(function) and function.__name__ != "<lambda>":
        with suppress(OSError, SyntaxError):
            return Calls(function, _tree_of(function.__code__))
    return None


def _is_followed(callee: Any) -> bool:
    home = getattr(callee, "__module__", None) or ""
    return home.startswith(_FOLLOWED) and not home.startswith(_NOT_FOLLOWED)


class _Source:
    """A function's tree, and its code with the hooks."""

    def __init__(self, tape: "Tape", function: FunctionType) -> None:
        self.tape, self.function, self.original = tape, function, function.__code__
        self.tree = _tree_of(self.original)
        self.nodes: list[Any] = list(ast.walk(self.tree))
        for number, node in enumerate(self.nodes):
            node.number = number
        # The outer function gives the inner one its free variables back.
        module: Any = ast.parse(
            f"def outer({', '.join(self.original.co_freevars)}):\n"
            f" def inner():\n  with {_SOURCE!r}.enter(locals()) as {_FRAME}: pass"
        )
        inner, copied = module.body[0].body[0], copy.deepcopy(self.tree)
        inner.args, inner.body[0].body = (
            copied.args,
            [new for old in copied.body for new in _Instrumenting().visit(old)],
        )
        code = compile(ast.fix_missing_locations(module), f"<recorded {function.__qualname__}>", "exec")
        for name in ("outer", "inner"):
            code = next(one for one in code.co_consts if isinstance(one, CodeType) and one.co_name == name)
        self.code = code.replace(co_consts=tuple(self if one == _SOURCE else one for one in code.co_consts))

    @contextmanager
    def enter(self, variables: dict[str, Any]) -> Iterator["_Frame"]:
        frames = self.tape.frames
        waiting = frames[-1].waiting[self] if frames else []
        calls = waiting.pop() if waiting else self.tape.roots.get(self)
        frames.append(frame := _Frame(self, calls, variables))
        try:
            yield frame
        finally:
            frames.pop()


class _Frame:
    def __init__(self, source: _Source, calls: Calls | None, variables: dict[str, Any]) -> None:
        self._tape, self._nodes, self._calls = source.tape, source.nodes, calls
        self.waiting: dict[_Source, list[Calls | None]] = defaultdict(list)  # callees whose arguments are under way
        self._open: dict[int, Visit] = {}
        self._values: dict[ast.AST, Any] = {}
        self._seen: dict[ast.AST, Any] | None = None  # of the statement at hand, if it is recorded
        self._entry = self._visit(calls.entries, variables) if calls else None

    def _visit(self, visits: list[Visit], variables: dict[str, Any]) -> Visit | None:
        """A loop's first rounds tell enough."""
        self._tape.counts[id(visits)] += 1
        if self._tape.counts[id(visits)] > _MOST_VISITS:
            return None
        visits.append(Visit(self._tape.facts, self._kept(variables)))
        return visits[-1]

    def _kept(self, variables: dict[str, Any]) -> dict[str, Any]:
        return {name: self._tape.kept(value) for name, value in variables.items() if name != _FRAME}

    def before(self, number: int, variables: dict[str, Any]) -> None:
        self._seen = None
        self._open.pop(number, None)
        if self._calls and (visit := self._visit(self._calls.visits[self._nodes[number]], variables)):
            self._open[number], self._seen = visit, visit.seen

    def after(self, number: int, variables: dict[str, Any]) -> None:
        node = self._nodes[number]
        if self._tape.knows(changed := variables.get(changed_in_place(node) or "")):
            self._tape.read_again(changed, self._kept_of([node.value, *_operands(node.value)]))
        if isinstance(node, ast.Assign) and isinstance(values := self._values.get(node.value), tuple):
            for target, value in zip(getattr(node.targets[0], "elts", ()), values, strict=False):  # x[i], y[i] = pair
                if self._tape.knows(changed := variables.get(_holder_of(target) or "")):
                    self._tape.read_again(changed, [self._tape.kept(value)])
        if visit := self._open.get(number):
            visit.after = self._kept(variables)

    def returns(self, number: int, value: Any) -> Any:
        if self._entry:
            self._entry.result = self._tape.kept(value)
        return value

    def sees(self, number: int, value: Any) -> Any:
        node = self._nodes[number]
        self._values[node] = value
        if isinstance(value, UserDict) or (_is_tensor(value) and not self._tape.knows(value)):
            is_blank = getattr(getattr(node, "func", None), "attr", "").endswith(("_like", "zeros", "ones"))
            self._tape.kept(value, [] if is_blank else self._kept_of(_operands(node)))
        if self._seen is not None and node not in self._seen:
            self._seen[node] = self._tape.kept(value)
        return value

    def _kept_of(self, nodes: list[ast.AST]) -> list[Any]:
        return [self._tape.kept(self._values.get(node)) for node in nodes]

    def calls(self, number: int, callee: Any) -> Any:
        home = getattr(callee, "__module__", None) or ""
        if home.startswith(_RESIZING) and getattr(callee, "__name__", "") in ("resize", "interpolate"):
            return partial(self._tape.resize, callee)
        if not _is_followed(callee):
            return callee
        if hasattr(callee, "cache_clear"):
            callee.cache_clear()
        if source := self._tape.source_of(callee):
            fresh, node = Calls(source.function, source.tree), self._nodes[number]
            calls = self._calls.callees.setdefault(node, fresh) if self._calls else None
            self.waiting[source].append(calls if calls and calls.tree is source.tree else None)
        return callee


def changed_in_place(statement: ast.AST) -> str | None:
    """The variable of `x[i] = y` or `x.append(y)`."""
    node: Any = None
    if isinstance(statement, ast.Assign | ast.AugAssign):
        node = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        node = statement.value.func
    return _holder_of(node)


def _holder_of(node: ast.AST | None) -> str | None:
    if not isinstance(node, ast.Subscript | ast.Attribute):
        return None
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _operands(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.Call):
        return [getattr(node.func, "value", node.func), *node.args, *(keyword.value for keyword in node.keywords)]
    return list(ast.iter_child_nodes(node))


def _is_tensor(value: Any) -> bool:
    return _is_tensor_type(cast(Any, type(value)))


@cache
def _is_tensor_type(kind: type) -> bool:
    return issubclass(kind, np.ndarray | Image.Image) or hasattr(kind, "storage_offset")


def _array(tensor: Any) -> np.ndarray:
    """In the tensor's own memory, where NumPy has its type."""
    if isinstance(tensor, np.ndarray | Image.Image):
        return np.asarray(tensor)
    return np.asarray((tensor.float() if "bfloat" in str(tensor.dtype) else tensor).detach().numpy())


class Tape:
    def __init__(self, patch_sizes: Collection[int], is_video: bool = False) -> None:
        self._patch_sizes, self._is_video = patch_sizes, is_video
        self._sources: dict[CodeType, _Source | None] = {}
        self._swapped: list[tuple[FunctionType, CodeType]] = []
        self._tensors: dict[int, tuple[Any, Any]] = {}
        self._canvases = Canvases(patch_sizes)
        self.roots: dict[_Source, Calls] = {}
        self.frames: list[_Frame] = []
        self.facts: Facts = {}
        self.resizes_with_torch = False
        self.counts: Counter[int] = Counter()

    def watch(self, function: Callable[..., Any]) -> Calls | None:
        """None for a function without source."""
        source = self.source_of(function)
        self._restore()
        return self.roots.setdefault(source, Calls(source.function, source.tree)) if source else None

    @contextmanager
    def recording(self, height: int, width: int, facts: Facts) -> Iterator[np.ndarray]:
        """Gives the picture to process. `facts` may be filled in later."""
        self._canvases, self.facts, self.counts = Canvases(self._patch_sizes), facts, Counter()
        facts["shown.picture"] = Pictures.of([picture := given(height, width)])
        try:
            for source in self.roots:
                self.source_of(source.function)
            yield np.ascontiguousarray(np.moveaxis(self._canvases.paint(picture), 0, -1))
        finally:
            self._tensors.clear()
            self._restore()

    def forget(self) -> None:
        """All that was recorded so far."""
        for calls in self.roots.values():
            calls.entries, calls.visits, calls.callees = [], defaultdict(list), {}

    def _restore(self) -> None:
        while self._swapped:
            function, code = self._swapped.pop()
            function.__code__ = code

    def source_of(self, callee: Any) -> _Source | None:
        """From now until the recording ends, the function runs with its hooks."""
        function = inspect.unwrap(getattr(callee, "__func__", callee))
        if not isinstance(function, FunctionType) or inspect.isgeneratorfunction(function):
            return None
        if (code := function.__code__) not in self._sources:
            self._sources[code] = None
            with suppress(OSError, SyntaxError):
                if code.co_name != "<lambda>":
                    made = _Source(self, function)
                    self._sources[code] = self._sources[made.code] = made
        if (source := self._sources[code]) and code is not source.code:
            self._swapped.append((function, code))
            function.__code__ = source.code
        return source

    def kept(self, value: Any, operands: Collection[Any] = (), depth: int = 0) -> Any:
        """A tensor that cannot be read, as one of patches, is taken to hold the views of its `operands`."""
        if type(value) in _SCALARS or (type(value) is tuple and _SCALARS.issuperset(map(type, value))):
            return value
        if known := self._tensors.get(id(value)):
            return known[1]
        if isinstance(value, int | float | np.number | np.bool_):
            return value.item() if isinstance(value, np.generic) else value + 0
        if _is_tensor(value):
            self._tensors[id(value)] = value, self._read(value, Pictures.joined(operands))
            return self._tensors[id(value)][1]
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = vars(value)
        if not isinstance(value, list | tuple | Mapping) or depth > _DEEPEST or len(value) > _MOST_ITEMS:
            return Opaque(value)
        if isinstance(value, Mapping):
            records = [one for one in operands if isinstance(one, dict)]
            items = [self.kept(item, [one.get(key) for one in records], depth + 1) for key, item in value.items()]
        else:
            items = [self.kept(item, (), depth + 1) for item in value]
        if isinstance(value, tuple):
            return tuple(items)
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return dict(zip(value, items, strict=True))
        if has_pictures(items):
            return self._distinct(Pictures.joined(items))
        return Table(items) if isinstance(value, Mapping) else items

    def _distinct(self, pictures: Pictures) -> Pictures:
        """All frames of a video are the same picture here."""
        by_place = dict(zip(pictures.places, pictures.views, strict=True))
        return Pictures(tuple(by_place.values()), tuple(by_place)) if self._is_video else pictures

    def _read(self, tensor: Any, inherited: Pictures) -> Any:
        array = _array(tensor)
        holds_pixels = array.dtype == np.uint8 or array.dtype.kind == "f"
        if holds_pixels and (found := self._canvases.read(array)):
            pictures = Pictures.of(found[0])
            if any(place.canvas for place in pictures.places) or (inherited.views and array.ndim == 3):
                return self._distinct(pictures)
        if holds_pixels and inherited.views and array.ndim > 1:
            return self._distinct(inherited)
        if array.size > _MOST_ITEMS or array.dtype.kind not in "biuf":
            return Opaque(object())
        return Array(array.tolist()) if array.ndim else array.item()

    def read_again(self, value: Any, operands: list[Any]) -> None:
        self.kept(value, [self._tensors.pop(id(value))[1], *operands])

    def knows(self, value: Any) -> bool:
        return id(value) in self._tensors

    def resize(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """No pixel is computed where the call states its size."""
        if isinstance(picture := getattr(function, "__self__", None), Image.Image):
            named: dict[Any, Any] = dict(zip(("size", "resample"), arguments, strict=False)) | options
            if (found := self._canvases.read(_array(picture))) and picture.size != tuple(named["size"]):
                painted = self._painted(found[0][0], named["size"][::-1], named.get("resample"), 3)
                return Image.fromarray(np.moveaxis(painted, 0, -1))
            return function(*arguments, **options)
        source, named = (*arguments, *options.values())[0], dict(enumerate(arguments)) | options
        self.resizes_with_torch = True
        size, found = named.get("size", named.get(1)), self._canvases.read(_array(source))
        if not found or found[1] != -3 or isinstance(source, Image.Image):
            return function(*arguments, **options)
        if not isinstance(size, list | tuple) or len(size) != 2 or min(size) < 1:
            size = function(*arguments, **options).shape[-2:]
        if (size := tuple(map(int, size))) == tuple(source.shape[-2:]):
            return source
        mode: Any = next((named[key] for key in ("interpolation", "mode", 2, 3) if named.get(key) is not None), None)
        planes = [self._painted(view, size, _FILTERS.get(getattr(mode, "value", mode), mode), 2) for view in found[0]]
        result = source.new_empty((*source.shape[:-2], *size))
        np.stack(planes, out=_array(result).reshape(-1, 3, *size))
        return result

    def _painted(self, view: View, size: tuple[int, ...], resample: Any, default: int) -> np.ndarray:
        return self._canvases.paint(view.resize(size[0], size[1], default if resample is None else int(resample)))
