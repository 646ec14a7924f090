"""How a request is sent, apart from what it asks. Workers use this: standard library only."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

CLOSING_TOKENS = 512  # that a structured answer gets beyond its request's length, to come to its end


@dataclass(frozen=True)
class Manner:
    compared: bool = True  # or else it only leads up to later requests
    ends: Literal["answered", "cancelled", "failed"] = "answered"
    leaves_chat_open: bool = False  # as a program does that never calls GenAI's finish_chat()
    adapter_off: bool = False
    numbered: bool = False  # its pictures come in the order of their numbers, and not in that of the prompt
    crowded: bool = False  # the probe's other requests are in flight with it
    streamed: bool = False  # its text is the pieces that a callback got
    says: tuple[int, ...] = ()  # its answer is forced along these ids
    sampled: bool = False  # under the request's own sampling settings
    structured: bool = False  # under the request's own schema
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)  # fields of GenAI's GenerationConfig

    def content(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != getattr(USUAL, name)}


USUAL = Manner()
