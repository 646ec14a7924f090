"""A prompt with one image for any transformers processor."""

from collections.abc import Iterator
from typing import Any

PROMPT = "Describe the image."


def image_prompts(processor: Any) -> Iterator[str | None]:
    """Each way in which processors expect an image to be announced, the likeliest first. None leaves it to them."""
    if getattr(processor, "chat_template", None):
        content = [{"type": "image"}, {"type": "text", "text": PROMPT}]
        yield processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    if token := getattr(processor, "image_token", None):
        yield f"{token}{PROMPT}"
    yield from (None, PROMPT)
