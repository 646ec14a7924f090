"""Loading the weights of one part into a model that otherwise has none."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from safetensors import safe_open
from torch import nn
from transformers import AutoConfig, MllamaForConditionalGeneration

from enabler_utils.errors import BadInput

_RENAMED = {
    r"^language_model\.model\.": "model.language_model.",
    r"^language_model\.lm_head\.": "lm_head.",
    r"^(vision_model|multi_modal_projector)\.": r"model.\1.",
}


def load_part(checkpoint: Path, build: Callable[[Any], nn.Module], weight_format: str) -> nn.Module:
    """What `build` makes of the model, with the weights that it uses and no others."""
    config = AutoConfig.from_pretrained(checkpoint)
    with init_empty_weights():
        model = MllamaForConditionalGeneration._from_config(config, attn_implementation="sdpa", dtype=torch.float32)
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    stored = _stored_weights(checkpoint)
    part = build(model).eval()
    for module in part.modules():
        for attribute, empty in list(module.named_parameters(recurse=False)):
            if (name := names[id(empty)]) not in stored:
                raise BadInput(f"The safetensors files in {checkpoint} lack {name}. Download the model again.")
            path, key = stored[name]
            with safe_open(path, "pt") as file:
                tensor = file.get_tensor(key)
            is_matrix = isinstance(module, nn.Linear | nn.Embedding)
            dtype = _matrix_dtype(tensor.dtype, weight_format) if is_matrix else torch.float32
            setattr(module, attribute, nn.Parameter(tensor.to(dtype), requires_grad=False))
    return part


def _matrix_dtype(stored: torch.dtype, weight_format: str) -> torch.dtype:
    """Weights that will be quantized stay as stored: widening them first would double the memory."""
    return {"fp32": torch.float32, "fp16": torch.float16}.get(weight_format, stored)


def _stored_weights(checkpoint: Path) -> dict[str, tuple[Path, str]]:
    """The file and key of each parameter. Checkpoints keep the names of an older layout of the class."""
    stored = {}
    for path in sorted(checkpoint.glob("model*.safetensors")):
        with safe_open(path, "pt") as file:
            keys = file.keys()
        for key in keys:
            name = key
            for old, new in _RENAMED.items():
                name = re.sub(old, new, name)
            stored[name] = (path, key)
    return stored
