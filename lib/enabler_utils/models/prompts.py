"""A prompt with one image for any transformers processor."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from PIL import Image

from enabler_utils.models.registry import family_of
from enabler_utils.models.tagged import tokenizer_of

PROMPT = "Describe the image."


def picture_inputs(processor: Any, config: Any, image: Any, prompt: str = PROMPT) -> Any:
    """The model's inputs for one picture, by the first way that the processor accepts."""
    failures = []
    for make in input_makers(processor, config, prompt):
        try:
            inputs = make(image)
            if "input_ids" in inputs:
                return inputs
        except Exception as error:  # processors differ in what they raise for a prompt that does not suit them
            failures.append(error)
    raise failures[0] if failures else ValueError("The processor gives no token ids.")


def input_makers(processor: Any, config: Any, prompt: str = PROMPT) -> Iterator[Callable[[Any], Any]]:
    """Ways to turn an image into the model's inputs, the likeliest first."""
    if (family := family_of(config.model_type)).has("prompt"):
        yield lambda image: family.load("prompt").process(processor, config, [("user", [image, prompt])], [image])
        return

    def with_text(text: str | None) -> Callable[[Any], Any]:
        return lambda image: processor(images=[image], text=text, return_tensors="pt")

    if getattr(processor, "chat_template", None):
        chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
        yield with_text(processor.apply_chat_template(chat, add_generation_prompt=True))
    if token := token_for_a_picture(processor):
        yield with_text(f"{token}{prompt}")
    yield with_text(None)  # the processor writes its own
    yield with_text(prompt)


@cache
def token_for_a_picture(processor: Any) -> str:
    """Empty for a processor that puts the pictures first, and would take their token for text."""
    token, counts = str(getattr(processor, "image_token", "")), []
    for text in ("Alpha", f"{token}Alpha"):
        try:
            ids = processor(images=[Image.new("RGB", (64, 64))], text=text, return_tensors="pt")["input_ids"]
            counts.append(int((ids == tokenizer_of(processor).convert_tokens_to_ids(token)).sum()))
        except Exception:  # processors differ in what they raise for a prompt that does not suit them
            counts.append(0)
    return "" if counts[0] and counts[0] != counts[1] else token
