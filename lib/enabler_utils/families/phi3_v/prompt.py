"""The inputs for the reference, whose processor takes numbered tags."""

from typing import Any

from enabler_utils.models.tagged import Messages, tagged_prompt


def process(processor: Any, config: Any, messages: Messages, images: list[Any]) -> Any:
    text = tagged_prompt(processor, messages, "<|image_{}|>\n")
    return processor(text=text, images=images or None, return_tensors="pt")
