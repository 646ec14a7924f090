"""The inputs for the reference. nanoLLaVA has no processor: a method of the model prepares the images."""

import sys
from types import SimpleNamespace
from typing import Any

import torch
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from enabler_utils.models.tagged import Messages, tagged_prompt, tokenizer_of

_TAG, _PLACEHOLDER = "<image>", -200


def process(processor: Any, config: Any, messages: Messages, images: list[Any]) -> Any:
    first, *rest = tokenizer_of(processor)(tagged_prompt(processor, messages, f"{_TAG}\n").split(_TAG))["input_ids"]
    ids = torch.tensor([first + [token for chunk in rest for token in (_PLACEHOLDER, *chunk)]])
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    return inputs | {"images": _weightless(config).process_images(images, config)} if images else inputs


def _weightless(config: Any) -> Any:
    """Enough of the model for `process_images`, since an export has its code and not its weights.

    Only that same code can have made `config`, so the user has chosen to trust it.
    """
    model_class: Any = get_class_from_dynamic_module(config.auto_map["AutoModelForCausalLM"], config.name_or_path)
    tower = SimpleNamespace(is_loaded=True, image_processor=sys.modules[model_class.__module__].SigLipImageProcessor())
    model = object.__new__(model_class)
    vars(model)["get_vision_tower"] = lambda: tower
    return model
