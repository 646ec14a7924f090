"""Logits at each step, with the candidate forced along the reference's tokens, and the states they come from."""

from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.measures import Measurement
from enabler_utils.verdict.pair import TurnPair

VALUES, HIDDEN_STATES = "logits/values", "logits/hidden"


def compare(pair: TurnPair) -> list[Measurement]:
    if not pair.has(VALUES):
        return [pair.not_observed(VALUES)]
    if pair.reference.vocabulary != pair.candidate.vocabulary:
        detail = f"{pair.candidate.vocabulary} logits against {pair.reference.vocabulary}"
        return [Check(VALUES, Verdict.DIVERGED, detail, same_shape=False)]
    checks = [pair.measure(VALUES, "logits/logits")]
    if pair.has(HIDDEN_STATES) and pair.same_length and pair.is_per_token(HIDDEN_STATES):
        checks.append(pair.measure(HIDDEN_STATES, f"{HIDDEN_STATES} state"))
    followed, steps = len(pair.decode_rows[0]), sum(pair.reference.rows_per_step)
    if followed < steps and not pair.probe.has_beams and not pair.candidate_trace.failure:
        detail = f"the candidate followed the reference's tokens for only {followed} of {steps} steps"
        checks.append(Check("logits/forcing", Verdict.BLOCKED, detail))
    return checks
