"""A float32 model whose matrices stay in the mapped 16-bit file. For child processes.

bf16 and f16 widen to float32 exactly, so it is the model that a load in float32 gives. A load in 16 bits is not: it
also rounds whatever the model computes when it is built, such as Gemma's scale of the embeddings.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import functional
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._pytree import tree_leaves, tree_map_only

from enabler_utils.models.files import ModelFiles
from enabler_utils.models.stored_weights import half_matrices

__tracebackhide__ = True  # what raises here would raise in torch's own operation

_LAYERS = (torch.nn.Linear, torch.nn.Embedding)
_HALVES = (torch.float16, torch.bfloat16)
_BLOCK_ELEMENTS, _FEWEST_BLOCK_ROWS = 1 << 22, 512  # smaller blocks would keep the threads waiting for each other


@contextmanager
def matrices_as_stored(checkpoint: ModelFiles) -> Iterator[None]:
    """transformers casts each tensor to the type of the empty parameter that awaits it, so that type is set."""
    types = half_matrices(checkpoint)

    def awaiting(module: torch.nn.Module, name: str, parameter: Any) -> Any:
        is_being_built = name not in module._parameters  # later, it gets its values
        if isinstance(module, _LAYERS) and is_being_built and (dtype := types.get(tuple(parameter.shape))):
            return torch.nn.Parameter(torch.empty_like(parameter, dtype=getattr(torch, dtype)))
        return None

    with register_module_parameter_registration_hook(awaiting):
        yield


class Widened(torch.Tensor):
    """A float32 tensor to all who ask. It holds 16 bits, and is widened for one operation at a time."""

    held: list[torch.Tensor]  # one tensor, in a list that its aliases share

    def __new__(cls, held: list[torch.Tensor]) -> "Widened":
        tensor = cls._make_wrapper_subclass(cls, held[0].shape, dtype=torch.float32, device=held[0].device)
        tensor.held = held
        return tensor

    def __deepcopy__(self, memo: Any) -> torch.nn.Parameter:
        """PEFT copies a module in order to put other weights into it."""
        return torch.nn.Parameter(self.held[0].to(torch.float32, copy=True), False)

    def __repr__(self, **_: Any) -> str:
        return f"Widened({self.held[0]!r})"

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if function is functional.linear and not kwargs and isinstance(args[1], cls):
                linear = _LinearWithGradient.apply if args[0].requires_grad else linear_in_blocks
                return linear(args[0], args[1].held[0], args[2] if len(args) > 2 else None)
            if function is functional.embedding and isinstance(args[1], cls) and not (kwargs or {}).get("max_norm"):
                return function(args[0], args[1].held[0], *args[2:], **(kwargs or {})).float()
            if function is torch.Tensor.__getitem__ and isinstance(args[0], cls) and torch.is_inference_mode_enabled():
                return args[0].held[0][args[1]].float()  # Gemma 4 reads one row of its embeddings
            return function(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch.inference_mode(False):  # PyTorch refuses an inference tensor as the view of a parameter
            if function in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
                return cls(args[0].held)
            if function._schema.is_mutable or function.is_view:  # a write must last, so it stays wide from here on
                for tensor in tree_leaves((args, kwargs)):
                    if isinstance(tensor, cls):
                        tensor.held[0] = tensor.held[0].float()
        args, kwargs = tree_map_only(cls, lambda tensor: tensor.held[0].float(), (args, kwargs or {}))
        return function(*args, **kwargs)


def _blocks(weight: torch.Tensor, dtype: torch.dtype) -> Iterator[tuple[slice, torch.Tensor]]:
    """Its rows as `dtype`, each block in the place of the last: a large model's head alone would take gigabytes."""
    rows = max(_BLOCK_ELEMENTS // weight.shape[1], _FEWEST_BLOCK_ROWS)
    wide = torch.empty(min(rows, len(weight)), weight.shape[1], dtype=dtype)
    for start in range(0, len(weight), rows):
        part = slice(start, start + rows)
        yield part, wide[: len(weight[part])].copy_(weight[part])


def linear_in_blocks(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    outputs = inputs.new_empty(*inputs.shape[:-1], len(weight))
    for part, block in _blocks(weight, inputs.dtype):
        outputs[..., part] = functional.linear(inputs, block, None if bias is None else bias[part])
    return outputs


class _LinearWithGradient(torch.autograd.Function):
    """Widens again on the way back. Autograd would keep each block, which the next one overwrites."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        context.weight = weight
        return linear_in_blocks(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return sum(gradient[..., part] @ block for part, block in _blocks(context.weight, gradient.dtype)), None, None


def in_float32(model: torch.nn.Module) -> torch.nn.Module:
    """As `model.float()`, but the 16-bit matrices of its layers are widened when they are used."""
    layers = [module for module in model.modules() if isinstance(module, _LAYERS) and "weight" in module._parameters]
    narrow = {layer: layer.weight for layer in layers if layer.weight.dtype in _HALVES}
    for layer in narrow:
        layer._parameters["weight"] = None
    model.float().requires_grad_(False)
    widened = {id(weight): torch.nn.Parameter(Widened([weight.detach()]), False) for weight in narrow.values()}
    for layer, weight in narrow.items():
        layer._parameters["weight"] = widened[id(weight)]  # tied weights stay tied
    return model
