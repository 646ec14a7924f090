"""A prompt with one image for any transformers processor."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from enabler_utils.models.registry import family_of

PROMPT = "Describe the image."


def input_makers(processor: Any, config: Any) -> Iterator[Callable[[Any], Any]]:
    """Ways to turn an image into the model's inputs, the likeliest first."""
    if (family := family_of(config.model_type)).has("prompt"):
        yield lambda image: family.load("prompt").process(processor, config, [("user", [image, PROMPT])], [image])
        return
    for text in image_prompts(processor):
        yield partial(lambda text, image: processor(images=[image], text=text, return_tensors="pt"), text)


def image_prompts(processor: Any) -> Iterator[str | None]:
    """Each way in which processors expect an image to be announced, the likeliest first. None leaves it to them."""
    if getattr(processor, "chat_template", None):
        content = [{"type": "image"}, {"type": "text", "text": PROMPT}]
        yield processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    if token := getattr(processor, "image_token", None):
        yield f"{token}{PROMPT}"
    yield from (None, PROMPT)
