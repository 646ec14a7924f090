"""What a runner is asked."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from enabler_utils.errors import BadInput


def _identify(pixels: np.ndarray) -> tuple[int, int, str]:
    return pixels.shape[1], pixels.shape[0], hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:20]


@dataclass(frozen=True, eq=False)
class Picture:
    """An image as every runner gets it. Decoded on demand, so that many probes do not hold many images."""

    name: str
    decode: Callable[[], np.ndarray] = field(repr=False)  # [height, width, 3] uint8
    notes: tuple[str, ...] = ()  # what was assumed on reading its file, as sentences for the user

    @cached_property
    def _identity(self) -> tuple[int, int, str]:
        return _identify(self.decode())

    def pixels(self) -> np.ndarray:
        """Those that `digest` stands for."""
        pixels = self.decode()
        if _identify(pixels) != self._identity:
            raise BadInput(f"The image {self.name} has changed since it was loaded. Run again.")
        return pixels

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self._identity[:2]

    @property
    def digest(self) -> str:
        return "{}x{}-{}".format(*self._identity)


@dataclass(frozen=True)
class Turn:
    """One user message: text and pictures in their order, and how long the answer may be."""

    parts: tuple[str | Picture, ...]
    max_new_tokens: int

    @property
    def pictures(self) -> list[Picture]:
        return [part for part in self.parts if isinstance(part, Picture)]

    def __str__(self) -> str:
        return " ".join(part if isinstance(part, str) else f"[{part.name}]" for part in self.parts)


@dataclass(frozen=True)
class Probe:
    """Turns run in order on one pipeline: as one conversation with `chat`, else as separate requests."""

    name: str
    turns: tuple[Turn, ...]
    chat: bool = False
    num_beams: int = 1
    repetition_penalty: float | None = None  # None leaves the model's own default in force
    stop_ids: tuple[int, ...] = ()  # in addition to the model's own

    @classmethod
    def ask(cls, name: str, *parts: str | Picture, max_new_tokens: int, **settings: Any) -> "Probe":
        return cls(name, (Turn(parts, max_new_tokens),), **settings)

    @property
    def pictures(self) -> list[Picture]:
        return [picture for turn in self.turns for picture in turn.pictures]

    def pictures_in_context(self, turn: int) -> list[Picture]:
        """The pictures that the model can see while it answers that turn."""
        turns = self.turns[0 if self.chat else turn : turn + 1]
        return [picture for earlier in turns for picture in earlier.pictures]

    def content(self) -> dict[str, Any]:
        """All that can change a trace, as JSON. Names are left out, since they cannot."""
        return {
            "turns": [
                {
                    "parts": [{"text": p} if isinstance(p, str) else {"picture": p.digest} for p in turn.parts],
                    "max_new_tokens": turn.max_new_tokens,
                }
                for turn in self.turns
            ],
            "chat": self.chat,
            "num_beams": self.num_beams,
            "repetition_penalty": self.repetition_penalty,
            "stop_ids": list(self.stop_ids),
        }
