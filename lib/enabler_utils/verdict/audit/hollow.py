"""transformers' own loader, run on tensors that have a shape and no values, to see where each stored one ends up.

Nothing here knows how a version renames, merges or ties weights: that is observed. For the child process.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from enabler_utils.models.random_weights import for_cpu, loader_for

Names = frozenset[str]


@dataclass(frozen=True)
class Loading:
    model: Any
    sources: dict[str, Names]  # for each of the model's tensors, the stored ones that it was made from
    replaced: dict[str, Names]  # stored tensors that were loaded and then dropped, with what took their place
    missing: list[str]  # as the loader itself reports them
    mismatched: list[str]


class _Provenance(TorchDispatchMode):
    """Keeps hollow tensors hollow, and follows which stored tensors each one was computed from."""

    def __init__(self, are_equal: Callable[[str, str], bool]) -> None:
        super().__init__()
        self._are_equal = are_equal
        self._known: dict[int, tuple[Any, Names]] = {}  # with the storage, so that its address is not used again

    def mark(self, tensor: torch.Tensor, names: Names) -> torch.Tensor:
        storage = tensor.untyped_storage()
        self._known[storage._cdata] = storage, names
        return tensor

    def of(self, tensor: torch.Tensor) -> Names:
        return self._known.get(tensor.untyped_storage()._cdata, (None, frozenset()))[1]

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        hollow = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.is_meta]
        if not hollow:
            return function(*args, **kwargs)
        names = frozenset().union(*map(self.of, hollow))
        if function is torch.ops.aten.equal.default:  # from version 5, only equal weights are tied
            return all(self._are_equal(min(names), other) for other in names)
        result = function(*args, **(kwargs | {"device": torch.device("meta")} if "device" in kwargs else kwargs))
        if names and "_like" not in function.__name__:
            for leaf in tree_leaves(result):
                if isinstance(leaf, torch.Tensor):
                    self.mark(leaf, names)
        return result


def _model_class(config: Any, trust_remote_code: bool) -> Any:
    auto = loader_for(config, trust_remote_code)
    if trust_remote_code and (reference := getattr(config, "auto_map", {}).get(auto.__name__)):
        return get_class_from_dynamic_module(reference, config.name_or_path)
    return auto._model_mapping[type(config)]


def load_hollow(
    config: Any, shapes: Mapping[str, list[int]], are_equal: Callable[[str, str], bool], trust_remote_code: bool
) -> Loading:
    provenance = _Provenance(are_equal)
    stored = {
        name: provenance.mark(torch.empty(shape, device="meta"), frozenset([name])) for name, shape in shapes.items()
    }
    landed: dict[tuple[torch.nn.Module, str], set[str]] = defaultdict(set)
    loader = _model_class(config, trust_remote_code)
    dtype_keyword = "dtype" if hasattr(config, "dtype") else "torch_dtype"  # renamed in 4.56
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # other threads would escape the provenance
    with (
        register_module_parameter_registration_hook(
            lambda module, name, parameter: landed[module, name].update(provenance.of(parameter))
        ),
        provenance,
    ):
        model, report = loader.from_pretrained(
            None,
            config=for_cpu(config),
            state_dict=stored,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **{dtype_keyword: torch.float32},
        )
    tensors = {**model.state_dict(), **dict(model.named_buffers())}
    replaced: dict[str, Names] = {}
    for (module, name), earlier in landed.items():
        if isinstance(final := getattr(module, name, None), torch.Tensor):
            replaced |= dict.fromkeys(earlier - provenance.of(final), provenance.of(final))
    mismatched = [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]
    sources = {name: provenance.of(tensor) for name, tensor in tensors.items()}
    return Loading(model, sources, replaced, sorted(report["missing_keys"]), sorted(mismatched))
