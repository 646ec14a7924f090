"""Positions, masks and the other named inputs of the language model."""

import numpy as np

from enabler_utils.core.words import counted, some_of
from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Cause, Explanation, hypothesis
from enabler_utils.diagnosis.mend.caller import other_back_end
from enabler_utils.diagnosis.rows import Rows, rows_of, wrong_positions
from enabler_utils.runners.traces.assembly import FED_IDS, INPUTS_EMBEDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.stages.lm_inputs import ATTENTION_MASK, POSITIONS

_INPUTS = "`get_language_model_inputs`, and the rule that the input is wrapped in"
_GET_INPUTS = "`get_inputs_embeds` in visual_language/<family>/classes.cpp"
_EXTRA = f"the extra inputs that are set by {_GET_INPUTS}, and updated by `get_lm_encoded_results` in lm_encoding.cpp"
_GET_POSITIONS = "`get_position_ids` in visual_language/<family>/classes.cpp"
_TOKEN_TYPES, _CROSS_MASK = "lm_inputs/token_type_ids", "lm_inputs/cross_attention_mask"


@hypothesis(
    "position_counter",
    Stage.LM_INPUTS,
    prototype=_INPUTS,
    genai=f"{_GET_POSITIONS}, which must give multi-axis positions with a history too",
    given=wrong_positions,
)
def position_counter(case: Case, rows: Rows) -> Explanation | None:
    """Positions count up on all axes, where image tokens should have their row and column."""
    theirs, ours, prompt = rows.reference, rows.candidate, rows.prompt_rows
    spatial = np.ptp(theirs[:prompt], axis=1) > 0
    if not spatial.any() or np.ptp(ours[:prompt], axis=1).any() or (np.diff(ours[:prompt, 0]) != 1).any():
        return None
    at = int(spatial.argmax())
    cached = f" after {case.pair.first_position} cached tokens" if case.pair.first_position else ""
    return Explanation(
        f"the candidate counts up from {ours[0, 0]} on all {ours.shape[1]} axes{cached}, where the reference "
        f"gives {spatial.sum()} image tokens their row and column: {ours[at].tolist()} against {theirs[at].tolist()}"
    )


@hypothesis("position_axes", Stage.LM_INPUTS, prototype=_INPUTS, genai=_GET_POSITIONS, given=wrong_positions)
def position_axes(_: Case, rows: Rows) -> Explanation | None:
    """The axes of the positions are in another order."""
    theirs, ours = rows.reference.T.tolist(), rows.candidate.T.tolist()
    if theirs == ours or sorted(theirs) != sorted(ours):
        return None
    return Explanation(f"the candidate's position axes are the reference's {[theirs.index(axis) for axis in ours]}")


@hypothesis(
    "position_offset",
    Stage.LM_INPUTS,
    prototype=_INPUTS,
    genai=f"{_GET_POSITIONS}, against `update_position_ids` in lm_encoding.cpp, which starts again from the length "
    "of the attention mask",
    given=wrong_positions,
)
def position_offset(case: Case, rows: Rows) -> Explanation | None:
    """Positions jump at the first generated token, or in a later turn."""
    theirs, ours, prompt = rows.reference, rows.candidate, rows.prompt_rows
    shift = ours - theirs
    if np.ptp(shift[:prompt]) or (len(shift) > prompt and np.ptp(shift[prompt:])):
        return None
    if shift[0, 0] == shift[-1, 0]:
        return Explanation(
            f"the positions of turn {case.pair.index + 1} start at {ours[0, 0]} against {theirs[0, 0]}, and stay "
            f"{shift[0, 0]:+d} off for all {len(shift)} tokens"
        )
    return Explanation(
        f"the prompt ends at position {ours[prompt - 1].max()} and decoding starts at {ours[prompt, 0]}, against "
        f"{theirs[prompt - 1].max()} and {theirs[prompt, 0]}; with {shift[0, 0] - shift[-1, 0]:+d} on every decode "
        "step, all distances are equal"
    )


def _describe(case: Case, key: str) -> str:
    name = key.split("/")[1]
    if (rows := rows_of(case, key)) is None:
        return case.failed[0].detail
    if not rows.candidate.any():
        return f"{name} is all zero, where the reference sets {counted(int(np.count_nonzero(rows.reference)), 'value')}"
    wrong = np.flatnonzero((rows.reference != rows.candidate).any(axis=1))
    if wrong[0] >= rows.prompt_rows:
        beams = f" with {case.pair.probe.num_beams} beams" if case.pair.probe.num_beams > 1 else ""
        return f"{name} is right in the prompt, and wrong in {counted(len(wrong), 'decode row')}{beams}"
    return case.failed[0].detail


def _only_input(cause: str, key: str, genai: str) -> Cause:
    meaning = f"Of the language model's inputs, only `{key.split('/')[1]}` differs."

    @Cause(cause, meaning).test(Stage.LM_INPUTS, prototype=_INPUTS, genai=genai)
    def test(case: Case) -> Explanation | None:
        if not case.fails_only(key):
            return None
        detail = case.failed[0].detail if key == ATTENTION_MASK else _describe(case, key)
        return Explanation(detail if case.only else f"{detail}; every other input of the language model agrees")

    return test


token_types = _only_input("token_types", _TOKEN_TYPES, _EXTRA)
cross_mask = _only_input("cross_attention_mask", _CROSS_MASK, _EXTRA)
attention_mask = _only_input("attention_mask", ATTENTION_MASK, "the mask in visual_language/pipeline.cpp")


@hypothesis("missing_input", Stage.LM_INPUTS, prototype=_INPUTS, genai=_EXTRA)
def missing_input(case: Case) -> Explanation | None:
    """A named input of the language model is absent or all zero."""
    named, pair = (INPUTS_EMBEDS, POSITIONS, ATTENTION_MASK, _TOKEN_TYPES, _CROSS_MASK), case.pair
    for key in (check.name for check in case.failed):
        if key.startswith(named) or key not in pair.reference.tensors or not pair.reference.tensors[key].any():
            return None
        if key in pair.candidate.tensors and pair.candidate.tensors[key].any():
            return None
    return Explanation(f"{_describe(case, case.failed[0].name)}; every input that is wrong is zero or absent")


@hypothesis(
    "input_shape",
    Stage.LM_INPUTS,
    Stage.LOGITS,
    prototype=_INPUTS,
    genai=f"the shapes of the extra inputs that are set by {_GET_INPUTS}, also for a prompt without images",
    refines=("token_types", "cross_attention_mask", "missing_input"),
)
def input_shape(case: Case) -> Explanation | None:
    """The language model raises on an input that lacks a row for each token."""
    pair, failure = case.pair, case.pair.candidate_trace.failure
    if not failure or pair.index != len(pair.candidate_trace.turns) - 1 or pair.candidate.rows_per_step:
        return None
    theirs, ours = pair.reference, pair.candidate
    for key in pair.shared(Stage.LM_INPUTS):
        per_token = len(theirs.tensors[key]) == theirs.prefill_rows + sum(theirs.rows_per_step)
        if per_token and ours.prefill_rows and len(ours.tensors[key]) != ours.prefill_rows:
            return Explanation(
                f"{key.split('/')[1]} has the shape {ours.origins[key].shape} for {ours.prefill_rows} tokens, against "
                f"{theirs.origins[key].shape} in the reference, and the language model raises {failure.message[-200:]}",
                None,
            )
    return None


@hypothesis(
    "decode_embedding",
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


# GenAI's two back ends make these inputs in different code.
position_counter.repair(other_back_end)
position_offset.repair(other_back_end)
input_shape.repair(other_back_end)
