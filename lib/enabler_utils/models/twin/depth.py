"""Remove layers from a config, keeping one of each kind and renumbering whatever refers to them."""

import re
from typing import Any

Config = dict[str, Any]

_DEPTHS = ("num_hidden_layers", "depth", "num_layers", "n_layer", "n_layers")
_FURTHER_DEPTH = re.compile(
    r"(^|_)(num_hidden_layers|num_global_layers|encoder_layers|decoder_layers|resampler_depth)$"
)
_INDEX_LIST = re.compile(r"(indexes|indices|idxs|layers|layer_ids|layer_idx)$")
_FEATURE_LAYER = re.compile(r"(feature|select)_layers?$")
_PERIOD = re.compile(r"(window_pattern|layer_interval|attention_interval|layer_step|sparse_step)$")
_FIRST_N = ("max_window_layers", "first_k_dense_replace")  # the first N layers differ from the rest
_LAST_N = ("num_kv_shared_layers",)
_KEPT_WHOLE = 5  # a short list of layers is a list of taps, and other widths depend on its length
_LEAST_LAYERS = 3


def fewer_layers(config: Config) -> Config:
    """The config with each of its towers cut down."""
    result = {key: fewer_layers(value) if isinstance(value, dict) else value for key, value in config.items()}
    vision = config.get("vision_config")
    if isinstance(vision, dict) and (depth := _depth(vision)):
        # The parent may choose hidden states of the vision tower; state 0 is the embeddings, state i follows layer i-1.
        chosen = {key: value for key, value in config.items() if _FEATURE_LAYER.search(key) and value is not None}
        states = [state % (depth + 1) for value in chosen.values() for state in _as_list(value)]
        kept = _kept_layers(vision, depth, {state - 1 for state in states if state})
        result["vision_config"] = _keep(result["vision_config"] | _own_values(vision), depth, kept)
        for key, value in chosen.items():
            moved = [_moved_state(state, depth, kept) for state in _as_list(value)]
            result[key] = moved if isinstance(value, list) else moved[0]
    depth = _depth(config)
    return _keep(result, depth, _kept_layers(config, depth, set()))


def _own_values(config: Config) -> Config:
    return {key: value for key, value in config.items() if not isinstance(value, dict)}


def _as_list(value: Any) -> list[int]:
    return value if isinstance(value, list) else [value]


def _moved_state(state: int, depth: int, kept: list[int]) -> int:
    moved = sum(layer < state % (depth + 1) for layer in kept)
    return moved - (len(kept) + 1) if state < 0 else moved


def _depth(config: Config) -> int:
    return next((config[key] for key in _DEPTHS if isinstance(config.get(key), int)), 0)


def _layer_lists(config: Config, depth: int) -> tuple[dict[str, list[Any]], dict[str, list[int]]]:
    """The settings that hold one value for each layer, and those that list layer numbers."""
    lists = {key: value for key, value in config.items() if isinstance(value, list) and value and depth > _LEAST_LAYERS}
    numbers = {
        key: value
        for key, value in lists.items()
        if _INDEX_LIST.search(key) and all(isinstance(item, int) for item in value) and len(set(value)) == len(value)
    }
    return {key: value for key, value in lists.items() if len(value) == depth and key not in numbers}, numbers


def _kept_layers(config: Config, depth: int, needed: set[int]) -> list[int]:
    per_layer, numbers = _layer_lists(config, depth)

    def kind(layer: int) -> str:
        traits = [values[layer] for values in per_layer.values()] + [layer in listed for listed in numbers.values()]
        traits += [layer < (config.get(key) or 0) for key in _FIRST_N]
        traits += [depth - layer <= (config.get(key) or 0) for key in _LAST_N]
        return repr(traits)

    kept = {*needed, *{kind(layer): layer for layer in reversed(range(depth))}.values(), depth - 1}
    for listed in numbers.values():
        kept.update(listed if len(listed) <= _KEPT_WHOLE else listed[:2])
    kept &= set(range(depth))
    spare = [layer for layer in range(depth) if layer not in kept]
    return sorted([*kept, *spare[: max(0, _LEAST_LAYERS - len(kept))]])


def _keep(config: Config, depth: int, kept: list[int]) -> Config:
    per_layer, numbers = _layer_lists(config, depth)
    result = dict(config)
    result |= {key: [values[layer] for layer in kept] for key, values in per_layer.items()}
    result |= {key: [kept.index(layer) for layer in listed if layer in kept] for key, listed in numbers.items()}
    for key, value in config.items():
        if not isinstance(value, int) or isinstance(value, bool):
            continue
        if key in _DEPTHS:
            result[key] = len(kept)
        elif key in _FIRST_N:
            result[key] = sum(layer < value for layer in kept)
        elif key in _LAST_N:
            result[key] = sum(depth - layer <= value for layer in kept)
        elif _PERIOD.search(key) or _FURTHER_DEPTH.search(key):
            result[key] = min(value, 2)
    return result
