"""Where the image tokens lie in the prompt, and which row of the vision embeddings each one got."""

import numpy as np

from enabler_utils.core.words import counted
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS, INPUTS_EMBEDS, PROMPT_IDS
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.stages.tokens import first_difference

_SAME_DIRECTION = 1e-3  # distance between unit vectors; copies are at 1e-7, and neighbouring patches far above


def _directions(rows: np.ndarray) -> np.ndarray:
    """Unit vectors in few dimensions. Length is left out: a scaled row is in the right place, and a later stage's."""
    projected = np.nan_to_num(rows).astype(np.float64) @ np.random.RandomState(0).randn(rows.shape[1], 32)
    return projected / np.maximum(np.linalg.norm(projected, axis=1, keepdims=True), 1e-30)


def vision_row_at(inputs_embeds: np.ndarray, vision_embeds: np.ndarray) -> np.ndarray:
    """For each position, the vision row that it holds, or -1."""
    tokens, rows = _directions(inputs_embeds), _directions(vision_embeds)
    nearest = np.concatenate(
        [(chunk @ rows.T).argmax(axis=1) for chunk in np.array_split(tokens, len(tokens) // 512 + 1)]
    )
    return np.where(np.linalg.norm(tokens - rows[nearest], axis=1) < _SAME_DIRECTION, nearest, -1)


def _check_counts(pair: TurnPair) -> list[Check]:
    reference, candidate = (np.flatnonzero(ids == pair.files.image_token_id) for ids in pair.get(PROMPT_IDS))
    if not len(reference) or pair.reference.rows_without_ids:
        return []  # this family merges without a placeholder for each row
    if not len(candidate) and pair.candidate.rows_without_ids:
        return []  # this runner embeds only the text between the images
    checks = []
    # Some families add or drop rows on the way. The reference shows whether this one does.
    if pair.has(IMAGE_EMBEDS) and len(pair.get(IMAGE_EMBEDS)[0]) == len(reference):
        rows = len(pair.get(IMAGE_EMBEDS)[1])
        verdict = Verdict.MATCH if rows == len(candidate) else Verdict.DIVERGED
        detail = f"{len(candidate)} placeholders for {rows} rows of vision embeddings"
        checks.append(Check("placement/count", verdict, detail, same_shape=verdict.passes))
    return [*checks, check_places("placement/positions", "image", reference, candidate, pair)]


def check_places(name: str, kind: str, theirs: np.ndarray, ours: np.ndarray, pair: TurnPair) -> Check:
    """Of the placeholders of one kind of media."""
    if np.array_equal(theirs, ours):
        return Check(name, Verdict.MATCH, f"both have {counted(len(theirs), f'{kind} token')} in the same places")
    detail = f"{len(ours)} {kind} tokens against {len(theirs)}"
    if len(ours) == len(theirs):
        at = first_difference(theirs, ours)
        detail = f"{kind} token {at} lies at position {ours[at]}, against {theirs[at]}"
    return Check(name, Verdict.DIVERGED, detail, same_shape=pair.same_length)


def _check_rows(pair: TurnPair) -> list[Check]:
    if not (pair.has(INPUTS_EMBEDS) and pair.has(IMAGE_EMBEDS) and pair.same_length):
        return []
    (their_rows, our_rows), (their_tokens, our_tokens) = pair.get(IMAGE_EMBEDS), pair.by_position(INPUTS_EMBEDS)
    if (
        their_rows.shape != our_rows.shape
        or our_rows.shape[1] != our_tokens.shape[1]
        or not np.isfinite(our_rows).all()
    ):
        return []
    wanted, found = vision_row_at(their_tokens, their_rows), vision_row_at(our_tokens, our_rows)
    if not (wanted >= 0).any():
        return []
    # Rows may be equal, as those of padding are, so each side's row is looked up on the other side too.
    theirs, ours = _directions(their_rows), _directions(our_rows)
    as_wanted = (wanted >= 0) & (np.linalg.norm(_directions(our_tokens) - ours[wanted], axis=1) < _SAME_DIRECTION)
    as_found = np.linalg.norm(_directions(their_tokens) - theirs[found], axis=1) < _SAME_DIRECTION
    misplaced = (found >= 0) & ~as_wanted & ~as_found
    # Several image positions that hold one and the same vector were left as placeholders.
    missing = np.flatnonzero((wanted >= 0) & (found < 0))
    if (
        len(missing) > 1
        and not np.ptp(our_tokens[missing], axis=0).any()
        and np.ptp(their_tokens[missing], axis=0).any()
    ):
        misplaced[missing] = True
    if not misplaced.any():
        return [Check("placement/rows", Verdict.MATCH, "no vision row lies in a wrong place")]
    at = int(misplaced.argmax())
    holds, expected = (f"vision row {row}" if row >= 0 else "no vision row" for row in (found[at], wanted[at]))
    detail = (
        f"position {pair.first_position + at} holds {holds}, against {expected} in the reference "
        f"({counted(misplaced.sum(), 'wrong position')} in all)"
    )
    return [Check("placement/rows", Verdict.DIVERGED, detail)]


def compare(pair: TurnPair) -> list[Check]:
    if not pair.has_pictures:
        return [Check("placement", Verdict.NOT_APPLICABLE, "no image")]
    checks = (_check_counts(pair) if pair.has(PROMPT_IDS) else []) + _check_rows(pair)
    if not checks and not pair.same_length and pair.has(IMAGE_EMBEDS):
        theirs, ours = map(len, pair.get(IMAGE_EMBEDS))
        if theirs != ours:  # no placeholder shows it
            return [Check("placement/count", Verdict.DIVERGED, f"{ours} image rows against {theirs}", same_shape=False)]
    if not checks and pair.first_position and not pair.probe.turns[pair.index].media:
        return [Check("placement", Verdict.NOT_APPLICABLE, "the images lie in the cache, and had their own turn")]
    return checks or [Check("placement", Verdict.NOT_OBSERVED, "neither placeholders nor merged rows were seen")]
