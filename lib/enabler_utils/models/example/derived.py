"""Builds a tiny checkpoint of any type from the defaults of transformers' own classes. For child processes.

The defaults of a config and of its processor seldom fit together, since each real model overrides them. What must
agree is settled by rule or by trying, and `hints.py` holds the rest.
"""

import copy
import json
import math
import re
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from enabler_utils.errors import Blocked
from enabler_utils.models.example.hints import HINTS, Hints
from enabler_utils.models.example.processor import (
    Config,
    derive_processor,
    give_template,
    is_own,
    model_code,
    named_tokens,
)
from enabler_utils.models.example.templates import chat_ml
from enabler_utils.models.prompts import picture_inputs
from enabler_utils.models.twin.child import save_tiny, tiny_settings, working_model

_TO_TEXT = ("out_hidden_size", "text_hidden_size", "projection_dim", "adapter_out_dim", "output_dim")
_WINDOWS = ("sliding_window", "sliding_window_size", "attention_chunk_size", "index_topk", "indexer_budget")
_CONTEXT = 32768  # a prompt with a picture fits it
# transformers 4 keeps generation settings in every config. A forced token would change the end of each answer.
_TOKEN_ID = re.compile(r"(?!forced_|decoder_start_)(\w+?)(_token_id|_token_index|(?<!layer)_id)")
_PLACEHOLDERS = ("image_token_id", "image_token_index")
_VOCABULARIES = ("vocab_size", "unpadded_vocab_size", "vocab_size_per_layer_input")
_SECTIONS = re.compile(r'"mrope_section"(?:, (\[[\d, ]+\]))?')
_COUNTS = ("image_seq_length", "image_seq_len", "num_image_tokens", "num_additional_image_tokens")
_MISMATCH = re.compile(r"tokens:? (\d+), features:? (\d+)")


def build(model_type: str, target: Path) -> None:
    failures = []
    for model_decides in (True, False):
        try:
            model, processor = _fitted(model_type, model_decides)
            break
        except Exception as error:  # a model's code fails in its own ways on sizes that do not suit it
            traceback.print_exc()
            failures.append(f"{type(error).__name__}: {str(error).strip()[:300]}")
    else:
        raise Blocked(
            f"The defaults of transformers {transformers.__version__} give no working {model_type!r} model: "
            f"{failures[0]}\nGive a real checkpoint, with twin set to true for a tiny copy of it, or add what the "
            "defaults lack to models/example/hints.py."
        )
    tokenizer = processor.tokenizer
    model.generation_config = transformers.GenerationConfig(
        bos_token_id=tokenizer.bos_token_id, pad_token_id=tokenizer.pad_token_id, eos_token_id=tokenizer.eos_token_id
    )
    save_tiny(model, target)
    processor.save_pretrained(target)
    transformers.AutoProcessor.from_pretrained(target).save_pretrained(target)  # some work out settings as they load


def _fitted(model_type: str, model_decides: bool) -> tuple[Any, Any]:
    """The model and its processor. Where they differ in a picture's size, `model_decides` says whose holds."""
    hints = HINTS.get(model_type, Hints())
    settings = tiny_settings(transformers.AutoConfig.for_model(model_type, **copy.deepcopy(hints.config)))[0]
    for section in _sections(settings):
        section.pop("per_layer_config", None)  # the config works it out again
    _merge(settings, hints.tiny)
    processor = derive_processor(model_type, settings, hints)
    _connect(settings, hints.window)
    _fill_in(_text(settings), hints.window)
    _agree_on_size(settings, processor, model_decides)
    _agree_on_tokens(settings, processor, hints)
    _fit_rotary_sections(settings)
    try:
        return working_model(_config(settings), processor), processor
    except ValueError as error:
        counts, name = _MISMATCH.search(str(error)), _count_setting(processor)
        if not counts or not name:
            raise
    _recount(processor, settings, name, tokens=int(counts[1]), features=int(counts[2]))
    return working_model(_config(settings), processor), processor


def _config(settings: Config) -> Any:
    return transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(json.loads(json.dumps(settings)))


def _merge(settings: Config, changes: Config) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(settings.get(key), dict):
            _merge(settings[key], value)
        else:
            settings[key] = value


def _sections(settings: Config) -> Iterator[Config]:
    yield settings
    for key, value in settings.items():
        if isinstance(value, dict) and key.endswith("config"):
            yield from _sections(value)


def _text(settings: Config) -> Config:
    return settings.get("text_config") or settings


def _connect(settings: Config, window: int) -> None:
    """Each tower ends as wide as the text model."""
    text = _text(settings)
    width = text.get("hidden_size") or text["embed_dim"]
    settings |= {"hidden_size": width} if "hidden_size" in settings else {}
    for section in _sections(settings):
        section |= {key: width for key in _TO_TEXT if key in section and (section is not settings or "dim" in key)}
        section |= {"tie_word_embeddings": False} if "tie_word_embeddings" in section else {}  # or a token repeats
    text |= {key: min(text[key], window) for key in _WINDOWS if text.get(key)}
    if "max_position_embeddings" in text:
        text["max_position_embeddings"] = max(text["max_position_embeddings"], _CONTEXT)


def _fill_in(text: Config, window: int) -> None:
    """Settings that a config leaves open and its model needs."""
    layers = text.get("num_hidden_layers") or 1
    needed = {"num_experts_per_tok": 2, "mlp_layer_types": ["dense", *["sparse"] * (layers - 1)]}
    needed |= {"head_dim": text["hidden_size"] // text["num_attention_heads"]} if "head_dim" in text else {}
    needed |= {"sliding_window": window} if "layer_types" in text and "use_sliding_window" not in text else {}
    text |= {key: value for key, value in needed.items() if text.get(key, ...) is None}


def _agree_on_size(settings: Config, processor: Any, model_decides: bool) -> None:
    """For a tower that takes one size. A processor's default holds if it was written for this very type."""
    vision, images = settings.get("vision_config") or {}, processor.image_processor
    if not model_decides and "patch_size" in vision and getattr(images, "patch_size", None) in range(8, 33):
        vision["patch_size"] = images.patch_size
    outputs = [images(_picture(*size), return_tensors="pt") for size in ((64, 96), (96, 48))]
    pixels = [value for one in outputs for name, value in one.items() if name.startswith("pixel_values")]
    sides = {side for one in pixels if torch.is_tensor(one) and one.ndim >= 4 for side in one.shape[-2:]}
    if len(sides) != 1 or not (size := vision.get("image_size")):
        return
    side = sides.pop()
    if model_decides and not is_own(images, settings):
        side = getattr(processor, "img_size", None) or (size[0] if isinstance(size, list) else size)
    if isinstance(patch := vision.get("patch_size"), int) and side % patch and side % 14 == 0:
        vision["patch_size"] = 14
    vision["image_size"] = [side, side] if isinstance(size, list) else side
    for part in (images, getattr(processor, "video_processor", None)):
        for name in ("size", "crop_size"):
            old = {key: value for key, value in dict(getattr(part, name, None) or {}).items() if value}
            if old and "longest_edge" not in old:
                setattr(part, name, type(getattr(part, name))(**dict.fromkeys(old, side)))


def _picture(width: int, height: int) -> Image.Image:
    return Image.fromarray(np.zeros((height, width, 3), np.uint8))


def _agree_on_tokens(settings: Config, processor: Any, hints: Hints) -> None:
    tokenizer = processor.tokenizer

    def id_of(name: str) -> int:
        tokens = named_tokens(processor)
        bare = name.replace("_start", "_bos").replace("_end", "_eos")
        if isinstance(own := getattr(processor, f"{name}_id", None), int):
            return own
        token = tokens.get(f"{name}_token") or tokens.get(f"{bare}_token") or hints.ids.get(name) or f"<|{name}|>"
        tokenizer.add_tokens([token], special_tokens=True)
        return int(tokenizer.convert_tokens_to_ids(token))

    for section in _sections(settings):
        section |= {key: id_of(found[1]) for key in section if (found := _TOKEN_ID.fullmatch(key))}
    for key, tokens in hints.id_lists.items():
        settings[key] = tokenizer.convert_tokens_to_ids(tokens)
    if "vocabulary_map" in settings:
        settings["vocabulary_map"] |= tokenizer.get_added_vocab()
    if isinstance(hints.template, str):
        processor.chat_template = chat_ml(hints.template, named_tokens(processor).get("video_token", ""))
    elif hints.template and "chat_template" in type(processor).__init__.__code__.co_varnames:
        give_template(processor)
        _frame_media(settings, processor)
    ids = picture_inputs(processor, _config(settings), _picture(224, 224))["input_ids"]
    special = set(tokenizer.get_added_vocab().values())
    # The placeholder need not be the token that the template wrote.
    for placeholder, _ in Counter(token for token in ids[0].tolist() if token in special).most_common(1):
        settings |= {key: placeholder for key in _PLACEHOLDERS if key in settings}
    for section in _sections(settings):
        section |= {key: len(tokenizer) for key in _VOCABULARIES if section.get(key)}


def _frame_media(settings: Config, processor: Any) -> None:
    """Where the model knows start and end tokens that the processor does not write, the template writes them."""
    tokenizer, frames = processor.tokenizer, dict[str, list[Any]]()
    for kind in ("image", "video"):
        for stem in (kind, "vision"):
            if None not in (ends := [settings.get(f"{stem}_{end}_token_id") for end in ("start", "end")]):
                frames.setdefault(kind, ends)
    try:
        written = picture_inputs(processor, _config(settings), _picture(224, 224))["input_ids"][0].tolist()
    except (ValueError, IndexError):  # it insists on them
        written = []
    tokens = named_tokens(processor)
    if "image" not in frames and not written and "image_start_token" in tokens:
        frames["image"] = [tokenizer.convert_tokens_to_ids(tokens[f"image_{end}_token"]) for end in ("start", "end")]
    if "image" in frames and frames["image"][0] not in written:
        give_template(processor, {kind: tokenizer.convert_ids_to_tokens(ends) for kind, ends in frames.items()})


def _fit_rotary_sections(settings: Config) -> None:
    """A model's code has default sections for its real head size, or none."""
    text = _text(settings)
    rope = text.get("rope_parameters") or {}
    code = model_code(text["model_type"]) if text.get("model_type") in transformers.CONFIG_MAPPING else ""
    if "rope_type" not in rope or not (found := _SECTIONS.search(code or model_code(settings["model_type"]))):
        return
    sections = rope.get("mrope_section") or json.loads(found[1] or "[2, 3, 3]")
    head = text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"]
    pairs = int(head * rope.get("partial_rotary_factor", 1)) // 2
    scaled = [max(1, part * pairs // sum(sections)) for part in sections]
    odd = next((at for at, part in enumerate(sections) if sections.count(part) == 1), 0)  # equal ones stay so
    scaled[odd] += pairs - sum(scaled)
    rope["mrope_section"] = scaled


def _count_setting(processor: Any) -> str | None:
    return next((name for name in _COUNTS if isinstance(getattr(processor, name, None), int)), None)


def _recount(processor: Any, settings: Config, name: str, tokens: int, features: int) -> None:
    """Changes that setting, so that the processor writes as many placeholders as the model has rows."""
    old = getattr(processor, name)
    new = old + int(math.copysign(1, features - tokens)) if "additional" in name else old * features // tokens
    for holder in (processor, processor.image_processor):
        if hasattr(holder, name):
            setattr(holder, name, new)
    settings |= {name: new} if name in settings else {}
