"""A sub-model gets the right inputs, and computes something else."""

from dataclasses import replace

import numpy as np

from enabler_utils.core.ir.graph import ATTENTION, Graph
from enabler_utils.core.words import counted
from enabler_utils.diagnosis import graphs
from enabler_utils.diagnosis.case import IN_A_GRAPH, Case, Explanation, if_testable
from enabler_utils.diagnosis.graphs import VALUE_ROLES, GraphChange, graph_changes
from enabler_utils.diagnosis.hypothesis import Cause, hypothesis
from enabler_utils.diagnosis.mend.caller import other_back_end
from enabler_utils.diagnosis.rows import rows_of
from enabler_utils.runners.traces.assembly import INPUTS_EMBEDS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import row_errors
from enabler_utils.verdict.stages.logits import HIDDEN_STATES
from enabler_utils.verdict.stages.tokens import first_difference

_MASK_PORT = 3
_MASK = "the attention mask in the export patch of the language model"
_LAYER = "the export: vision_feature_layer in the checkpoint's config.json"
_ROTARY = "the export: rope_theta and rope_scaling in the checkpoint's config.json"
_WEIGHTS = "the export: make it again, from the same checkpoint as the reference"
_EPSILON = "the export: rms_norm_eps or layer_norm_eps in the checkpoint's config.json"
_CONSTANT = "the export: that module's setting in config.json, or its export patch"
_GENAI_MASK = f"{_MASK}; if genai-sdpa agrees, the conversion to paged attention"


def _only_change(case: Case) -> GraphChange | None:
    case.need_second_export()
    changes = graph_changes(case)
    return changes[0] if len(changes) == 1 else None


def _depth(graph: Graph) -> int:
    return sum(node.kind in (ATTENTION, "SoftMax", "Softmax") for node in graph.operations)


@hypothesis(Stage.VISION, prototype=_LAYER, given=_only_change, costly=True)
def feature_layer(case: Case, change: GraphChange) -> Explanation | None:
    """The vision features are taken after another number of encoder layers."""
    if (theirs := _depth(change.reference)) == (ours := _depth(change.candidate)):
        return None
    layer = case.reference_files.config.get("vision_feature_layer")
    configured = "" if layer is None else f" (vision_feature_layer is {layer})"
    evidence = f"the output of {change.file} is taken after {counted(ours, 'encoder layer')}, against {theirs}"
    return case.if_restoring_files_helps(evidence + configured)


def _changed(role: str, meaning: str, place: str) -> Cause:
    """The same graph with other values. If they have several roles, the first leads."""

    @Cause(role, meaning).test(*IN_A_GRAPH, prototype=place, refines=("decode_embedding",), costly=True)
    def test(case: Case) -> Explanation | None:
        case.need_second_export()
        changes = graph_changes(case)
        told = {one: "; ".join(c.describe(one) for c in changes if one in c.values) for one in VALUE_ROLES}
        told = {one: evidence for one, evidence in told.items() if evidence}
        if next(iter(told), None) != role or not all(change.values for change in changes):
            return None
        finding = case.if_restoring_files_helps(told.pop(role))
        return finding and replace(finding, also=told)

    return test


OF_VALUES = (
    _changed(graphs.WEIGHTS, "The same graph has other weights, which the evidence names.", _WEIGHTS),
    _changed(graphs.NORM_EPSILON, "The same graph has another epsilon in a norm.", _EPSILON),
    _changed(graphs.GRAPH_CONSTANT, "The same graph has another constant, such as the scale of attention.", _CONSTANT),
)


@hypothesis(Stage.LOGITS, prototype=_ROTARY, given=_only_change, refines=VALUE_ROLES, costly=True)
def rotary_embedding(case: Case, change: GraphChange) -> Explanation | None:
    """The graphs differ only in what feeds the sines and cosines of positions."""
    if {kind for kind, _ in change.landmarks} != {"Sin", "Cos"}:
        return None
    return case.if_restoring_files_helps(f"{change}, and all of that feeds only the sines and cosines of positions")


def _sharp_onset(case: Case) -> int | None:
    """The position before which the hidden states hold only noise, and at which they jump."""
    if (rows := rows_of(case, HIDDEN_STATES)) is None:
        return None
    at = int(np.argmax(rows.errors > case.limit))
    return case.pair.first_position + at if at > 1 and rows.errors[at] > 30 * rows.errors[:at].max() else None


@hypothesis(
    Stage.LOGITS, prototype=_MASK, genai=_GENAI_MASK, refines=VALUE_ROLES, costly=True, repairs=[other_back_end]
)
def graph_mask(case: Case) -> Explanation | None:
    """The language model gets the right inputs, and makes another attention mask of them."""
    onset, change = _sharp_onset(case), if_testable(_only_change, case)
    begins = "" if onset is None else f"the inputs are equal, and the error begins at position {onset}"
    if change and change.landmarks == {(ATTENTION, _MASK_PORT)}:
        evidence = f"{change}, and all of that feeds only the mask of attention"
        return case.if_restoring_files_helps(f"{begins}; {evidence}" if begins else evidence)
    if onset is not None and not change and onset != case.pair.reference.offset + case.pair.reference.prefill_rows:
        window = case.reference_files.text_config.get("sliding_window")
        types = rows_of(case, "lm_inputs/token_type_ids")
        if window and abs(onset - window) <= 1:
            return Explanation(f"{begins}, where the sliding window of {window} first hides a token", None)
        if types and types.reference.any() and onset == case.pair.first_position + types.reference.any(axis=1).argmax():
            return Explanation(f"{begins}, the first that token_type_ids lets attend to later tokens", None)
    if (finding := _sees_later_tokens(case)) is None:
        case.need_second_export()  # to rule out any other wrong mask
    return finding


def _sees_later_tokens(case: Case) -> Explanation | None:
    """Under a causal mask, no state changes when the prompt gets another ending."""
    probe, before = case.pair.probe, case.compared.candidate.turns[0]
    if case.pair.index or not case.fails(HIDDEN_STATES):
        return None
    longer = replace(probe.turns[0], parts=(*probe.turns[0].parts, " And what else?"), max_new_tokens=1)
    trace = case.run(case.candidate, replace(probe, name="other ending", turns=(longer,), num_beams=1))
    if trace.failure or not all({PROMPT_IDS, HIDDEN_STATES} <= set(turn.tensors) for turn in (before, trace.turns[0])):
        return None
    after = trace.turns[0].tensors
    shared = first_difference(before.tensors[PROMPT_IDS], after[PROMPT_IDS])
    inputs, states = (row_errors(before.tensors[k][:shared], after[k][:shared]) for k in (INPUTS_EMBEDS, HIDDEN_STATES))
    least = max(case.failed[-1].error or 0, 1e-2) / 10
    if not shared or inputs.max() > case.limit or not least < states.max() < np.inf:
        return None
    evidence = f"with another ending of the prompt, the candidate's states of the {shared} tokens before it change"
    return Explanation(f"{evidence} by {states.max():.1e}, so its mask is not causal", None)
