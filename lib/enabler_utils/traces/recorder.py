"""Sits on a runner's tensors during one turn: records them, forces tokens and substitutes another trace's values."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from enabler_utils.traces.logits import sketch, top_k
from enabler_utils.traces.rows import LOGITS, from_rows, rule_for

_FORCING_MARGIN = 1e3  # survives any repetition penalty, and fits fp16
_REPETITION_TOLERANCE = 1e-3  # only names a cause: a smaller error still shows in the logits stage
_SET_ONCE_ELEMENTS = 1 << 16  # a language input this large is not per token, and is kept from the prefill alone


class Event(NamedTuple):
    label: str
    step: int  # 0 is the prefill and all before it
    rows: np.ndarray


class Recorder:
    def __init__(self) -> None:
        self.begin_turn()

    def begin_turn(self, forced_ids: Sequence[int] = (), substitutes: Mapping[str, np.ndarray] | None = None) -> None:
        self.events: list[Event] = []
        self.seen_as: dict[str, tuple[str, list[int]]] = {}  # label: dtype and shape, as first seen
        self.step = 0
        self._repeating = False
        self._forced_ids = forced_ids
        self._substitutes = dict(substitutes or {})

    def repeat_prefill(self) -> None:
        """The prefill will pass again. It is not recorded twice, but it must give the same logits."""
        self.step, self._repeating = 0, True

    def see(self, label: str, array: np.ndarray) -> np.ndarray:
        """Record a tensor. Returns it, or what the runner must use in its place."""
        rule = rule_for(label)
        if rule is None:
            return array
        if label == LOGITS:
            return self._see_logits(array)
        if self._repeating:
            return array
        first = label not in self.seen_as
        self.seen_as.setdefault(label, (str(array.dtype), list(array.shape)))
        if self.step and not first and label.startswith("language.in.") and self._is_set_once(label, array):
            return array
        rows = rule.to_rows(array)
        if label in self._substitutes:
            waiting = self._substitutes[label]
            self._substitutes[label] = waiting[len(rows) :]
            if (replaced := from_rows(rule, waiting[: len(rows)], array)) is not None:
                array, rows = replaced, rule.to_rows(replaced)
        self.events.append(Event(label, self.step, rows.copy()))  # runners reuse their buffers
        return array

    def _is_set_once(self, label: str, array: np.ndarray) -> bool:
        return array.size > _SET_ONCE_ELEMENTS and list(array.shape) == self.seen_as[label][1]

    def _see_logits(self, logits: np.ndarray) -> np.ndarray:
        if logits.size == 0:  # a chunk of a long prompt, from which nothing is sampled
            return logits
        self.seen_as.setdefault(LOGITS, (str(logits.dtype), list(logits.shape)))
        vocabulary = logits.shape[-1]
        last = (
            logits.reshape(-1, vocabulary)[-1:]
            if self.step == 0
            else logits.reshape(len(logits), -1, vocabulary)[:, -1]
        )
        if self._repeating:
            self._check_repetition(last)
        else:
            ids, values = top_k(last)
            for name, rows in (("values", sketch(last)), ("top_ids", ids), ("top_values", values)):
                self.events.append(Event(f"{LOGITS}.{name}", self.step, rows))
        if self.step < len(self._forced_ids) and self._forced_ids[self.step] < vocabulary:
            logits = logits.copy()
            row = logits.reshape(-1, vocabulary)[-1]
            np.nan_to_num(row, copy=False, posinf=0, neginf=0)
            row[self._forced_ids[self.step]] = 2 * np.abs(row).max() + _FORCING_MARGIN
        self.step += 1
        return logits

    def _check_repetition(self, logits: np.ndarray) -> None:
        self._repeating = False
        first = next(event.rows for event in self.events if event.label == f"{LOGITS}.values")
        error = np.linalg.norm(sketch(logits) - first) / np.linalg.norm(first)
        if error > _REPETITION_TOLERANCE:
            raise ValueError(
                f"Its beam search starts from other logits than its greedy search does (error {error:.1e}), so it "
                "does not repeat the inputs correctly for each beam. Use another reference for beams."
            )
