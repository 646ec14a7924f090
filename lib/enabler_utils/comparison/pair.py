"""The same turn of two traces, lined up row for row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enabler_utils.comparison.checks import Check, Verdict
from enabler_utils.comparison.measures import Measurement, measure_tensors
from enabler_utils.comparison.vocabulary import Vocabulary
from enabler_utils.model.files import ModelFiles
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.kinds import KINDS
from enabler_utils.traces.assembly import FED_IDS
from enabler_utils.traces.trace import Trace
from enabler_utils.traces.turn import Stage, TurnTrace


def _fed_per_step(turn: TurnTrace) -> list[np.ndarray]:
    """The ids fed at each decode step that went on to give logits."""
    if FED_IDS not in turn.tensors or "logits/top_ids" not in turn.tensors:
        return []
    ends = np.cumsum(turn.rows_per_step, dtype=int)
    ends = ends[ends < len(turn.tensors["logits/top_ids"])]
    return np.split(turn.tensors[FED_IDS], ends)[: len(ends)]


@dataclass(frozen=True)
class TurnPair:
    probe: Probe
    files: ModelFiles  # the reference's
    reference_trace: Trace
    candidate_trace: Trace
    index: int = 0

    @property
    def reference(self) -> TurnTrace:
        return self.reference_trace.turns[self.index]

    @property
    def candidate(self) -> TurnTrace:
        return self.candidate_trace.turns[self.index]

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.files)

    @property
    def has_pictures(self) -> bool:
        return bool(self.probe.pictures_in_context(self.index))

    @property
    def both_run_the_ir(self) -> bool:
        return all(KINDS[trace.runner].runs_ir for trace in (self.reference_trace, self.candidate_trace))

    def has(self, key: str) -> bool:
        return key in self.reference.tensors and key in self.candidate.tensors

    def get(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        return self.reference.tensors[key], self.candidate.tensors[key]

    def shared(self, stage: Stage) -> list[str]:
        return [key for key in self.reference.names(stage) if key in self.candidate.tensors]

    def measure(self, key: str) -> Measurement:
        return measure_tensors(key, *self.get(key))

    def not_observed(self, key: str) -> Check:
        blind = [
            t.runner for t in (self.reference_trace, self.candidate_trace) if key not in t.turns[self.index].tensors
        ]
        return Check(key, Verdict.NOT_OBSERVED, f"{key} was not seen in {' or '.join(blind)}")

    @property
    def same_length(self) -> bool:
        return (
            self.reference.offset + self.reference.prefill_rows == self.candidate.offset + self.candidate.prefill_rows
        )

    @property
    def first_position(self) -> int:
        """Where the rows of `by_position` start: neither side took the later ones from its cache."""
        return max(self.reference.offset, self.candidate.offset)

    @cached_property
    def decode_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Matching decode rows of each side, for as long as both were fed the same tokens."""
        steps = list(zip(_fed_per_step(self.reference), _fed_per_step(self.candidate), strict=False))
        values = self.get("logits/values") if steps and self.probe.num_beams > 1 else None
        order: list[int] = []
        for theirs, ours in steps:
            if sorted(theirs) != sorted(ours):
                break
            start, unused = len(order), list(range(len(ours)))
            for row, token in enumerate(theirs):
                alike = [index for index in unused if ours[index] == token]
                if values and len(alike) > 1:  # beams that end in one token are told apart by their logits
                    alike.sort(key=lambda i: np.abs(values[1][1 + start + i] - values[0][1 + start + row]).max())
                unused.remove(alike[0])
                order.append(start + alike[0])
        return np.arange(len(order)), np.array(order, int)

    def is_per_token(self, key: str) -> bool:
        def follows_tokens(trace: Trace) -> bool:
            turn = trace.turns[self.index]
            decode_rows = len(turn.tensors[key]) - turn.prefill_rows
            return decode_rows in (0, sum(turn.rows_per_step)) or (decode_rows > 0 and trace.failure is not None)

        return follows_tokens(self.reference_trace) and follows_tokens(self.candidate_trace)

    def by_position(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """A tensor with a row per token: the prompt from `first_position` on, then the decode steps if both feed it."""
        sides = list(zip((self.reference, self.candidate), self.get(key), self.decode_rows, strict=True))
        in_decoding = all(len(rows) >= turn.prefill_rows + len(decode) for turn, rows, decode in sides)

        def chosen(turn: TurnTrace, rows: np.ndarray, decode: np.ndarray) -> np.ndarray:
            prompt = np.arange(self.first_position - turn.offset, turn.prefill_rows)
            return rows[np.concatenate([prompt, turn.prefill_rows + decode]) if in_decoding else prompt]

        return chosen(*sides[0]), chosen(*sides[1])

    def by_step(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """A tensor with a row per sampled token."""
        theirs, ours = (np.concatenate([[0], 1 + rows]).astype(int) for rows in self.decode_rows)
        return self.reference.tensors[key][theirs], self.candidate.tensors[key][ours]
