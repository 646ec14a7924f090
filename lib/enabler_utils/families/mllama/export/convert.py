"""Converts one part at a time, so that memory holds at most the largest part's weights."""

import gc
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openvino as ov
import torch
from openvino.frontend.pytorch import patch_model
from optimum.exporters.openvino.convert import export_tokenizer
from optimum.exporters.openvino.stateful import patch_stateful
from torch import Tensor, nn
from transformers import AutoConfig, AutoTokenizer

from enabler_utils.core.progress import announce
from enabler_utils.errors import BadInput, Blocked, suggestion
from enabler_utils.families.mllama.export.parts import LanguagePart, TextEmbeddingsPart, VisionPart
from enabler_utils.families.mllama.export.weights import load_part
from enabler_utils.models.files import ModelFiles

WEIGHT_FORMATS = ("fp32", "fp16", "int8", "int4", "original")
_INT4_GROUP = 128


@dataclass(frozen=True)
class _Part:
    name: str
    build: Callable[[Any], nn.Module]
    inputs: dict[str, tuple[Tensor, list[int]]]  # an example to trace with, and the shape in the IR
    outputs: list[str]
    plain_arguments: int  # the inputs after these reach `forward` as one list


def convert_checkpoint(checkpoint: Path, target: Path, weight_format: str) -> None:
    if weight_format not in WEIGHT_FORMATS:
        raise BadInput(f"mllama cannot be exported as {weight_format!r}. {suggestion(weight_format, WEIGHT_FORMATS)}")
    target.mkdir(parents=True, exist_ok=True)
    config = AutoConfig.from_pretrained(checkpoint)
    for part in _describe_parts(config):
        announce(f"Converting the {part.name} model")
        model = _trace(load_part(checkpoint, part.build, weight_format), part)
        if part.name == "language":
            patch_stateful(config.text_config, model)
        if weight_format.startswith("int"):
            model = _quantize(model, config, four_bits=weight_format == "int4" and part.name == "language")
        ov.save_model(model, target / f"openvino_{part.name}_model.xml", compress_to_fp16=False)
        del model
        gc.collect()
    _save_small_files(checkpoint, target)


def _describe_parts(config: Any) -> list[_Part]:
    text, vision = config.text_config, config.vision_config
    tiles, heads, size = vision.max_num_tiles, text.num_key_value_heads, text.hidden_size // text.num_attention_heads
    cross = [f"cross_{kind}.{layer}" for layer in text.cross_attention_layers for kind in ("key", "value")]
    self_layers = range(text.num_hidden_layers - len(text.cross_attention_layers))
    cached = [f"{layer}.{kind}" for layer in self_layers for kind in ("key", "value")]

    def ones(*shape: int) -> Tensor:
        return torch.ones(shape, dtype=torch.int64)

    tile = (tiles, vision.num_channels, vision.image_size, vision.image_size)
    side = min(2 * vision.patch_size, vision.image_size)  # tracing real tiles takes minutes and gigabytes
    vision_inputs = {
        "pixel_values": (torch.zeros(1, 1, *tile[:2], side, side), [-1, -1, *tile]),
        "aspect_ratio_ids": (ones(1, 1), [-1, -1]),
        "aspect_ratio_mask": (ones(1, 1, tiles), [-1, -1, tiles]),
    }
    language_inputs = {  # 2 rows, 3 new and 4 cached tokens, 2 images of 5 patches a tile
        "inputs_embeds": (torch.zeros(2, 3, text.hidden_size), [-1, -1, text.hidden_size]),
        "attention_mask": (ones(2, 7), [-1, -1]),
        "position_ids": (ones(2, 3), [-1, -1]),
        "cross_attention_mask": (ones(2, 3, 2, tiles), [-1, -1, -1, -1]),
        "image_mask": (ones(2, 2), [-1, -1]),
        **{name: (torch.zeros(2, heads, 2 * tiles * 5, size), [-1, heads, -1, size]) for name in cross},
        **{f"past_key_values.{name}": (torch.zeros(2, heads, 4, size), [-1, heads, -1, size]) for name in cached},
    }
    return [
        _Part("vision_embeddings", VisionPart, vision_inputs, cross, 3),
        _Part("text_embeddings", TextEmbeddingsPart, {"input": (ones(2, 3), [-1, -1])}, ["inputs_embeds"], 1),
        _Part("language", LanguagePart, language_inputs, ["logits", *(f"present.{name}" for name in cached)], 5),
    ]


def _trace(module: nn.Module, part: _Part) -> ov.Model:
    if any(parameter.dtype != torch.float32 for parameter in module.parameters()):
        patch_model.__make_16bit_traceable(module)  # computes in f32 on weights that stay 16-bit
    examples = [example for example, _ in part.inputs.values()]
    plain, listed = examples[: part.plain_arguments], examples[part.plain_arguments :]
    with torch.no_grad():
        model = ov.convert_model(module, example_input=(*plain, listed) if listed else tuple(plain))
    for port, (name, (example, shape)) in zip(model.inputs, part.inputs.items(), strict=True):
        parameter = port.get_node()
        parameter.set_partial_shape(ov.PartialShape(shape))
        parameter.set_element_type(ov.Type(example.numpy().dtype))
        parameter.set_friendly_name(name)
        port.get_tensor().set_names({name})
    for port, name in zip(model.outputs, part.outputs, strict=True):
        port.get_tensor().set_names({name})
    model.validate_nodes_and_infer_types()
    return model


def _quantize(model: ov.Model, config: Any, four_bits: bool) -> ov.Model:
    import nncf  # slow to import, and only needed here

    if not four_bits:
        return nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)
    group = math.gcd(_INT4_GROUP, config.text_config.hidden_size, config.text_config.intermediate_size)
    return nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT4_ASYM, group_size=group)


def _save_small_files(checkpoint: Path, target: Path) -> None:
    for path in [*checkpoint.glob("*.json"), *checkpoint.glob("*.jinja")]:
        if not path.name.endswith(".index.json"):
            shutil.copyfile(path, target / path.name)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    # GenAI applies the template that is stored in the tokenizer's IR, and transformers the processor's.
    tokenizer.chat_template = ModelFiles(checkpoint).chat_template
    export_tokenizer(tokenizer, target, task="image-text-to-text")
    if not (target / "openvino_detokenizer.xml").is_file():  # optimum-intel only logs a failure
        raise Blocked(f"openvino-tokenizers cannot convert the tokenizer in {checkpoint}.")
