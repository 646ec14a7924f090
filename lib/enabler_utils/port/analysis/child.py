"""The child process that inspects the transformers and optimum-intel sides of a model. It loads no weights."""

import contextlib
import inspect
import itertools
import json
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from enabler_utils.models.files import ModelFiles
from enabler_utils.models.prompts import PROMPT, input_makers
from enabler_utils.models.random_weights import weightless
from enabler_utils.models.registry import family_of
from enabler_utils.models.tagged import tagged_prompt, tokenizer_of
from enabler_utils.models.traits import NEGATIVE_ID

_SAMPLE_SIZES = ((224, 224), (900, 300), (700, 1000))  # width, height
_METHODS = ("forward", "get_image_features", "get_rope_index")


def inspect_sides(folder: str, trust_remote_code: bool, by_optimum: bool = True) -> dict[str, Any]:
    facts: dict[str, Any] = {"failures": [], "optimum": {}}
    for side, look in (("model", _model), ("processor", _processor), *[("optimum", _optimum)] * by_optimum):
        try:
            facts[side] = look(folder, trust_remote_code)
        except Exception as error:  # a side that cannot be inspected is a finding, and the others are still of use
            traceback.print_exc()
            facts[side] = {}
            facts["failures"].append(f"The {side} side could not be inspected: {type(error).__name__}: {error}"[:300])
    return json.loads(json.dumps(facts, default=str))  # the parent must not need the classes of transformers


def _model(folder: str, trust_remote_code: bool) -> dict[str, Any]:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    model = weightless(config, trust_remote_code)
    components = [model, model.base_model, *model.base_model.children()]
    decoder = config.get_text_config()
    layers = (
        type(layer).__name__ for stack in model.modules() if isinstance(stack, torch.nn.ModuleList) for layer in stack
    )
    return {
        "class": type(model).__name__,
        "parameters": model.num_parameters(),
        "signatures": {
            f"{type(component).__name__}.{method}": list(inspect.signature(getattr(component, method)).parameters)
            for component in components
            for method in _METHODS
            if hasattr(component, method)
        },
        "layers": Counter(layers),
        "layer_types": Counter(getattr(decoder, "layer_types", None) or []),
        "sliding_window": getattr(decoder, "sliding_window", None),
        "attention_chunk_size": getattr(decoder, "attention_chunk_size", None),
        "scales_queries_from": getattr(decoder, "attn_temperature_tuning", None) and getattr(decoder, "floor_scale", 0),
        "rope": {key: value for key, value in decoder.to_dict().items() if key.startswith("rope_") and value},
    }


def _processor(folder: str, trust_remote_code: bool) -> dict[str, Any]:
    processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=trust_remote_code)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    files, tokenizer = ModelFiles(Path(folder)), tokenizer_of(processor)
    images, make_inputs = getattr(processor, "image_processor", None), next(input_makers(processor, config))
    batches = [make_inputs(Image.new("RGB", size)) for size in _SAMPLE_SIZES]
    ids = batches[0]["input_ids"][0].tolist()
    without_image = PROMPT
    if family_of(config.model_type).has("prompt") and tokenizer.chat_template:
        without_image = tagged_prompt(processor, [("user", [PROMPT])], "")
    elif getattr(processor, "chat_template", None):
        chat = [{"role": "user", "content": [{"type": "text", "text": PROMPT}]}]
        without_image = processor.apply_chat_template(chat, add_generation_prompt=True)
    added = {index: token for token, index in tokenizer.get_added_vocab().items()}
    chat_ids = [index for index in tokenizer(without_image)["input_ids"] if index in added]
    runs = [(index, len(list(run))) for index, run in itertools.groupby(ids)]

    def spelled(index: int, n: int) -> str:
        if index < 0:
            return f"<{index}>(x{n})"
        return str(tokenizer.decode([index]) + f"(x{n})" if n > 1 and index in added else tokenizer.decode([index] * n))

    return {
        "class": type(processor).__name__,
        "image_processor": type(images).__name__ if images else "none",
        "tokenizer": type(tokenizer).__name__,
        "settings": json.loads(images.to_json_string()) if images else files.preprocessor_config,
        "chat_tokens": {added[index]: index for index in chat_ids},
        "image_tokens": {added[index]: index for index in ids if index in added and index not in chat_ids},
        "prompt": "".join(spelled(index, n) for index, n in runs),
        "outer_tokens": _outer_tokens(processor, tokenizer, ids),
        "samples": [
            {
                "size": size,
                "shapes": {name: list(value.shape) for name, value in batch.items() if hasattr(value, "shape")},
                "placeholders": batch["input_ids"][0].clamp(min=NEGATIVE_ID).tolist().count(files.image_token_id),
            }
            for size, batch in zip(_SAMPLE_SIZES, batches, strict=True)
        ],
    }


def _outer_tokens(processor: Any, tokenizer: Any, ids: list[int]) -> dict[str, Any]:
    """The BOS and EOS around a prompt, when the processor is called on its text and when it tokenizes the chat."""

    def leading(ids: list[int]) -> int:
        return len(list(itertools.takewhile(lambda index: index == tokenizer.bos_token_id, ids)))

    by_chat = None
    if getattr(processor, "chat_template", None) and hasattr(processor, "tokenizer"):
        chat = [{"role": "user", "content": [{"type": "text", "text": PROMPT}]}]
        with contextlib.suppress(Exception):  # a model's own processor may not tokenize a chat
            by_chat = leading(processor.apply_chat_template([chat], tokenize=True, return_dict=True)["input_ids"][0])
    adds_eos = tokenizer(PROMPT)["input_ids"][-1] == ids[-1] == tokenizer.eos_token_id
    return {
        "bos": tokenizer.bos_token,
        "bos_by_call": leading(ids),
        "bos_by_chat": by_chat,
        "added_eos": tokenizer.eos_token if adds_eos else None,
    }


def _optimum(folder: str, trust_remote_code: bool) -> dict[str, Any]:
    from optimum.intel.openvino import modeling_visual_language as runtime

    model_class = runtime.MODEL_TYPE_TO_CLS_MAPPING.get(ModelFiles(Path(folder)).model_type)
    if model_class is None:
        return {}
    family_classes = model_class.__mro__[: model_class.__mro__.index(runtime.OVModelForVisualCausalLM)]
    parts = {name: part.__name__ for name, part in runtime.MODEL_PARTS_CLS_MAPPING.items()}
    return {
        "class": model_class.__name__,
        "methods": sorted({name for each in family_classes for name in vars(each) if _is_method(each, name)}),
        "parts": parts | dict.fromkeys(("language", "text_embeddings"), runtime.OVModelWithEmbedForCausalLM.__name__),
    }


def _is_method(owner: type, name: str) -> bool:
    return not name.startswith("__") and callable(getattr(owner, name))
