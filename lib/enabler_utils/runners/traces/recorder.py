"""Sits on a runner's tensors during one turn: records them, forces tokens and substitutes another trace's values."""

from collections.abc import Mapping, Sequence

import numpy as np

from enabler_utils.core.ir.parts import LOGITS, is_recorded
from enabler_utils.runners.traces.calls import Call, Packed
from enabler_utils.runners.traces.logits import sketch, top_k
from enabler_utils.runners.traces.rows import PIXEL_LABELS, Substitute, from_rows, real_tiles, to_rows

_FORCING_MARGIN = 1e3  # survives any repetition penalty, and fits fp16
_REPETITION_TOLERANCE = 1e-3  # only names a cause: a smaller error still shows in the logits stage


class Recorder:
    def __init__(self) -> None:
        self.begin_turn()

    def begin_turn(self, forced_ids: Sequence[int] = (), substitutes: Mapping[str, Substitute] | None = None) -> None:
        self.calls: list[Call] = []
        self.step = 0
        self._open: dict[str, Call] = {}  # each part's latest call
        self._latest: dict[str, Packed] = {}  # by name, whichever part gave or took it
        self.repeated = self._repeating = False
        self._forced_ids = forced_ids
        self._substitutes = dict(substitutes or {})

    def seen(self, label: str) -> list[np.ndarray]:
        """The tensor of this label, in each call that has it."""
        part, name = label.split(".", 1)
        return [call.tensors[name].array() for call in self.calls if call.part == part and name in call.tensors]

    def repeat_prefill(self) -> None:
        """The prefill will pass again. It is not recorded twice, but it must give the same logits."""
        self.step, self.repeated, self._repeating = 0, True, True

    def see(self, label: str, array: np.ndarray) -> np.ndarray:
        """Record a tensor. Returns it, or what the runner must use in its place."""
        if label == LOGITS:
            return self._see_logits(array)
        if self._repeating or not is_recorded(label):
            return array
        if label in self._substitutes:
            array = self._substituted(label, array)
        self._keep(label, self._packed(label, array))
        return array

    def _substituted(self, label: str, array: np.ndarray) -> np.ndarray:
        if label == PIXEL_LABELS[0] and (real := real_tiles(array)) is not None:
            array = array.copy()
            array[real] = self._substituted(label, array[real])
            return array
        rule, waiting = self._substitutes[label]
        count = len(to_rows(rule, array))
        self._substitutes[label] = Substitute(rule, waiting[count:])
        replaced = from_rows(rule, waiting[:count], array)
        return array if replaced is None else replaced

    def _packed(self, label: str, array: np.ndarray) -> Packed:
        """A tensor that is fed again at each step, or handed from one part to the next, is held once."""
        name = label.split(".", 2)[2]
        known = self._latest.get(name)
        if not (known and known.dtype == str(array.dtype) and np.array_equal(known.array(), array)):
            known = self._latest[name] = Packed.of(array)
        return known

    def _keep(self, label: str, tensor: Packed) -> None:
        """Tensors come one by one, and in a graph's own order. A name that comes again begins the next call."""
        part, name = label.split(".", 1)
        call = self._open.get(part)
        if call is None or name in call.tensors or (name.startswith("in.") and call.step != self.step):
            call = self._open[part] = Call(part, self.step)
            self.calls.append(call)
        call.tensors[name] = tensor

    def _see_logits(self, logits: np.ndarray) -> np.ndarray:
        if logits.size == 0:  # a chunk of a long prompt, from which nothing is sampled
            return logits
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
            kept = {"shape": np.array(logits.shape), "values": sketch(last), "top_ids": ids, "top_values": values}
            kept["log_total"] = np.logaddexp.reduce(last, axis=1, dtype=np.float64)  # to get log probabilities
            for name, rows in kept.items():
                self._keep(f"{LOGITS}.{name}", self._packed(f"{LOGITS}.{name}", rows))
        logits = self.forcing(logits)
        self.step += 1
        return logits

    def forcing(self, logits: np.ndarray) -> np.ndarray:
        """With this step's forced token far ahead in the last row, if there is one."""
        vocabulary = logits.shape[-1]
        if self.step < len(self._forced_ids) and self._forced_ids[self.step] < vocabulary:
            logits = logits.copy()
            row = logits.reshape(-1, vocabulary)[-1]
            np.nan_to_num(row, copy=False, posinf=0, neginf=0)
            row[self._forced_ids[self.step]] = 2 * np.abs(row).max() + _FORCING_MARGIN
        return logits

    def _check_repetition(self, logits: np.ndarray) -> None:
        self._repeating = False
        first = self.seen(f"{LOGITS}.values")[0]
        error = np.linalg.norm(sketch(logits) - first) / np.linalg.norm(first)
        if error > _REPETITION_TOLERANCE:
            raise ValueError(
                f"Its beam search starts from other logits than its greedy search does (error {error:.1e}), so it "
                "does not repeat the inputs correctly for each beam. Use another reference for beams."
            )
