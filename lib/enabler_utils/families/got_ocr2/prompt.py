"""The inputs for the reference, whose processor has no chat template."""

from itertools import groupby
from typing import Any


def process(processor: Any, config: Any, messages: list[tuple[str, list[Any]]], images: list[Any]) -> Any:
    """Its processor knows one fixed question. This is the same frame around any text."""
    start, end = processor.message_start_token, processor.message_end_token
    text = "" if messages[0][0] == "system" else start + processor.system_query + end
    for role, parts in messages:
        text += f"{start}{role}\n"
        for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
            if is_text:
                text += "".join(run)
            else:
                placeholders = processor.img_pad_token * config.image_seq_length * len(list(run))
                text += f"{processor.img_start_token}{placeholders}{processor.img_end_token}\n"
        text += end
    text += f"{start}assistant\n"
    if images:
        return processor(images, text=text, return_tensors="pt")
    return processor.tokenizer(text, return_tensors="pt", return_token_type_ids=False)
