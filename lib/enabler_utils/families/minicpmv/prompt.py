"""The inputs for the reference, as the model's own `chat` makes them."""

from typing import Any

from enabler_utils.models.tagged import Messages, tagged_prompt


def process(processor: Any, config: Any, messages: Messages, images: list[Any]) -> Any:
    inputs = processor([tagged_prompt(processor, messages, "(<image>./</image>)\n")], [images], return_tensors="pt")
    return {name: value for name, value in inputs.items() if name != "image_sizes"}
