"""A recorder for whole datasets. It keeps no trace: it shows each step's logits to a reader, and times the steps."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from enabler_utils.core.ir.parts import EMBEDS, LOGITS
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.traces.rows import Substitute

PROMPT = "text_embeddings.in.input"
WATCHED = (LOGITS, EMBEDS, PROMPT)  # the shape of the embeddings tells which back end ran
Reader = Callable[[int, np.ndarray], Any]  # is given the step and its logits


@dataclass
class WatchedTurn:
    reader: Reader | None
    started: float = field(default_factory=time.perf_counter)  # moves on by the time that the reader takes
    prompt: list[int] = field(default_factory=list)  # the ids that were embedded before the first step
    read: list[Any] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)  # from the start to each step


class LogitsWatch(Recorder):
    def __init__(self) -> None:
        self._readers: list[Reader | None] = []
        self.turns: list[WatchedTurn] = []
        super().__init__()

    def expect(self, readers: Sequence[Reader | None]) -> None:
        """One for each turn of the next probe."""
        self._readers, self.turns = list(readers), []

    def begin_turn(self, forced_ids: Sequence[int] = (), substitutes: Mapping[str, Substitute] | None = None) -> None:
        super().begin_turn(forced_ids, substitutes)
        self._embeds: list[np.ndarray] = []
        self.turns.append(WatchedTurn(self._readers.pop(0) if self._readers else None))

    def seen(self, label: str) -> list[np.ndarray]:
        return self._embeds if label == EMBEDS else []

    def see(self, label: str, array: np.ndarray) -> np.ndarray:
        if label == PROMPT and not self.step and not self._embeds:
            self.turns[-1].prompt += array.ravel().tolist()
        if label == EMBEDS and not self._embeds:
            self._embeds.append(np.broadcast_to(np.float32(0), array.shape))
        if label != LOGITS or not array.size:
            return array
        turn, arrived = self.turns[-1], time.perf_counter()
        turn.seconds.append(arrived - turn.started)
        if turn.reader:
            turn.read.append(turn.reader(self.step, array.reshape(-1, array.shape[-1])[-1]))
        array = super().see(label, array)  # which forces the token
        self.calls.clear()
        turn.started += time.perf_counter() - arrived
        return array
