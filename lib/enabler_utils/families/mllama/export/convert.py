"""Converts one part at a time, so that memory holds at most the largest part's weights."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openvino as ov
import torch
from openvino.frontend.pytorch import patch_model
from torch import Tensor, nn
from transformers import AutoConfig

from enabler_utils.core.progress import announce
from enabler_utils.families.mllama.export.parts import LanguagePart, TextEmbeddingsPart, VisionPart
from enabler_utils.families.mllama.export.weights import load_part
from enabler_utils.models.export.own.language import stateful
from enabler_utils.models.export.own.tracing import Input, convert
from enabler_utils.models.export.own.weights import save_description, save_graph
from enabler_utils.models.files import ModelFiles


@dataclass(frozen=True)
class _Part:
    name: str
    build: Callable[[Any], nn.Module]
    inputs: dict[str, tuple[Tensor, list[int]]]  # an example to trace with, and the shape in the IR
    outputs: list[str]


def convert_checkpoint(checkpoint: Path, target: Path, weight_format: str) -> None:
    target.mkdir(parents=True, exist_ok=True)
    config = AutoConfig.from_pretrained(checkpoint)
    for part in _describe_parts(config):
        announce(f"Converting the {part.name} model")
        model = _trace(load_part(checkpoint, part.build, weight_format), part)
        save_graph(stateful(model) if part.name == "language" else model, target, part.name, weight_format)
        del model
        gc.collect()
    save_description(ModelFiles(checkpoint), target, trust_remote_code=False)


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
        _Part("vision_embeddings", VisionPart, vision_inputs, cross),
        _Part("text_embeddings", TextEmbeddingsPart, {"input": (ones(2, 3), [-1, -1])}, ["inputs_embeds"]),
        _Part("language", LanguagePart, language_inputs, ["logits", *(f"present.{name}" for name in cached)]),
    ]


def _trace(module: nn.Module, part: _Part) -> ov.Model:
    if any(parameter.dtype != torch.float32 for parameter in module.parameters()):
        patch_model.__make_16bit_traceable(module)  # computes in f32 on weights that stay 16-bit
    return convert(module, {name: Input(*one) for name, one in part.inputs.items()}, part.outputs).graph
