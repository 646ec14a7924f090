"""Prompts for chat templates that take plain text, in which a tag stands for each image."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

Messages = Sequence[tuple[str, list[Any]]]  # a role, and its text and pictures


class ToolText(str):
    """Templates mostly expect a string in the messages of a tool call. Whatever loops over parts gets one part."""

    def __iter__(self) -> Iterator[Any]:
        return iter([{"type": "text", "text": str(self)}])


def tokenizer_of(processor: Any) -> Any:
    """For a model without a processor class, AutoProcessor gives the tokenizer."""
    return getattr(processor, "tokenizer", processor)


def tagged_prompt(processor: Any, messages: Messages, tag: str) -> str:
    """`{}` in the tag is the image's number, from 1."""
    numbers = count(1)
    chat = [
        {"role": role, "content": "".join(p if isinstance(p, str) else tag.format(next(numbers)) for p in parts)}
        for role, parts in messages
    ]
    return str(tokenizer_of(processor).apply_chat_template(chat, tokenize=False, add_generation_prompt=True))
