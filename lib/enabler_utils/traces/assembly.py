"""Sorts the events of a turn into stages.

The mapping needs no knowledge of the family, so it holds for a fresh port too: the float input of the first vision
model is the pixels, and the last vision output that is as wide as the language model is the image embeddings.
A tensor that never passed is simply absent, which the comparison reports as `not_observed`.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from enabler_utils.traces.recorder import Event
from enabler_utils.traces.rows import EMBEDS, HIDDEN, LOGITS, MASK
from enabler_utils.traces.trace import Origin, TurnTrace

PIXELS, IMAGE_EMBEDS = "processor/pixels", "vision/embeds"
PROMPT_IDS, FED_IDS, INPUTS_EMBEDS = "tokens/ids", "generation/fed_ids", "lm_inputs/inputs_embeds"

# The first pattern that fits a vision-side label gives its key.
_VISION_KEYS = (
    (r"vision_embeddings\.in\.(pixel_values|hidden_states|images)", PIXELS),
    (r"vision_embeddings\.in\.(.*position.*)", r"vision/\1"),
    (r"vision_embeddings\.in\.(.*)", r"processor/\1"),
    (r".*\.out\.(cross_.*)", r"vision/\1"),
    (r".*\.out\.deepstack_.*", "vision/deepstack"),
    (r"(.*)", r"vision/\1"),
)


class _Turn:
    def __init__(self, events: Sequence[Event], answer: dict[str, Any]) -> None:
        self.calls: dict[str, list[Event]] = defaultdict(list)
        for event in events:
            self.calls[event.label].append(event)
        self.seen_as = answer["seen_as"]
        self.tensors: dict[str, np.ndarray] = {}
        self.origins: dict[str, Origin] = {}

    def rows(self, label: str, prefill: bool | None = None) -> np.ndarray:
        chosen = [e.rows for e in self.calls.get(label, []) if prefill in (None, e.step == 0)]
        return join_padded(chosen) if chosen else np.zeros(0, np.int64)

    def rows_per_step(self, label: str) -> dict[int, int]:
        counts: dict[int, int] = defaultdict(int)
        for event in self.calls.get(label, []):
            counts[event.step] += len(event.rows)
        return dict(counts)

    def keep(self, key: str, label: str, rows: np.ndarray, fresh_rows: int | None = None) -> None:
        self.tensors[key] = rows.astype(np.float32 if rows.dtype.kind == "f" else np.int64, copy=False)
        dtype, shape = self.seen_as.get(label, ("", []))
        self.origins[key] = Origin(label, dtype, shape, len(rows) if fresh_rows is None else fresh_rows)


def assemble_turn(
    events: Sequence[Event],
    answer: dict[str, Any],
    previous: TurnTrace | None,
    continues_chat: bool,
    new_pictures: bool,
) -> TurnTrace:
    """`answer` is the worker's account of the turn. `previous` is the turn before it on the same pipeline."""
    turn = _Turn(events, answer)
    per_step = turn.rows_per_step(EMBEDS)
    prefill_rows = per_step.get(0, 0)
    earlier = previous if continues_chat else None
    context_length = _keep_tokens(turn, earlier, steps=max(per_step, default=0))
    _keep_vision(turn, earlier, new_pictures)
    _keep_language(turn, per_step)
    if answer["ids"] is not None:
        turn.tensors["generation/ids"] = np.array(answer["ids"], np.int64)
    return TurnTrace(
        turn.tensors,
        turn.origins,
        text=answer["text"],
        # A probe starts on an empty cache, so rows missing from its first turn are a fault, not a saving.
        offset=max(context_length - prefill_rows, 0) if previous and prefill_rows else 0,
        prefill_rows=prefill_rows,
        rows_per_step=[per_step[step] for step in sorted(per_step) if step],
        vocabulary=turn.seen_as[LOGITS][1][-1] if LOGITS in turn.seen_as else 0,
    )


def join_padded(pieces: list[np.ndarray]) -> np.ndarray:
    """Images of unequal size are padded with zeros, as transformers pads them into one batch."""
    shape = np.max([piece.shape for piece in pieces], axis=0)[1:]
    return np.concatenate(
        [
            piece
            if piece.shape[1:] == tuple(shape)
            else np.pad(piece, [(0, 0), *((0, n) for n in shape - piece.shape[1:])])
            for piece in pieces
        ]
    )


def _keep_tokens(turn: _Turn, earlier: TurnTrace | None, steps: int) -> int:
    """Keeps the ids of the whole context, cached part included, and returns its length."""
    label = next((label for label in turn.calls if label.startswith("text_embeddings.in.")), None)
    if label is None:
        return 0
    ids = fresh = turn.rows(label, prefill=True)
    masks = turn.rows(MASK, prefill=True)
    length = int(masks[-1, 0]) if len(masks) else len(ids)
    if earlier and length > len(ids) and PROMPT_IDS in earlier.tensors:
        cached = np.concatenate([earlier.tensors[PROMPT_IDS], earlier.tensors[FED_IDS]])
        ids = np.concatenate([cached[: length - len(ids)], ids])
    turn.keep(PROMPT_IDS, label, ids, len(fresh))
    # An engine may embed the last token too, though it never feeds it.
    fed = [event.rows for event in turn.calls[label] if 0 < event.step <= steps]
    turn.tensors[FED_IDS] = np.concatenate([np.zeros(0, np.int64), *fed]).astype(np.int64)
    return length


def _keep_vision(turn: _Turn, earlier: TurnTrace | None, new_pictures: bool) -> None:
    labels = [label for label in turn.calls if not label.startswith(("language.", "text_embeddings."))]
    keys = {label: _vision_key(label) for label in labels}
    inherited = {o.label: key for key, o in earlier.origins.items() if _is_vision(key)} if earlier else {}
    if IMAGE_EMBEDS not in inherited.values() and (label := _embeddings_label(turn, keys)):
        keys[label] = IMAGE_EMBEDS
    for label, key in (keys | inherited).items():
        rows = fresh = turn.rows(label)
        if earlier and label in inherited:
            # A chat's tensors cover all its images, whether the runner encoded the earlier ones again or kept them.
            kept = earlier.tensors[key]
            encoded_again = len(fresh) > len(kept) and _starts_with(fresh, kept) if new_pictures else len(fresh) > 0
            rows = fresh if encoded_again else join_padded([kept, fresh]) if len(fresh) else kept
        turn.keep(key, label, rows, len(fresh))


def _is_vision(key: str) -> bool:
    return key.startswith(("processor/", "vision/"))


def _vision_key(label: str) -> str:
    return next(match.expand(key) for pattern, key in _VISION_KEYS if (match := re.fullmatch(pattern, label)))


def _embeddings_label(turn: _Turn, keys: dict[str, str]) -> str | None:
    outputs = [label for label, key in keys.items() if ".out." in key and turn.calls[label][0].rows.dtype.kind == "f"]
    if EMBEDS in turn.calls:
        width = turn.calls[EMBEDS][0].rows.shape[-1]
        outputs = [label for label in outputs if turn.calls[label][0].rows.shape[-1] == width]
    last_part = outputs[-1].split(".")[0] if outputs else None
    of_last_part = [label for label in outputs if label.startswith(f"{last_part}.")]
    return min(of_last_part, key=lambda label: (not label.endswith(".last_hidden_state"), label), default=None)


def _starts_with(rows: np.ndarray, start: np.ndarray) -> bool:
    head, start = np.split(join_padded([rows[: len(start)], start]).astype(np.float32), 2)
    return bool(np.linalg.norm(head - start) <= 1e-2 * np.linalg.norm(start))


def _keep_language(turn: _Turn, per_step: dict[int, int]) -> None:
    for label in [label for label in turn.calls if label.startswith("language.in.")]:
        follows_tokens = label == MASK or turn.rows_per_step(label) == per_step
        rows = turn.rows(label, prefill=None if follows_tokens else True)
        turn.keep("lm_inputs/" + label.removeprefix("language.in."), label, rows)
    _spread_deepstack(turn)
    if HIDDEN in turn.calls:
        turn.keep("logits/hidden", HIDDEN, turn.rows(HIDDEN))
    for name in ("values", "top_ids", "top_values"):
        if f"{LOGITS}.{name}" in turn.calls:
            turn.keep(f"logits/{name}", LOGITS, turn.rows(f"{LOGITS}.{name}"))


def _spread_deepstack(turn: _Turn) -> None:
    """Put each row at the token that receives it. The rest is filler, whose shape each runner chooses freely."""
    key, mask = "lm_inputs/deepstack_visual_embeds", turn.tensors.get("lm_inputs/visual_pos_masks")
    if key in turn.tensors and mask is not None and (places := np.flatnonzero(mask)).size <= len(turn.tensors[key]):
        rows = turn.tensors[key]
        spread = np.zeros((len(mask), rows.shape[1]), np.float32)
        spread[places] = rows[places] if len(rows) == len(mask) and len(places) < len(rows) else rows[: len(places)]
        turn.keep(key, turn.origins[key].label, spread, fresh_rows=0)
