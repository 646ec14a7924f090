"""Converts a module by tracing it, with its sizes kept as values of the graph.

A trace freezes whatever leaves PyTorch, such as `grid.tolist()` or `int(height / 2)`. Here such numbers stay tensors
without axes, which PyTorch takes wherever it takes a number. Branches and loops still freeze; the proof finds those.
"""

import builtins
import linecache
import math
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import openvino as ov
import torch
from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

_LONGEST_LIST = 64  # a longer one is data, not sizes


class Input(NamedTuple):
    example: torch.Tensor
    shape: Sequence[int]  # in the graph; -1 where it is dynamic


class Converted(NamedTuple):
    graph: ov.Model
    frozen: list[str]  # the lines of the model's code at which the trace took a value for a constant


def convert(module: torch.nn.Module, inputs: Mapping[str, Input], outputs: Sequence[str]) -> Converted:
    """`forward` takes the inputs in their order."""
    with torch.no_grad(), warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", torch.jit.TracerWarning)
        examples = tuple(one.example for one in inputs.values())
        graph = ov.convert_model(
            TorchScriptPythonDecoder(module.eval(), example_input=examples, trace_kwargs={"check_trace": False}),
            example_input=examples,
            input=[(ov.PartialShape(list(one.shape)), ov.Type(one.example.numpy().dtype)) for one in inputs.values()],
        )
    for node in (node for node in graph.get_ops() if node.get_type_name() == "TopK"):
        node.set_attribute("sort", "value")
        node.set_attribute("stable", True)  # of equal scores the first win, in every back end
    for port, name in zip(graph.inputs, inputs, strict=True):
        port.get_node().set_friendly_name(name)
    for port, name in zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True):
        port.get_tensor().set_names({name})
    places = {(one.filename, one.lineno): None for one in heard if one.category is torch.jit.TracerWarning}
    frozen = [
        f"{Path(file).name}:{number}: {linecache.getline(file, number).strip()}"
        for file, number in places
        if "modeling_" in Path(file).name and not linecache.getline(file, number + 1).lstrip().startswith("raise ")
    ]
    return Converted(graph, frozen)


def code_of(model: torch.nn.Module) -> list[ModuleType]:
    """The Python modules whose functions the model runs."""
    names = {kind.__module__ for module in model.modules() for kind in type(module).__mro__}
    names = {name for name in names if ".modeling_" in name and not name.endswith("modeling_utils")}
    return [sys.modules[name] for name in sorted({*names, "transformers.vision_utils"} & sys.modules.keys())]


def substitute(stack: ExitStack, owner: Any, name: str, function: Callable[..., Any]) -> None:
    """Until `stack` closes, `function` is called with the original and then its arguments, if `owner` defines one."""
    if original := getattr(owner, name) if owner is torch.Tensor else vars(owner or object).get(name):
        # A partial would not become a method.
        stack.enter_context(patch.object(owner, name, lambda *args, **more: function(original, *args, **more)))


def keep_numbers_in_graph(stack: ExitStack, model: torch.nn.Module) -> None:
    for owner, name, function in _TORCH:
        substitute(stack, owner, name, function)
    for code in code_of(model):
        names = _BUILTINS | ({"math": _MATH} if vars(code).get("math") is math else {})
        stack.enter_context(patch.dict(vars(code), names))


def _is_number(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim == 0


def _tolist(original: Any, tensor: torch.Tensor) -> Any:
    if tensor.dtype is torch.bool or tensor.numel() > _LONGEST_LIST:
        return original(tensor)
    return [_tolist(original, tensor[index]) for index in range(len(tensor))] if tensor.ndim else tensor


def _item(original: Any, tensor: torch.Tensor) -> Any:
    return original(tensor) if tensor.dtype is torch.bool else tensor.reshape(())


def _tensor(original: Any, data: Any, dtype: Any = None, **options: Any) -> Any:
    def holds_tensor(value: Any) -> bool:
        return any(map(holds_tensor, value)) if isinstance(value, list | tuple) else isinstance(value, torch.Tensor)

    if not holds_tensor(data):
        return original(data, dtype=dtype, **options)
    joined = data if isinstance(data, torch.Tensor) else torch.stack([_tensor(original, one, dtype) for one in data])
    return joined.to(dtype) if dtype else joined


def _without_writing(operation: Any, original: Any, tensor: torch.Tensor, other: Any) -> Any:
    """`offset += size` on a Python number leaves its other names alone."""
    return (operation if tensor.ndim == 0 else original)(tensor, other)


def _hash(original: Any, tensor: torch.Tensor) -> int:
    """A size that is looked up in a table freezes, as it does in a branch."""
    return hash(int(tensor)) if tensor.ndim == 0 and tensor.dtype is torch.int64 else original(tensor)


_TORCH: list[tuple[Any, str, Callable[..., Any]]] = [
    (torch.Tensor, "tolist", _tolist),
    (torch.Tensor, "item", _item),
    (torch.Tensor, "__hash__", _hash),
    (torch.Tensor, "__format__", lambda original, tensor, form: "?"),  # for the messages of checks
    (torch, "tensor", _tensor),
    (torch, "as_tensor", _tensor),
    *(
        (torch.Tensor, f"__i{name}__", partial(_without_writing, getattr(torch.Tensor, f"__{name}__")))
        for name in ("add", "sub", "mul", "floordiv", "truediv")
    ),
]


def _type(plain: type, dtype: torch.dtype) -> type:
    """Stands in for `int` or `float`, in `isinstance` too."""

    class Same(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, plain)

        def __call__(cls, value: Any = 0, *more: Any) -> Any:
            return value.reshape(()).to(dtype) if isinstance(value, torch.Tensor) else plain(value, *more)

    return Same(plain.__name__, (), {})


def _extreme(plain: Any, pick: Any, *values: Any, **options: Any) -> Any:
    values = tuple(values[0]) if len(values) == 1 else values
    if options or not any(map(_is_number, values)):
        return plain(values, **options)
    return reduce(pick, (value if _is_number(value) else torch.tensor(value) for value in values))


def _either(plain: Any, traced: Any, value: Any, *more: Any) -> Any:
    return traced(value) if isinstance(value, torch.Tensor) and not more else plain(value, *more)


_BUILTINS = {
    "int": _type(int, torch.int64),
    "float": _type(float, torch.float32),
    "max": partial(_extreme, builtins.max, torch.maximum),
    "min": partial(_extreme, builtins.min, torch.minimum),
    "len": partial(_either, len, lambda tensor: tensor.shape[0]),
    "round": partial(_either, round, lambda number: number.float().round().long()),
}
_MATH = SimpleNamespace(
    **vars(math)
    | {
        "sqrt": partial(_either, math.sqrt, lambda number: number.float().sqrt()),
        "isqrt": partial(_either, math.isqrt, lambda number: (number + 0.5).sqrt().long()),
        "ceil": partial(_either, math.ceil, lambda number: number.float().ceil().long()),
        "floor": partial(_either, math.floor, lambda number: number.float().floor().long()),
    }
)
