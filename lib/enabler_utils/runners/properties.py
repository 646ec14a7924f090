"""OpenVINO properties as users give them. Parameters are checked with this: standard library only."""

import json
from typing import Any

BACK_END = "ATTENTION_BACKEND"
_COUNTS = ("MAX_PROMPT_LEN", "MIN_RESPONSE_LEN")  # GenAI reads these itself, and takes no text for them
_EXAMPLE = '{"KV_CACHE_PRECISION": "u8"}'
_MOST_LEVELS = 3  # DEVICE_PROPERTIES, a device, a property


def as_mapping(given: Any, keys: str, example: str) -> dict[Any, Any]:
    """From a mapping, or from JSON as it is typed in a shell. Raises `ValueError`."""
    if isinstance(given, str):
        try:
            given = json.loads(given)
        except (ValueError, RecursionError):
            raise ValueError(f"it is not valid JSON. Write it as {example}, in single quotes in a shell") from None
    if not isinstance(given, dict):
        raise ValueError(f"it must map {keys} to values, as in {example}")
    return given


def parse_properties(given: Any, level: int = 1) -> dict[str, Any]:
    """Values become the texts that OpenVINO parses, so that JSON and YAML mean the same. Raises `ValueError`."""
    given = as_mapping(given if level <= _MOST_LEVELS else None, "OpenVINO's property names", _EXAMPLE)
    if BACK_END in given:
        raise ValueError(f"{BACK_END} is chosen by the candidate: genai is paged attention, and genai-sdpa is SDPA")
    return {str(name): _value(str(name), value, level) for name, value in given.items()}


def _value(name: str, value: Any, level: int) -> Any:
    if isinstance(value, dict):
        return parse_properties(value, level + 1)
    if value is None or isinstance(value, list):
        raise ValueError(f"{name} needs a text, a number, true or false as its value")
    text = str(value).strip()
    if name in _COUNTS and text.isdigit():
        return int(text)
    return {"true": "YES", "false": "NO"}.get(text.lower(), text)
