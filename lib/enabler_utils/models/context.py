"""How many tokens a model can attend to."""

from collections.abc import Mapping
from typing import Any


def context_length(text_config: Mapping[str, Any]) -> int | None:
    """None if the settings do not say."""
    if not isinstance(stated := text_config.get("max_position_embeddings"), int):
        return None
    rope = text_config.get("rope_parameters") or text_config.get("rope_scaling") or {}
    # Scaled positions stretch the context, and files differ in whether they state the length before or after.
    stretched = (rope.get("original_max_position_embeddings") or stated) * (rope.get("factor") or 1)
    return max(stated, int(stretched))


def too_long(prompt: str, tokens: int, context: int) -> str:
    return (
        f"{prompt} has {tokens:,} tokens, and the model's context holds {context:,} (max_position_embeddings in "
        "config.json). Shorten the text, or give fewer or smaller images."
    )
