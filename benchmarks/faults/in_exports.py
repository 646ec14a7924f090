"""Faults planted in a copy of an export, which the real GenAI runs, and those that GenAI has of its own."""

from dataclasses import replace
from typing import Any

import numpy as np
import openvino.opset13 as ops
from benchmarks.faults.tampering import (
    GENERATION,
    IMAGES,
    Edit,
    after_output,
    constant,
    graph,
    nested_image_settings,
    node,
    replacing,
    setting,
    splice,
)
from benchmarks.faults.trial import CHAT, CHAT_32, LONG_ANSWER, PHOTOGRAPH, TEXT, TIE, UNSCALED, Site, Trial

_TEMPLATES = ("chat_template.jinja", "openvino_tokenizer.xml")
_VISION = "vision_embeddings"


def _size(site: Site) -> np.float32:
    return np.float32(site.random.choice((-1, 1)) * site.random.uniform(0.03, 0.2))


def _shifted(values: list[float], site: Site) -> list[float]:
    return [value + float(_size(site)) for value in values]


def _scaled(output: Any, site: Site) -> Any:
    return ops.multiply(output, 1 + _size(site))


def _skip_last_layer(model: Any, _: Site) -> None:
    splice(node(model, "layers.1/aten::add/Add_1").output(0), lambda _: node(model, "layers.0/aten::add/Add_1"))


def _through(dtype: str, output: Any) -> Any:
    return ops.convert(ops.convert(output, dtype), "f32")


def _rounded_to_bf16(output: Any, _: Site) -> Any:
    # A CPU without bf16 drops the cast. A sum with 2**16 times the value loses the same 16 bits on any device.
    shifted = ops.multiply(output, np.float32(2**16))
    return _through("bf16", ops.subtract(ops.add(shifted, output), shifted))


def _overflowing(output: Any, site: Site) -> Any:
    scale = np.float32(site.random.uniform(1e5, 1e6))
    large = ops.multiply(output, scale)
    # In f32 the CPU plugin drops a cast to f16, so what the cast does on other devices is spelled out.
    cast = ops.select(ops.greater(ops.abs(large), np.float32(65504)), np.float32("inf"), _through("f16", large))
    return ops.divide(cast, scale)


def _drop_causal_mask(model: Any, _: Site) -> None:
    mask = node(model, "ScaledDotProductAttention").input_value(3)
    splice(mask, lambda values: ops.maximum(values, np.float32(0)))


def _with_a_stop_id(stop_ids: list[int], site: Site) -> list[int]:
    return [*stop_ids, site.random.choice((site.reference.turns[0].ids or [])[1:9])]


def _between(low: float, high: float) -> Edit:
    return lambda _, site: round(site.random.uniform(low, high), 2)


def _frequencies(model: Any) -> Any:
    constants = (op for op in model.get_ordered_ops() if op.get_type_name() == "Constant")
    return next(op for op in constants if op.get_data().size == 8 and op.get_element_type().is_real())


def _noisy(weights: np.ndarray, site: Site) -> np.ndarray:
    return weights * np.random.RandomState(site.random.randrange(2**31)).normal(1, abs(_size(site)), weights.shape)


def _epsilon(model: Any) -> Any:
    return node(model, "layers.1.input_layernorm/aten::add/Add").input_value(1).get_node()


def _another_layer_norm_epsilon(model: Any, site: Site) -> None:
    norm = [op for op in model.get_ordered_ops() if op.get_type_name() == "MVN"][1]
    norm.set_attribute("eps", site.random.uniform(0.01, 0.1))


def _capped(logits: Any, site: Site) -> Any:
    cap = np.float32(site.random.uniform(3, 30))
    return ops.multiply(ops.tanh(ops.divide(logits, cap)), cap)


def _favouring_a_marker(logits: Any, site: Site) -> Any:
    size, marker = logits.get_partial_shape()[-1].get_length(), site.sound.files.added_tokens["<|vision_end|>"]
    return ops.add(logits, np.float32(100) * (np.arange(size) == marker))


_L, _G, _Q = "llava", "gemma3", "qwen2_vl"
# fmt: off
FAULTS = [
    Trial("another role name", _L, "genai", "tokens", "chat_template", replacing("ASSISTANT:", "BOT:", *_TEMPLATES)),
    Trial("added token split", _G, "genai", "tokens", "added_token_split",
          replacing("end_of_turn", "end_of_tvrn", "openvino_tokenizer.bin")),
    Trial("no BOS in the template", _L, "genai", "tokens", "bos_token", replacing("{{ bos_token }}", "", *_TEMPLATES)),
    Trial("image settings nested", _L, "genai", "processor", "settings_ignored", nested_image_settings),
    Trial("wrong mean", _L, "genai", "processor", "normalization",
          setting(IMAGES, "image_mean", _shifted), PHOTOGRAPH, quick=True),
    Trial("wrong deviation, under GenAI's own resize", _Q, "genai", "processor", "normalization",
          setting(IMAGES, "image_std", _shifted)),
    Trial("another shortest edge", _L, "genai", "processor", "size_limit",
          setting(IMAGES, "size", lambda _, site: {"shortest_edge": site.random.choice((128, 140, 168))})),
    Trial("a lower max_pixels", _Q, "genai", "processor", "size_limit",
          setting(IMAGES, "max_pixels", lambda _, site: site.random.randint(10_000, 30_000))),
    Trial("vision output scaled", _G, "genai", "vision", "embedding_scale", after_output(_VISION, _scaled)),
    Trial("features one layer early", _L, "genai", "vision", "feature_layer", graph(_VISION, _skip_last_layer)),
    Trial("a cast to bf16", _L, "genai", "vision", "hidden_cast", after_output(_VISION, _rounded_to_bf16)),
    Trial("an emulated fp16 overflow", _G, "genai", "vision", "fp16_overflow",
          after_output(_VISION, _overflowing)),
    Trial("a bias after the merger", _Q, "genai", "vision", "embedding_offset",
          after_output(f"{_VISION}_merger", lambda output, site: ops.add(output, _size(site))), UNSCALED),
    Trial("another window size", "qwen2_5_vl", "genai", "vision", "window_mask",
          setting("config.json", "vision_config", lambda old, _: old | {"window_size": old["window_size"] // 2}),
          UNSCALED),
    Trial("another layer norm epsilon", _L, "genai", "vision", "norm_epsilon",
          graph(_VISION, _another_layer_norm_epsilon)),
    Trial("an extra activation", _L, "genai", "vision", "unknown", after_output(_VISION, lambda out, _: ops.tanh(out)),
          pattern="curve", words="tanh"),
    Trial("text embeddings scaled", _L, "genai-sdpa", "lm_inputs", "embedding_scale",
          after_output("text_embeddings", _scaled)),
    # Paged attention throws the graph's mask away, and with it this fault.
    Trial("no causal mask", _L, "genai-sdpa", "logits", "graph_mask", graph("language", _drop_causal_mask)),
    Trial("another rope base", _L, "genai", "logits", "rotary_embedding",
          constant("language", _frequencies, lambda values, site: values ** (1 + _size(site)))),
    Trial("other weights in one layer", _L, "genai-sdpa", "logits", "weights",
          constant("language", lambda model: node(model, "layers.1.mlp.up_proj.weight"), _noisy)),
    Trial("another norm epsilon", _L, "genai-sdpa", "logits", "norm_epsilon",
          constant("language", _epsilon, lambda values, site: values + abs(_size(site)))),
    Trial("logits scaled", _L, "genai", "logits", "logit_scale", after_output("language", _scaled), quick=True),
    Trial("logits capped", _G, "genai", "logits", "logit_softcap", after_output("language", _capped)),
    Trial("one more stop id", _L, "genai", "generation", "stop_token",
          setting(GENERATION, "eos_token_id", _with_a_stop_id), LONG_ANSWER),
    Trial("a repetition penalty", _G, "genai", "generation", "repetition_penalty",
          setting(GENERATION, "repetition_penalty", _between(1.4, 2)), LONG_ANSWER),
    Trial("a presence penalty", _L, "genai", "generation", "generation_setting",
          setting(GENERATION, "presence_penalty", _between(-2, -1.5)), LONG_ANSWER),
]
# The export itself, as optimum-intel runs it, against the checkpoint. There is no second export to go back to.
AGAINST_THE_CHECKPOINT = [
    replace(trial, against="transformers") for trial in (
        Trial("exported with a template for strings", _L, "optimum", "tokens", "chat_template",
              replacing(" is string", "", "chat_template.jinja")),
        Trial("exported with another mean", _L, "optimum", "processor", "normalization",
              setting(IMAGES, "image_mean", _shifted)),
        Trial("exported with scaled features", _L, "optimum", "vision", "embedding_scale",
              after_output(_VISION, _scaled)),
        Trial("exported with a cast to bf16", _L, "optimum", "vision", "hidden_cast",
              after_output(_VISION, _rounded_to_bf16)),
        Trial("exported without a causal mask", _L, "optimum", "logits", "graph_mask",
              graph("language", _drop_causal_mask)),
        Trial("exported with other weights in one layer", _L, "optimum", "logits", "unknown",
              constant("language", lambda model: node(model, "layers.1.mlp.up_proj.weight"), _noisy)),
        Trial("exported with capped logits", _G, "optimum", "logits", "logit_softcap",
              after_output("language", _capped)),
    )
]
# Nothing is planted. A GenAI release that fixes one of these makes it count as missed.
FOUND_IN_GENAI = [
    Trial("a tie rounded up", _Q, "genai", "processor", "size_rounding", probe=TIE),
    Trial("no antialiasing", _Q, "genai", "processor", "resize_filter"),
    Trial("BOS doubled in a chat", _L, "genai", "tokens", "bos_token", probe=CHAT),
    Trial("first decode position one low", _G, "genai-sdpa", "lm_inputs", "position_offset"),
    Trial("plain positions for a later image", _Q, "genai-sdpa", "lm_inputs", "position_counter", probe=CHAT),
    Trial("raises without an image", "qwen3_vl", "genai-sdpa", "lm_inputs", "input_shape", probe=TEXT),
    Trial("position embeddings added twice in a chat", "qwen3_vl", "genai", "vision", "added_twice", probe=CHAT_32),
]
HARMLESS = [
    Trial("a special token in the answer", _Q, "genai", plant=after_output("language", _favouring_a_marker),
          probe=TEXT, on_both_sides=True),
    Trial("a mean with fewer digits", _L, "genai",
          plant=setting(IMAGES, "image_mean", lambda old, _: [round(value, 6) for value in old])),
    Trial("an operation that changes nothing", _G, "genai",
          plant=after_output(_VISION, lambda output, _: ops.negative(ops.negative(output)))),
    Trial("a sampling temperature, unused", _L, "genai", plant=setting(GENERATION, "temperature", lambda *_: 0.7)),
]
# fmt: on
