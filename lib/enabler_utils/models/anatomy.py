"""A checkpoint in PyTorch, and the places in it at which an export is cut. For child processes."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch.utils._pytree import tree_leaves

from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import Layout
from enabler_utils.models.random_weights import for_cpu, loader_for
from enabler_utils.models.widening import matrices_as_stored

# A decoder's keywords for the features that it adds in its first layers, and for the mask of their places.
_DEEPSTACK = {"deepstack_visual_embeds": "visual_pos_masks", "deepstack_features": "vision_mask"}


def load_model(files: ModelFiles, trust_remote_code: bool, generation_config: Any = None) -> Any:
    """In float32, but for the matrices that the checkpoint stores in 16 bits."""
    config = transformers.AutoConfig.from_pretrained(files.folder, trust_remote_code=trust_remote_code)
    dtype_keyword = "dtype" if hasattr(config, "dtype") else "torch_dtype"  # renamed in 4.56
    with matrices_as_stored(files):
        model, loading = loader_for(config, trust_remote_code).from_pretrained(
            files.folder,
            config=for_cpu(config),
            use_safetensors=True,
            output_loading_info=True,
            generation_config=generation_config,
            trust_remote_code=trust_remote_code,
            **{dtype_keyword: torch.float32},
        )
    if missing := sorted(loading["missing_keys"]):
        raise ValueError(f"The checkpoint lacks {len(missing)} weights, such as {missing[0]}, which would be random.")
    return model.eval()


def owner_of(model: Any, part: Any) -> Any:
    return next(module for module in model.modules() if any(child is part for child in module.children()))


def decoder_of(model: Any) -> Any:
    return owner_of(model, model.get_input_embeddings())


def named_arguments(module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    names = list(inspect.signature(type(module).forward).parameters)[1:]
    return {**dict(zip(names, args, strict=False)), **kwargs}


def deepstack_in(given: Mapping[str, Any]) -> dict[str, Any]:
    """The features, as a list or by layer, and then their mask. Empty if the decoder got none."""
    found = ((name, mask) for name, mask in _DEEPSTACK.items() if given.get(name))
    return {name: given[name] for name in next(found, ())}


def widen(embeds: torch.Tensor, given: Mapping[str, Any], layout: Layout) -> torch.Tensor:
    """The rows of our own language model, from the embeddings and from what else the model and its decoder got."""
    columns = [embeds, *(torch.zeros_like(embeds) for _ in range(layout.deepstack))]
    if layout.deepstack and (deep := deepstack_in(given)):
        features, mask = deep.values()
        for column, added in zip(columns[1:], tree_leaves(features), strict=False):
            column[mask.reshape(*embeds.shape[:2], -1)[..., 0]] = added
    if layout.token_types:
        columns.append(torch.full_like(embeds[..., :1], layout.text_type))
        if (types := given.get(layout.token_types)) is not None and embeds.shape[1] > 1:  # an answer is text
            columns[-1][..., 0] = types[:, -embeds.shape[1] :]
    return torch.cat(columns, dim=-1)
