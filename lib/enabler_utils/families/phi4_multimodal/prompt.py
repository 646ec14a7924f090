"""The inputs for the reference. Its processor loses the chat template on loading, and its tokenizer does not."""

from typing import Any

from enabler_utils.models.tagged import Messages, tagged_prompt


def process(processor: Any, config: Any, messages: Messages, images: list[Any]) -> Any:
    text = tagged_prompt(processor, messages, processor.tokenizer.image_token)
    return processor(text=text, images=images or None, return_tensors="pt")
