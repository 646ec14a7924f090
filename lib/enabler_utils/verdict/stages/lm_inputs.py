"""Every named input of the language model, in the prefill and at each decode step."""

import numpy as np

from enabler_utils.runners.traces.assembly import INPUTS_EMBEDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.measures import Measurement, measure_tensors
from enabler_utils.verdict.pair import TurnPair

POSITIONS, ATTENTION_MASK = "lm_inputs/position_ids", "lm_inputs/attention_mask"
POSITION_SHIFT = "position_shift"


def comparable_positions(pair: TurnPair) -> tuple[np.ndarray, np.ndarray]:
    """[tokens, axes] each."""
    reference, candidate = pair.by_position(POSITIONS)
    narrow, wide = sorted((reference.shape[1], candidate.shape[1]))
    if narrow == 1:  # one counter stands for all axes
        return np.broadcast_to(reference, (len(reference), wide)), np.broadcast_to(candidate, (len(candidate), wide))
    if wide == narrow + 1 and not pair.both_run_the_ir:  # transformers drops the plain counter before the rotation
        return reference[:, -narrow:], candidate[:, -narrow:]
    return reference, candidate


def _check_positions(pair: TurnPair) -> Measurement:
    reference, candidate = comparable_positions(pair)
    check = measure_tensors(POSITIONS, reference, candidate)
    differs = isinstance(check, Check) and check.verdict is Verdict.DIVERGED and check.same_shape
    if differs and not np.ptp(shift := candidate - reference):
        detail = f"all positions are shifted by {shift.flat[0]}, which rotary embeddings do not see"
        return Check(POSITIONS, Verdict.CLOSE, detail, harmless=POSITION_SHIFT)
    return check


def _check(pair: TurnPair, key: str) -> Measurement:
    if key == ATTENTION_MASK:  # a row for each call
        calls = 1 + int(np.searchsorted(np.cumsum(pair.reference.rows_per_step), len(pair.decode_rows[0]), "right"))
        return measure_tensors(f"{key} (length, hidden positions)", *(rows[:calls] for rows in pair.get(key)))
    return _check_positions(pair) if key == POSITIONS and pair.is_per_token(key) else pair.measure(key)


def _one_sided(pair: TurnPair) -> list[Check]:
    """Two runners of an IR must feed the same names. Paged attention alone has no use for a mask."""
    if not pair.both_run_the_ir or pair.candidate_trace.failure:
        return []
    theirs, ours = set(pair.reference.names(Stage.LM_INPUTS)), set(pair.candidate.names(Stage.LM_INPUTS))
    checks = []
    for key in sorted(theirs ^ ours):
        has, lacks = (pair.reference_trace, pair.candidate_trace)[:: 1 if key in theirs else -1]
        if lacks.info.get("backend") == "paged" and key == ATTENTION_MASK:
            continue
        verdict = Verdict.DIVERGED if has.turns[pair.index].tensors[key].any() else Verdict.NOT_OBSERVED
        detail = f"{key.split('/')[1]} is fed by {has.runner}, and not by {lacks.runner}"
        checks.append(Check(key, verdict, detail, same_shape=False))
    return checks


def compare(pair: TurnPair) -> list[Measurement]:
    if not pair.has(INPUTS_EMBEDS):
        return [pair.not_observed(INPUTS_EMBEDS)]
    if not pair.same_length:
        theirs, ours = (turn.offset + turn.prefill_rows for turn in (pair.reference, pair.candidate))
        return [
            Check(INPUTS_EMBEDS, Verdict.DIVERGED, f"the prompt has {ours} rows against {theirs}", same_shape=False)
        ]
    keys = sorted(pair.shared(Stage.LM_INPUTS), key=lambda key: key != INPUTS_EMBEDS)
    return [*(_check(pair, key) for key in keys), *_one_sided(pair)]
