"""Runs a float32 model in float64, to see how far float32 is from the exact result. For child processes.

The weights stay as they are, and are widened for one operation at a time, so a large model needs little more memory.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from enabler_utils.models.widening import linear_in_blocks

_LOOKUPS = ("embedding", "__getitem__", "index_select")
_QUESTIONS = ("__get__", "size", "dim", "numel", "numpy", "detach", "is_floating_point")
_WRITES = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__")


def _wide(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.double() if value.dtype is torch.float32 else value
    return torch.float64 if value is torch.float32 else value


def _linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return linear_in_blocks(_wide(input), weight, _wide(bias))


class _Float64(TorchFunctionMode):
    """Models also ask for float32 by name, as in their norms."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in _QUESTIONS:
            return function(*args, **kwargs)
        if name in _LOOKUPS:
            return _wide(function(*args, **kwargs))
        if function is functional.linear:
            return _linear(*args, **kwargs)
        if function is torch.Tensor.float:
            return args[0].double()
        written = int(name in _WRITES or (name.endswith("_") and not name.endswith("__")))
        return function(*args[:written], *tree_map(_wide, args[written:]), **tree_map(_wide, kwargs))


@contextmanager
def in_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Float64():
            yield
    finally:
        torch.set_default_dtype(before)
