"""Positions, masks and the other named inputs of the language model, and the grids that decide them."""

from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np

from enabler_utils.core.words import counted, some_of
from enabler_utils.diagnosis.case import Case, Explanation
from enabler_utils.diagnosis.hypothesis import Cause, hypothesis
from enabler_utils.diagnosis.mend.caller import other_back_end
from enabler_utils.diagnosis.pixels.panes import fed_runs
from enabler_utils.diagnosis.rows import Rows, rows_of, wrong_positions
from enabler_utils.models.video import video_token_id
from enabler_utils.runners.traces.assembly import FED_IDS, INPUTS_EMBEDS, PIXELS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import relative_error
from enabler_utils.verdict.stages.lm_inputs import ATTENTION_MASK, POSITIONS

_INPUTS = "`get_language_model_inputs`, and the rule that the input is wrapped in"
_GET_INPUTS = "`get_inputs_embeds` in visual_language/<family>/classes.cpp"
_EXTRA = f"the extra inputs that are set by {_GET_INPUTS}, and updated by `get_lm_encoded_results` in lm_encoding.cpp"
_GET_POSITIONS = "`get_position_ids` in visual_language/<family>/classes.cpp"
_TOKEN_TYPES, _CROSS_MASK = "lm_inputs/token_type_ids", "lm_inputs/cross_attention_mask"
_DECODING = "`update_position_ids` in lm_encoding.cpp, which starts again from the length of the attention mask"
_SHAPES = f"the shapes of the extra inputs that are set by {_GET_INPUTS}, also for a prompt without images"
_NAMED = ("token_types", "cross_attention_mask", "missing_input")
_of_positions = partial(hypothesis, Stage.LM_INPUTS, prototype=_INPUTS, genai=_GET_POSITIONS, given=wrong_positions)
_BY_BACK_END = [other_back_end]  # GenAI's two back ends make these inputs in different code
_IN_ORDER = "which must take the grids in the order of the media in the prompt"
_BROADER = ("chat_template", "image_markers", "whitespace", "tile_metadata", "patch_positions", "window_mask")
_OF_GRIDS = ("processor/", "position", "rotary", "_pos.", "attention_mask", "window_index", "seqlens")
_GRIDS = (
    f"`create_position_ids` in visual_language/qwen2vl/classes.cpp, {_IN_ORDER}. It lists the videos' grids before the "
    "images', so until then, put a video first"
)


@_of_positions(genai=f"{_GET_POSITIONS}, which must give multi-axis positions with a history too", repairs=_BY_BACK_END)
def position_counter(case: Case, rows: Rows) -> Explanation | None:
    """Positions count up on all axes, where image tokens should have their row and column."""
    sides = {"reference": rows.reference[: rows.prompt_rows], "candidate": rows.candidate[: rows.prompt_rows]}
    for (side, counted_up), (other, gridded) in permutations(sides.items()):
        spatial = np.ptp(gridded, axis=1) > 0
        if spatial.any() and not np.ptp(counted_up, axis=1).any() and (np.diff(counted_up[:, 0]) == 1).all():
            at, cached = spatial.argmax(), f" after {case.pair.first_position} cached tokens"
            return Explanation(
                f"the {side} counts up on all axes{cached * bool(case.pair.first_position)}, where the {other} gives "
                f"{spatial.sum()} image tokens their row and column: {counted_up[at]} against {gridded[at]}",
                fix=f"In {case.reference.name}. Take transformers as the reference" * (side == "reference"),
            )
    return None


@_of_positions()
def position_axes(_: Case, rows: Rows) -> Explanation | None:
    """The axes of the positions are in another order."""
    theirs, ours = rows.reference.T.tolist(), rows.candidate.T.tolist()
    if theirs == ours or sorted(theirs) != sorted(ours):
        return None
    return Explanation(f"the candidate's position axes are the reference's {[theirs.index(axis) for axis in ours]}")


@_of_positions(genai=f"{_GET_POSITIONS}, against {_DECODING}", repairs=_BY_BACK_END)
def position_offset(case: Case, rows: Rows) -> Explanation | None:
    """Positions jump at the first generated token, or in a later turn."""
    theirs, ours, prompt = rows.reference, rows.candidate, rows.prompt_rows
    shift = ours - theirs
    if np.ptp(shift[:prompt]) or (len(shift) > prompt and np.ptp(shift[prompt:])):
        return None
    if shift[0, 0] == shift[-1, 0]:
        start = f"the positions of turn {case.pair.index + 1} start at {ours[0, 0]} against {theirs[0, 0]}"
        return Explanation(f"{start}, and stay {shift[0, 0]:+d} off for all {len(shift)} tokens")
    return Explanation(
        f"the prompt ends at position {ours[prompt - 1].max()} and decoding starts at {ours[prompt, 0]}, against "
        f"{theirs[prompt - 1].max()} and {theirs[prompt, 0]}; with {shift[0, 0] - shift[-1, 0]:+d} on every decode "
        "step, all distances are equal"
    )


def _describe(case: Case, key: str) -> str:
    name = key.split("/")[1]
    if (rows := rows_of(case, key)) is None:
        return case.detail
    if not rows.candidate.any():
        return f"{name} is all zero, where the reference sets {counted(int(np.count_nonzero(rows.reference)), 'value')}"
    wrong = np.flatnonzero((rows.reference != rows.candidate).any(axis=1))
    if wrong[0] >= rows.prompt_rows:
        beams = f" with {case.pair.probe.num_beams} beams" if case.pair.probe.has_beams else ""
        return f"{name} is right in the prompt, and wrong in {counted(len(wrong), 'decode row')}{beams}"
    return case.detail


def _only_input(cause: str, key: str, genai: str) -> Cause:
    meaning = f"Of the language model's inputs, only `{key.split('/')[1]}` differs."

    @Cause(cause, meaning).test(Stage.LM_INPUTS, prototype=_INPUTS, genai=genai)
    def test(case: Case) -> Explanation | None:
        if not case.fails_only(key):
            return None
        detail = case.detail if key == ATTENTION_MASK else _describe(case, key)
        return Explanation(detail if case.only else f"{detail}; every other input of the language model agrees")

    return test


token_types = _only_input("token_types", _TOKEN_TYPES, _EXTRA)
cross_mask = _only_input("cross_attention_mask", _CROSS_MASK, _EXTRA)
attention_mask = _only_input("attention_mask", ATTENTION_MASK, "the mask in visual_language/pipeline.cpp")


@hypothesis(Stage.LM_INPUTS, prototype=_INPUTS, genai=_EXTRA)
def missing_input(case: Case) -> Explanation | None:
    """A named input of the language model is absent or all zero."""
    named, pair = (INPUTS_EMBEDS, POSITIONS, ATTENTION_MASK, _TOKEN_TYPES, _CROSS_MASK), case.pair
    for key in (check.name for check in case.failed):
        if key.startswith(named) or key not in pair.reference.tensors or not pair.reference.tensors[key].any():
            return None
        if key in pair.candidate.tensors and pair.candidate.tensors[key].any():
            return None
    return Explanation(f"{_describe(case, case.failed[0].name)}; every input that is wrong is zero or absent")


@hypothesis(Stage.LM_INPUTS, Stage.LOGITS, prototype=_INPUTS, genai=_SHAPES, refines=_NAMED, repairs=_BY_BACK_END)
def input_shape(case: Case) -> Explanation | None:
    """The language model raises on an input that lacks a row for each token."""
    pair, failure = case.pair, case.pair.candidate_trace.failure
    if not failure or pair.index != len(pair.candidate_trace.turns) - 1 or pair.candidate.rows_per_step:
        return None
    theirs, ours = pair.reference, pair.candidate
    for key in pair.shared(Stage.LM_INPUTS):
        per_token = len(theirs.tensors[key]) == theirs.prefill_rows + sum(theirs.rows_per_step)
        if per_token and ours.prefill_rows and len(ours.tensors[key]) != ours.prefill_rows:
            shapes = f"{ours.origins[key].shape} for {ours.prefill_rows} tokens, against {theirs.origins[key].shape}"
            evidence = f"{key.split('/')[1]} has the shape {shapes} in the reference, and the language model raises"
            return Explanation(f"{evidence} {failure.message[-200:]}", None)
    return None


@hypothesis(
    Stage.LM_INPUTS,
    prototype="`embed_tokens`, which also embeds each generated token",
    genai="`get_lm_encoded_results` in lm_encoding.cpp, which embeds each generated token with the text embeddings IR "
    "alone. What the family does to the prompt's embeddings belongs in that IR",
    costly=True,  # a scale, an offset or a cast says more
)
def decode_embedding(case: Case) -> Explanation | None:
    """The prompt is embedded rightly, and the generated tokens are not."""
    rows, turn = rows_of(case, INPUTS_EMBEDS), case.pair.candidate
    if not case.fails_only(INPUTS_EMBEDS) or not rows or rows.errors[: rows.prompt_rows].max(initial=0) > case.limit:
        return None
    taken = zip(turn.ids or [], turn.tensors[FED_IDS].tolist(), strict=False)
    other = [f"; after generating the id {made}, it embeds {fed}" for made, fed in taken if made != fed]
    wrong = some_of(int(rows.wrong.sum()), rows.decode_rows, "generated token")
    evidence = f"the prompt is embedded rightly, and there is an error of up to {rows.errors.max():.1e} in {wrong}"
    return Explanation(evidence + "".join(other[:1]))


@_of_positions(prototype=f"`get_language_model_inputs`, {_IN_ORDER}", genai=_GRIDS)
def media_order(case: Case, rows: Rows) -> Explanation | None:
    """A picture or a video is given the grid of another."""
    theirs, ours, files = rows.reference[:, -2:], rows.candidate[:, -2:], case.reference_files  # rows and columns
    tokens = {"image": files.image_token_id, "video": video_token_id(files)}
    runs = [(kind, run) for kind, token in tokens.items() for run in fed_runs(case.pair, token)]
    first_wrong = int((rows.reference != rows.candidate).any(axis=1).argmax())
    for (kind, run), (other, source) in permutations(runs if theirs.shape[1] == 2 else [], 2):
        wanted, grid = (theirs[one] - theirs[one.start] for one in (run, source))
        given = (ours[run] - ours[run.start])[: len(grid)]
        if run.start <= first_wrong <= run.stop and np.array_equal(given, grid[: len(given)]):
            sizes = ["{} rows by {} columns".format(*(cells.max(axis=0) + 1)) for cells in (wanted, grid)]
            if sizes[0] != sizes[1] or (len(wanted) != len(grid) and first_wrong >= run.start + len(given)):
                at, source_at = (case.pair.first_position + one.start for one in (run, source))
                evidence = f"the tokens of the {kind} at position {at} ({sizes[0]}) get the grid of the {other}"
                return Explanation(f"{evidence} at {source_at} ({sizes[1]})", None)
    return None


def _what_grids_decide(case: Case) -> list[str]:
    """The tensors that failed, if they hold nothing of what the pictures show."""
    pair = case.pair
    if case.result.stage in (Stage.TOKENS, Stage.PLACEMENT):
        theirs, ours = (ids.tolist() for ids in pair.get(PROMPT_IDS)) if pair.has(PROMPT_IDS) else ([], [])
        return [PROMPT_IDS] if theirs != ours and sorted(theirs) == sorted(ours) else []
    keys = [check.name for check in case.failed if pair.has(check.name) and ".out." not in check.name]
    return [] if PIXELS in keys or POSITIONS in keys else [k for k in keys if any(word in k for word in _OF_GRIDS)]


@media_order.test(
    *(Stage.TOKENS, Stage.PROCESSOR, Stage.VISION, Stage.PLACEMENT),
    prototype=f"`normalize_prompt`, or whatever else lays the pictures out, {_IN_ORDER}",
    given=_what_grids_decide,
    refines=(*_BROADER, "row_order"),
)
def _grids_of_other_pictures(case: Case, keys: list[str]) -> Explanation | None:
    """Then the candidate has what the reference makes of the pictures in another order."""
    pair = case.pair
    pictures = pair.probe.pictures_in_context(pair.index)
    orders = dict.fromkeys(map(tuple, (pictures[::-1], pictures[1:] + pictures[:1], pictures[-1:] + pictures[:-1])))
    for order in orders if keys else ():
        if (sizes := [one.size for one in order]) == [one.size for one in pictures]:
            continue
        others = {one: one for one in pair.probe.pictures} | dict(zip(pictures, order, strict=True))
        probe = replace(pair.probe.with_pictures(others.__getitem__), name=f"{pair.probe.name}, reordered")
        if (trace := case.run(case.reference, probe, pair.reference_trace)).failure:
            continue
        again = replace(pair, reference_trace=trace)
        if all(again.has(key) and relative_error(*again.get(key)) <= case.limit * (key != PROMPT_IDS) for key in keys):
            theirs, ours = (", ".join(f"{w}x{h}" for w, h in one) for one in ([p.size for p in pictures], sizes))
            evidence = f"each picture is given another's grid: the pictures are {theirs}, and the candidate's {keys[0]}"
            return Explanation(f"{evidence} is what the reference makes of {ours}")
    return None
