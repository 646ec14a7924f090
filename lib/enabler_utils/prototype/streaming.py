"""Handing an answer to a streamer while it grows."""

from collections.abc import Callable
from typing import Any, TypeAlias

import openvino_genai as genai

from enabler_utils.prototype.tokenizer import Tokenizer

# A function of each new piece of text, or an object with GenAI's `write(token)` and `end()`.
Streamer: TypeAlias = Callable[[str], Any] | genai.StreamerBase


def _asks_to_stop(status: Any) -> bool:
    return status is True or (isinstance(status, genai.StreamingStatus) and status != genai.StreamingStatus.RUNNING)


class Stream:
    def __init__(self, streamer: Streamer, tokenizer: Tokenizer) -> None:
        def on_text(text: str) -> genai.StreamingStatus:
            return genai.StreamingStatus.STOP if _asks_to_stop(streamer(text)) else genai.StreamingStatus.RUNNING

        self._sink = genai.TextStreamer(tokenizer.converted, on_text) if callable(streamer) else streamer
        self._sent = 0

    def update(self, answer: list[int]) -> bool:
        """Send the tokens that are new. Returns whether the streamer wants more."""
        new, self._sent = answer[self._sent :], len(answer)
        return not any(_asks_to_stop(self._sink.write(token)) for token in new)

    def end(self) -> None:
        self._sink.end()
