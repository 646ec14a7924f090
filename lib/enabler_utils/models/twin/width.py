"""Narrow a config. Widths that were equal, or multiples of each other, stay so, which is what connects the towers."""

import re
from collections.abc import Iterator
from typing import Any

from enabler_utils.models.traits import TwinSizes

Config = dict[str, Any]

_HEADS, _HEAD_SIZE = 4, 16  # a head of 16 is the smallest that paged attention takes
_TOWER_WIDTHS = ("embed_dim", "hidden_size", "d_model", "n_embd")
_WIDTH_KEY = re.compile(
    r"(hidden_sizes?|intermediate_size|_dims?|^dim|d_model|n_embd|lora_rank|^intermediate_size_mlp)$"
)
# An indexer keeps its heads. With few, many tokens score zero, and runtimes break such ties differently.
_HEADS_KEY = re.compile(r"^(?!index)(\w+_)?(attention_heads|num_heads|n_heads?)$")
_PER_HEAD = re.compile(r"(head_dim|query_pre_attn_scalar)$")
# Numbers of tokens past which a model attends in another way. A probe must be able to pass them.
_SPANS, _LONGEST_SPAN, _SHORT_SPAN = ("attention_chunk_size", "floor_scale", "sliding_window"), 4096, 64
_LIMITS = {
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "top_k_experts", "moe_topk", "moe_k"), 2),
    **dict.fromkeys(("n_group", "n_groups", "topk_group"), 1),
    "base_channels": 32,
    "insert_layer_id": 1,
    "hidden_size_per_layer_input": 16,  # it multiplies the vocabulary
}


def narrower(config: Config, sizes: TwinSizes, spared: tuple[str, ...] = ()) -> Config:
    """The config with every tower narrowed, but for the sub-configs named in `spared`."""
    fixed = {width for name in spared for width in _tower_widths(config.get(name) or {})}
    towers = set(_tower_widths({key: value for key, value in config.items() if key not in spared}))
    kept = {key: config[key] for key in sizes.kept if key in config}
    return _narrow(config, sizes.width, towers, fixed - towers, spared) | kept


def _tower_width(config: Config) -> int | None:
    return next((config[key] for key in _TOWER_WIDTHS if isinstance(config.get(key), int)), None)


def _tower_widths(config: Config) -> Iterator[int]:
    if (width := _tower_width(config)) and any(_HEADS_KEY.search(key) for key in config):
        yield width
    for value in config.values():
        if isinstance(value, dict):
            yield from _tower_widths(value)


def _narrow(config: Config, goal: int, towers: set[int], fixed: set[int], spared: tuple[str, ...] = ()) -> Config:
    if "architecture" in config:  # a timm network: its layers and output width are fixed by its name
        scalable = str(config["architecture"]).startswith(("mobilenet", "efficientnet")) and not config.get(
            "model_args"
        )
        return {**config, "model_args": {"channel_multiplier": 0.05}} if scalable else config
    own = _tower_width(config)
    result = dict(config)
    for key, value in config.items():
        if isinstance(value, dict) and key not in spared:
            result[key] = _narrow(value, goal, towers, fixed)
        elif key in _SPANS and isinstance(value, int) and value > _LONGEST_SPAN:
            result[key] = _SHORT_SPAN
        elif key in _LIMITS and isinstance(value, int):
            result[key] = min(value, _LIMITS[key])
        elif _WIDTH_KEY.search(key) and not _PER_HEAD.search(key):
            each = [
                _new_width(item, key, own, goal, towers, fixed)
                for item in (value if isinstance(value, list) else [value])
            ]
            result[key] = each if isinstance(value, list) else each[0]
    return result | _attention(config, own, goal) if own and own > goal else result


def _new_width(value: Any, key: str, own: int | None, goal: int, towers: set[int], fixed: set[int]) -> Any:
    if not isinstance(value, int) or value <= goal or value in fixed:
        return value
    # An MLP's width relates to its own tower, even when it happens to equal another tower's.
    bases = [own] if "intermediate" in key and own else sorted(towers, key=lambda width: (width != value, width != own))
    multiple = next((value // base for base in bases if value % base == 0 and value <= 16 * base), 2)
    return multiple * min(goal, *bases) if bases else 2 * goal


def _attention(config: Config, width: int, goal: int) -> Config:
    """New head counts and sizes, and the rotary settings that are measured in parts of a head."""
    head_keys = [key for key, value in config.items() if _HEADS_KEY.search(key) and isinstance(value, int)]
    if not head_keys:
        return {}
    heads = config.get("num_attention_heads") or config[head_keys[0]]
    result: Config = dict.fromkeys(head_keys, _HEADS)
    for key, value in config.items():
        if key.endswith("key_value_heads") and value:
            result[key] = _HEADS if value == heads else min(value, 2)  # grouped attention stays grouped
    old_size = config.get("head_dim") or width // heads
    new_size = goal // _HEADS
    if old_size * heads != width:  # the head size stays independent of the width, and large enough to rotate a part of
        rotated = config.get("partial_rotary_factor") or 1
        new_size = min(old_size, max(2 * _HEAD_SIZE, int(_HEAD_SIZE / rotated)))
    ratio = new_size / old_size
    result |= {key: max(1, round(value * ratio)) for key, value in config.items() if _PER_HEAD.search(key) and value}
    ropes = [key for key in ("rope_scaling", "rope_parameters") if isinstance(config.get(key), dict)]
    return result | {key: _scaled_rope(config[key], ratio) for key in ropes}


def _scaled_rope(rope: Config, ratio: float) -> Config:
    result = dict(rope)
    for key, value in rope.items():
        if isinstance(value, dict):
            result[key] = _scaled_rope(value, ratio)
        elif isinstance(value, list) and key.endswith("section"):
            sections = [max(1, round(part * ratio)) for part in value]
            sections[value.index(max(value))] += round(sum(value) * ratio) - sum(sections)
            result[key] = sections
        elif isinstance(value, list) and key.endswith("factor"):
            result[key] = value[: round(len(value) * ratio)]
    return result
