"""The same turn of two traces, lined up row for row."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from enabler_utils.models.files import ModelFiles
from enabler_utils.models.video import video_token_id
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.kinds import KINDS
from enabler_utils.runners.traces.assembly import FED_IDS, IMAGE_EMBEDS, is_final
from enabler_utils.runners.traces.packing import repacked
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage, TurnTrace
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.measures import Distance, Measurement, measure_tensors
from enabler_utils.verdict.vocabulary import Vocabulary

_PER_STEP = ("logits/values", "logits/top_ids", "logits/top_values")


def _fed_per_step(turn: TurnTrace) -> list[np.ndarray]:
    """The tokens of each decode step that went on to give logits.

    A single beam stands for the token that it generated, whichever id it then embedded, if any: that may be the fault.
    """
    if "logits/top_ids" not in turn.tensors:
        return []
    if FED_IDS not in turn.tensors:  # of a batch, only the request's own logits are recorded
        return [np.array([token]) for token in (turn.ids or [])[: len(turn.tensors["logits/top_ids"]) - 1]]
    ends = np.cumsum(turn.rows_per_step, dtype=int)
    ends = ends[ends < len(turn.tensors["logits/top_ids"])]
    generated = (turn.ids or []) if set(turn.rows_per_step) == {1} else []
    tokens = np.concatenate([np.array(generated, int), turn.tensors[FED_IDS][len(generated) :]])
    return np.split(tokens, ends)[: len(ends)]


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
        """Or the frames of a video."""
        return any(message.media for message in self.probe.messages_in_context(self.index))

    @property
    def both_run_the_ir(self) -> bool:
        return all(KINDS[trace.runner].runs_ir for trace in (self.reference_trace, self.candidate_trace))

    def placeholder_of_frames(self, ids: np.ndarray) -> int | None:
        """In this prompt. GLM-4V names a token for video, which its processor replaces with those of pictures."""
        own, of_pictures = video_token_id(self.files), self.files.image_token_id
        is_replaced = own not in ids and of_pictures in ids and not self.probe.pictures_in_context(self.index)
        return of_pictures if own is None or is_replaced else own

    def has(self, key: str) -> bool:
        return key in self.reference.tensors and key in self.candidate.tensors

    def get(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """On its way through the vision model, the candidate's tensor may be packed as the reference's is."""
        theirs, ours = self.reference.tensors[key], self.candidate.tensors[key]
        is_on_the_way = key.startswith((Stage.PROCESSOR, Stage.VISION)) and not is_final(key)
        if theirs.shape != ours.shape and is_on_the_way and self._same_number_of_rows:
            return theirs, ours if (lined_up := repacked(ours, theirs)) is None else lined_up
        return theirs, ours

    @property
    def _same_number_of_rows(self) -> bool:
        return self.has(IMAGE_EMBEDS) and len({len(rows) for rows in self.get(IMAGE_EMBEDS)}) == 1

    def shared(self, stage: Stage) -> list[str]:
        return [key for key in self.reference.names(stage) if key in self.candidate.tensors]

    def measure(self, key: str, name: str = "") -> Measurement:
        found = measure_tensors(name or key, *self.as_compared(key))
        return replace(found, key=key, rows=self._rows(key)[0]) if isinstance(found, Distance) else found

    def as_compared(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each side that stand for the same tokens or steps. Other tensors whole."""
        (reference, candidate), (theirs, ours) = self.get(key), self._rows(key)
        return reference[theirs], candidate[ours]

    def _rows(self, key: str) -> tuple[np.ndarray | slice, ...]:
        if key in _PER_STEP:
            return self._step_rows
        by_token = key.startswith((Stage.LM_INPUTS, Stage.LOGITS)) and self.same_length and self.is_per_token(key)
        return self._position_rows(key) if by_token else (slice(None), slice(None))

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
        values = self.get("logits/values") if steps and self.probe.has_beams else None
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
        (reference, candidate), (theirs, ours) = self.get(key), self._position_rows(key)
        return reference[theirs], candidate[ours]

    def _position_rows(self, key: str) -> tuple[np.ndarray, ...]:
        sides = list(zip((self.reference, self.candidate), self.get(key), self.decode_rows, strict=True))
        in_decoding = all(len(rows) >= turn.prefill_rows + len(decode) for turn, rows, decode in sides)

        def chosen(turn: TurnTrace, decode: np.ndarray) -> np.ndarray:
            prompt = np.arange(self.first_position - turn.offset, turn.prefill_rows)
            return np.concatenate([prompt, turn.prefill_rows + decode]) if in_decoding else prompt

        return tuple(chosen(turn, decode) for turn, _, decode in sides)

    def by_step(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """A tensor with a row per sampled token."""
        theirs, ours = self._step_rows
        return self.reference.tensors[key][theirs], self.candidate.tensors[key][ours]

    @property
    def _step_rows(self) -> tuple[np.ndarray, ...]:
        return tuple(np.concatenate([[0], 1 + rows]).astype(int) for rows in self.decode_rows)
