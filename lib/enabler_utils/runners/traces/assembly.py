"""The stages of a turn, as a view of its calls.

The mapping names no family, so it holds for a fresh port too: the float input of the first vision model is the pixels,
and the last vision output that is as wide as the language model is the image embeddings. `TensorRule`s say the rest.
A tensor that never passed is simply absent, which the comparison reports as `not_observed`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from enabler_utils.core.ir.parts import EMBEDS, HIDDEN, LOGITS, MASK
from enabler_utils.models.traits import TensorRule
from enabler_utils.runners.traces.calls import Call, Packed, Tensor
from enabler_utils.runners.traces.rows import PIXEL_LABELS, real_tiles, rule_for, to_rows
from enabler_utils.runners.traces.turn import LazyTensors, Origin, TurnTrace
from enabler_utils.runners.traces.video_order import MixedOrigin, Placeholders, images_first

PIXELS, IMAGE_EMBEDS = "processor/pixels", "vision/embeds"
PROMPT_IDS, FED_IDS, INPUTS_EMBEDS = "tokens/ids", "generation/fed_ids", "lm_inputs/inputs_embeds"

_SET_ONCE_ELEMENTS = 1 << 16  # a language input this large is not per token, and counts from the prefill alone
_PREFILL = (0,)

Make = Callable[[], np.ndarray]


class _Seen(NamedTuple):
    step: int
    tensor: Tensor


class _Turn:
    """The tensors of each label, and the stages' keys that are made from them on demand."""

    def __init__(self, calls: Sequence[Call], rules: tuple[TensorRule, ...]) -> None:
        self.rule = partial(rule_for, own=rules)
        self.seen: dict[str, list[_Seen]] = defaultdict(list)
        for call in map(_without_blank_tiles, calls):
            if (call.part, call.step) == ("text_embeddings", 0) and EMBEDS in self.seen:
                continue  # no part of the prompt: GenAI may go on decoding after a prefill that gave no logits
            for name, tensor in call.tensors.items():
                if call.part == "vision_embeddings" and 0 in tensor.shape:
                    continue  # one runner feeds no rows where another leaves the input out
                if self.rule(label := f"{call.part}.{name}") and not self._is_set_once(label, call.step, tensor):
                    self.seen[label].append(_Seen(call.step, tensor))
        self.seen = dict(self.seen)
        self.makers: dict[str, Make] = {}
        self.origins: dict[str, Origin] = {}

    def _is_set_once(self, label: str, step: int, tensor: Tensor) -> bool:
        if not step or label not in self.seen or not label.startswith("language.in."):
            return False
        return math.prod(tensor.shape) > _SET_ONCE_ELEMENTS and tensor.shape == self.seen[label][0].tensor.shape

    def pieces(self, label: str, steps: Container[int] | None = None) -> list[np.ndarray]:
        rule, chosen = self.rule(label), self.seen.get(label, [])
        return [to_rows(rule, one.tensor.array()) for one in chosen if rule and (steps is None or one.step in steps)]

    def rows(self, label: str, steps: Container[int] | None = None) -> np.ndarray:
        chosen = self.pieces(label, steps)
        return join_padded(chosen) if chosen else np.zeros(0, np.int64)

    def rows_per_step(self, label: str) -> dict[int, int]:
        counts: dict[int, int] = defaultdict(int)
        for one, rows in zip(self.seen.get(label, []), self.pieces(label), strict=True):
            counts[one.step] += len(rows)
        return dict(counts)

    def keep(self, key: str, label: str, make: Make, fresh_rows: int | None = None) -> None:
        def widened() -> np.ndarray:
            rows = make()
            return rows.astype(np.float32 if rows.dtype.kind == "f" else np.int64, copy=False)

        self.makers[key] = widened
        first = self.seen[label][0].tensor if label in self.seen else None
        dtype, shape = (first.dtype, list(first.shape)) if first else ("", [])
        self.origins[key] = Origin(label, dtype, shape, len(make()) if fresh_rows is None else fresh_rows)


def assemble_turn(
    calls: Sequence[Call],
    ids: list[int] | None,
    text: str | None,
    continues_chat: bool,
    new_pictures: bool,
    previous: TurnTrace | None,
    placeholders: Sequence[int] | None = None,
    rules: Sequence[Mapping[str, Any]] = (),
) -> TurnTrace:
    """`previous` is the turn before it on the same pipeline. `placeholders` are the ids for image and video.

    `rules` are the fields of the model's own `TensorRule`s, as a trace stores them.
    """
    own_rules = tuple(TensorRule(**rule) for rule in rules)
    turn = _Turn(calls, own_rules)
    per_step = turn.rows_per_step(EMBEDS)
    prefill_rows = per_step.get(0, 0)
    earlier = previous if continues_chat else None
    context_length = _keep_tokens(turn, earlier, steps=max(per_step, default=0))
    counts = None
    if placeholders and PROMPT_IDS in turn.makers:
        before = earlier.tensors.get(PROMPT_IDS) if earlier else None
        counts = _count(turn.makers[PROMPT_IDS](), placeholders), _count(before, placeholders)
    _keep_vision(turn, earlier, new_pictures, counts if counts and counts[0].videos else None)
    _keep_language(turn, per_step)
    if ids is not None:
        turn.makers["generation/ids"] = partial(np.array, ids, np.int64)
    logits = turn.seen.get(f"{LOGITS}.shape")
    return TurnTrace(
        LazyTensors(turn.makers),
        turn.origins,
        text=text,
        # A probe starts on an empty cache, so rows missing from its first turn are a fault, not a saving.
        offset=max(context_length - prefill_rows, 0) if previous and prefill_rows else 0,
        prefill_rows=prefill_rows,
        rows_per_step=[per_step[step] for step in sorted(per_step) if step],
        vocabulary=int(logits[0].tensor.array()[-1]) if logits else 0,
        calls=calls,
        rules=own_rules,
    )


def is_final(key: str) -> bool:
    """Whether the language model gets this vision tensor. The others keep their label, or are positions."""
    return key.startswith("vision/") and not re.search(r"\.(in|out)\.|position", key)


def label_of(key: str) -> str:
    """Of a vision tensor that is not final."""
    name = key.partition("/")[2]
    return PIXEL_LABELS[0] if key == PIXELS else name if "." in name else f"vision_embeddings.in.{name}"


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


def _without_blank_tiles(call: Call) -> Call:
    part, name = PIXEL_LABELS[0].split(".", 1)
    if call.part != part or name not in call.tensors or (real := real_tiles(call.tensors[name].array())) is None:
        return call
    by_tile = {name: one for name, one in call.tensors.items() if one.shape[:1] == real.shape}
    return replace(call, tensors=call.tensors | {name: Packed.of(one.array()[real]) for name, one in by_tile.items()})


def _keep_tokens(turn: _Turn, earlier: TurnTrace | None, steps: int) -> int:
    """Keeps the ids of the whole context, cached part included, and returns its length."""
    label = next((label for label in turn.seen if label.startswith("text_embeddings.in.")), None)
    if label is None:
        return 0
    ids = fresh = turn.rows(label, _PREFILL)
    masks, positions = turn.rows(MASK, _PREFILL), turn.rows("language.in.position_ids", _PREFILL)
    length = int(masks[-1, 0]) if len(masks) else len(ids)
    if not len(masks) and len(positions) and len(turn.pieces(label, _PREFILL)) > 1:
        length = int(positions[-1, 0]) + 1  # the text came in pieces, with images between them that have no ids
    cached_rows = length - max(len(ids), len(turn.rows(EMBEDS, _PREFILL))) if len(masks) else 0
    if earlier and cached_rows > 0 and PROMPT_IDS in earlier.tensors:
        cached = np.concatenate([earlier.tensors[PROMPT_IDS], earlier.tensors[FED_IDS]])
        ids = np.concatenate([cached[: max(cached_rows - earlier.rows_without_ids, 0)], ids])
    turn.keep(PROMPT_IDS, label, ids.copy, len(fresh))
    # An engine may embed the last token too, though it never feeds it.
    fed = turn.pieces(label, range(1, steps + 1))
    turn.makers[FED_IDS] = np.concatenate([np.zeros(0, np.int64), *fed]).astype(np.int64).copy
    return length


def _count(ids: np.ndarray | None, placeholders: Sequence[int]) -> Placeholders:
    return Placeholders() if ids is None else Placeholders(*(int((ids == token).sum()) for token in placeholders))


def _keep_vision(
    turn: _Turn, earlier: TurnTrace | None, new_pictures: bool, counts: tuple[Placeholders, Placeholders] | None
) -> None:
    """`counts` are those of this prompt and of the one before it, if there is video."""
    labels = [label for label in turn.seen if not label.startswith(("language.", "text_embeddings."))]
    keys = {label: _vision_key(label, turn.rule(label)) for label in labels}
    inherited = {o.label: key for key, o in earlier.origins.items() if _is_vision(key)} if earlier else {}
    if IMAGE_EMBEDS not in inherited.values() and (label := _embeddings_label(turn, keys)):
        keys[label] = IMAGE_EMBEDS
    for label, key in (keys | inherited).items():
        fresh = turn.rows(label)
        make: Make = partial(turn.rows, label)
        kept_rows, kept_origin = 0, None
        if earlier and label in inherited:
            # A chat's tensors cover all its images, whether the runner encoded the earlier ones again or kept them.
            kept = earlier.tensors[key]
            # A larger picture's mask of ones begins as the earlier one does, so the pixels beside it decide.
            is_beside = label.startswith("vision_embeddings.in.") and "mask" in label and PIXELS in earlier.origins
            telling = (
                (turn.rows(earlier.origins[PIXELS].label), earlier.tensors[PIXELS]) if is_beside else (fresh, kept)
            )
            if not (_encoded_again(*telling, counts) if new_pictures else len(fresh) > 0):
                make, kept_rows, kept_origin = partial(_continued, earlier, key, make), len(kept), earlier.origins[key]
        turn.keep(key, label, make, len(fresh))
        if counts:
            is_whole = not earlier or (label in inherited and kept_origin is None)
            _put_images_first(turn, key, counts[0] if is_whole else counts[0] - counts[1], kept_rows, kept_origin)


def _put_images_first(turn: _Turn, key: str, tokens: Placeholders, kept: int, kept_origin: Origin | None) -> None:
    """`tokens` are those that this turn's rows stand for."""
    origin, make = turn.origins[key], turn.makers[key]
    kept_video = kept_origin.video_rows if isinstance(kept_origin, MixedOrigin) else 0
    fresh_video = tokens.video_rows(origin.fresh_rows)
    rule = turn.rule(origin.label)
    videos_lead = bool(rule and rule.videos_first) and len(turn.seen.get(origin.label, ())) == 1
    order = images_first(kept, kept_video, origin.fresh_rows, fresh_video, videos_lead)
    turn.makers[key] = lambda: make()[order]
    turn.origins[key] = MixedOrigin(
        **vars(origin), video_rows=kept_video + fresh_video, places=np.argsort(order)[kept:]
    )


def _encoded_again(fresh: np.ndarray, kept: np.ndarray, counts: tuple[Placeholders, Placeholders] | None) -> bool:
    if len(fresh) <= len(kept):
        return False
    if counts is None:
        return _starts_with(fresh, kept)
    now, before = (count.images + count.videos for count in counts)
    return len(fresh) * before == len(kept) * now or _holds(fresh, kept)


def _holds(rows: np.ndarray, kept: np.ndarray) -> bool:
    """Whether `kept` is among the rows, wherever new images and videos were put: judged by a spread of its rows."""
    rows, samples = np.split(join_padded([rows, kept[:: len(kept) // 16 + 1]]).astype(np.float32), [len(rows)])
    rows, samples = rows.reshape(len(rows), -1), samples.reshape(len(samples), -1)
    return all(np.linalg.norm(rows - one, axis=1).min() <= 1e-2 * np.linalg.norm(one) for one in samples)


def _continued(earlier: TurnTrace, key: str, make: Make) -> np.ndarray:
    return join_padded([earlier.tensors[key], fresh]) if len(fresh := make()) else earlier.tensors[key]


def _is_vision(key: str) -> bool:
    return key.startswith(("processor/", "vision/"))


def _vision_key(label: str, rule: TensorRule | None) -> str:
    part, side, name = label.split(".", 2)
    if (part, side) == ("vision_embeddings", "in"):
        return PIXELS if label in PIXEL_LABELS else f"{'vision' if 'position' in name else 'processor'}/{name}"
    if (side, name) == ("in", "pixel_values"):  # of a second encoder, for views of another size
        return f"processor/{label}"
    if side == "out" and rule and rule.handed_over_as:
        return f"vision/{rule.handed_over_as.replace('*', name)}"
    return f"vision/{label}"


def _embeddings_label(turn: _Turn, keys: dict[str, str]) -> str | None:
    def first(label: str) -> Tensor:
        return turn.seen[label][0].tensor

    outputs = [label for label, key in keys.items() if ".out." in key and "float" in first(label).dtype]
    if EMBEDS in turn.seen:
        outputs = [label for label in outputs if first(label).shape[-1:] == first(EMBEDS).shape[-1:]]
    last_part = outputs[-1].split(".")[0] if outputs else None
    of_last_part = [label for label in outputs if label.startswith(f"{last_part}.")]
    return min(of_last_part, key=lambda label: (not label.endswith(".last_hidden_state"), label), default=None)


def _starts_with(rows: np.ndarray, start: np.ndarray) -> bool:
    head, start = np.split(join_padded([rows[: len(start)], start]).astype(np.float32), 2)
    return bool(np.linalg.norm(head - start) <= 1e-2 * np.linalg.norm(start))


def _keep_language(turn: _Turn, per_step: dict[int, int]) -> None:
    for label in [label for label in turn.seen if label.startswith("language.in.")]:
        follows_tokens = label == MASK or turn.rows_per_step(label) == per_step
        make = partial(turn.rows, label, None if follows_tokens else _PREFILL)
        turn.keep("lm_inputs/" + label.removeprefix("language.in."), label, make)
    for key, origin in list(turn.origins.items()):
        if key.startswith("lm_inputs/") and (rule := turn.rule(origin.label)) and rule.placed_by:
            _spread(turn, key, f"lm_inputs/{rule.placed_by}")
    for label in (HIDDEN, *(f"{LOGITS}.{name}" for name in ("values", "top_ids", "top_values"))):
        if label in turn.seen:
            turn.keep(f"logits/{label.rpartition('.')[2]}", label, partial(turn.rows, label))


def _spread(turn: _Turn, key: str, mask_key: str) -> None:
    """Put each row at the token that receives it. The rest is filler, whose shape each runner chooses freely."""
    make_rows, make_mask = turn.makers[key], turn.makers.get(mask_key)
    if not make_mask:
        return
    chunks, masks = (turn.pieces(turn.origins[one].label, _PREFILL) for one in (key, mask_key))
    if len(chunks) == len(masks) > 1:  # a prompt in chunks, each with filler of its own
        make_rows = np.concatenate(
            [rows[: np.count_nonzero(mask)] for rows, mask in zip(chunks, masks, strict=True)]
        ).copy
    if len(places := np.flatnonzero(mask := make_mask())) > len(make_rows()):
        return

    def spread() -> np.ndarray:
        rows = make_rows()
        result = np.zeros((len(mask), rows.shape[1]), np.float32)
        result[places] = rows[places] if len(rows) == len(mask) and len(places) < len(rows) else rows[: len(places)]
        return result

    turn.keep(key, turn.origins[key].label, spread, fresh_rows=0)
