"""The answer, with both sides running free."""

from dataclasses import dataclass

import numpy as np

from enabler_utils.core.words import counted
from enabler_utils.runners.kinds import KINDS
from enabler_utils.runners.traces.assembly import PROMPT_IDS
from enabler_utils.runners.traces.turn import TurnTrace
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.stages.tokens import first_difference
from enabler_utils.verdict.vocabulary import legible

IDS, TEXT = "generation/ids", "generation/text"
TOKEN_DROPPED = "special_token_dropped"
FLIP = "generation/flip"  # each side took its own best token, so the logits are the cause


@dataclass(frozen=True)
class Flip:
    """The first step at which the two chose different tokens."""

    step: int
    reference_token: int
    candidate_token: int
    gap: str  # by how much the reference prefers its token: a lower bound if the other is not among its best
    follows_logits: bool


def best_tokens(turn: TurnTrace, step: int) -> dict[int, float]:
    """With their logits, from the highest down."""
    ids, values = (turn.tensors[f"logits/top_{name}"][step].tolist() for name in ("ids", "values"))
    return dict(zip(ids, values, strict=True))


def _scores(pair: TurnPair, turn: TurnTrace, step: int) -> dict[int, float]:
    """Of the best tokens of a step, after the penalties."""
    scores, said, penalty = best_tokens(turn, step), (turn.ids or [])[:step], penalty_of(pair)
    frequency, presence = (pair.probe.decoding.get(f"{name}_penalty", 0) for name in ("frequency", "presence"))
    for token in scores.keys() & {*turn.tensors.get(PROMPT_IDS, np.zeros(0)).tolist(), *said}:
        scores[token] = scores[token] / penalty if scores[token] > 0 else scores[token] * penalty
        scores[token] -= frequency * said.count(token) + presence * (token in said)
    return scores


def penalty_of(pair: TurnPair) -> float:
    return float(pair.probe.repetition_penalty or pair.files.generation_config.get("repetition_penalty") or 1)


def find_flip(pair: TurnPair) -> Flip | None:
    theirs, ours = pair.reference.ids or [], pair.candidate.ids or []
    step = first_difference(theirs, ours)
    if step == min(len(theirs), len(ours)):
        return None
    if pair.probe.has_beams or not pair.has("logits/top_ids") or step >= min(map(len, pair.get("logits/top_ids"))):
        return Flip(step, theirs[step], ours[step], "", False)
    their_scores, our_scores = (_scores(pair, turn, step) for turn in (pair.reference, pair.candidate))
    follows = all(s.get(t) == max(s.values()) for s, t in ((their_scores, theirs[step]), (our_scores, ours[step])))
    last = min(their_scores.values())
    lead = their_scores.get(theirs[step], last) - their_scores.get(ours[step], last)
    gap = f"{lead:.3g}" if ours[step] in their_scores else f"over {lead:.3g}"
    return Flip(step, theirs[step], ours[step], gap, follows)


def _check_ids(pair: TurnPair, theirs: list[int], ours: list[int]) -> Check:
    stops, whole = pair.probe.decoding.get("stop", ()), pair.vocabulary.text(theirs)
    if ours == theirs[: len(ours)] and any(stop in whole for stop in stops):  # the text then shows where each ends
        return Check(IDS, Verdict.MATCH, "both generate the same ids up to the stop string")
    if theirs == ours:
        return Check(IDS, Verdict.MATCH, f"both generate the same {counted(len(theirs), 'id')}")
    if (flip := find_flip(pair)) is None:
        last = pair.vocabulary.piece(min(theirs, ours, key=len)[-1]) if theirs and ours else "nothing"
        lengths = f"the answer has {counted(len(ours), 'token')}, against {len(theirs)} in the reference"
        return Check(IDS, Verdict.DIVERGED, f"{lengths}; the shorter ends on {last}")
    chosen, wanted = (pair.vocabulary.piece(token) for token in (flip.candidate_token, flip.reference_token))
    gap = flip.gap and f", with a logit gap of {flip.gap} in the reference"
    detail = f"step {flip.step} gives {chosen} ({flip.candidate_token}) against {wanted} ({flip.reference_token}){gap}"
    return Check(FLIP if flip.follows_logits else IDS, Verdict.DIVERGED, detail)


def _check_equal_text(pair: TurnPair) -> Check:
    """A caller of transformers can decode the ids again. GenAI returns the text alone, without special tokens."""
    ids, files = pair.reference.ids or [], pair.files
    ends = {*files.stop_ids, *pair.probe.stop_ids}
    added = set(files.added_tokens.values()) - ends if KINDS[pair.candidate_trace.runner].uses_genai_build else ()
    tokens = (pair.vocabulary.text([token]).strip() for token in dict.fromkeys(ids) if token in added)
    if not (dropped := [token for token in tokens if token not in (pair.candidate.text or "")]):
        return Check(TEXT, Verdict.MATCH, "the text is equal")
    whole = pair.vocabulary.text(token for token in ids if token not in ends)
    detail = (
        f"both answer {whole[:200]!r}, but GenAI's text drops special tokens, so its callers lose "
        f"{', '.join(dropped[:5])}. To keep them, collect the ids with a streamer, and decode those with "
        "skip_special_tokens=False"
    )
    return Check(TEXT, Verdict.CLOSE, detail, harmless=TOKEN_DROPPED)


def compare(pair: TurnPair) -> list[Check]:
    reference, candidate = pair.reference, pair.candidate
    if reference.text is None or candidate.text is None:
        return [Check(TEXT, Verdict.NOT_OBSERVED, "no answer")]
    checks = [] if reference.ids is None or candidate.ids is None else [_check_ids(pair, reference.ids, candidate.ids)]
    if checks and not checks[0].verdict.passes:
        return checks
    if legible(reference.text) == legible(candidate.text):
        return [*checks, _check_equal_text(pair)]
    detail = f"the text is {candidate.text[:200]!r} against {reference.text[:200]!r}"
    return [*checks, Check(TEXT, Verdict.DIVERGED, detail)]
