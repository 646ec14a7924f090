"""What a worker needs from an implementation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from enabler_utils.runners.worker.messages import Setup
from enabler_utils.traces.recorder import Recorder


class Refused(Exception):
    """The image processor rejects this picture."""


class Message(NamedTuple):
    role: str
    parts: list[Any]  # text, or [height, width, 3] pixels


@dataclass(frozen=True)
class Question:
    messages: list[Message]
    max_new_tokens: int
    chat: bool = False
    num_beams: int = 1
    repetition_penalty: float | None = None
    stop_ids: tuple[int, ...] = ()
    forced: bool = False  # the recorder picks the tokens, so no stop id may end the answer

    def pictures(self, messages: slice = slice(None)) -> list[np.ndarray]:
        return [part for message in self.messages[messages] for part in message.parts if not isinstance(part, str)]

    def tagged_history(self) -> list[dict[str, str]]:
        """The messages as GenAI takes them. Images that lead their message need no tag, and users write none."""
        history, count = [], 0
        for role, parts in self.messages:
            is_text = [isinstance(part, str) for part in parts]
            needs_tags, content = is_text != sorted(is_text), ""
            for part in parts:
                content += part if isinstance(part, str) else f"<ov_genai_image_{count}>" * needs_tags
                count += not isinstance(part, str)
            history.append({"role": role, "content": content})
        return history


@contextmanager
def overridden(settings: dict[str, Any], **values: Any) -> Iterator[None]:
    before = dict(settings)
    settings.update(values)
    try:
        yield
    finally:
        settings.clear()
        settings.update(before)


class Answer(NamedTuple):
    ids: list[int] | None
    text: str


class Adapter(ABC):
    model: Any  # in PyTorch, for the runner that has one

    def __init__(self, setup: Setup, recorder: Recorder) -> None:
        self.setup, self.recorder = setup, recorder
        self.info: dict[str, Any] = {}

    @abstractmethod
    def begin_probe(self) -> None:
        """Load the model if need be, and forget earlier probes."""

    @abstractmethod
    def generate(self, request: Question) -> Answer: ...

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        raise NotImplementedError(f"{type(self).__name__} does not show its tokenizer")

    def observe_geometry(self, request: Question) -> None:
        """Pass at least the prompt's ids and the vision model's inputs to the recorder."""
        self.generate(request)
