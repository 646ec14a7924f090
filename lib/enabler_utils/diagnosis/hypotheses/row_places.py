"""The right rows of embeddings in other places, or in another number."""

import numpy as np

from enabler_utils.core.words import counted
from enabler_utils.diagnosis.case import Case, once_per_case
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.diagnosis.patterns.copies import reordered
from enabler_utils.diagnosis.places import OF_THE_FAMILY
from enabler_utils.diagnosis.rows import Rows, undoes_rows
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS, INPUTS_EMBEDS, PIXELS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import relative_error
from enabler_utils.verdict.stages.placement import vision_row_at

Held = tuple[np.ndarray, np.ndarray]  # for each position of either side, the vision row that it holds, or -1


@hypothesis("row_order", Stage.VISION, prototype="`embed`, or the vision IR")
@undoes_rows
def row_order(_: Case, rows: Rows) -> tuple[np.ndarray, str] | None:
    """The right rows of embeddings, or whole pictures, are in another order."""
    ordered, words = reordered(rows.reference, rows.candidate)
    return ordered, f"the {len(ordered)} rows of {rows.name} {words}"


@hypothesis("class_token", Stage.VISION, prototype="the export: vision_feature_select_strategy")
def class_token(case: Case) -> Explanation | None:
    """The vision rows are equal once each tile's first row is dropped on one side."""
    pair = case.pair
    if not case.fails_only(IMAGE_EMBEDS) or not pair.has(PIXELS) or pair.reference.tensors[PIXELS].ndim != 4:
        return None
    tiles = len(pair.reference.tensors[PIXELS])
    if any(len(rows) % tiles for rows in pair.get(IMAGE_EMBEDS)):
        return None
    theirs, ours = (rows.reshape(tiles, -1, rows.shape[1]) for rows in pair.get(IMAGE_EMBEDS))
    guesses = {
        "keeps a first row that the reference drops": (theirs, ours[:, 1:]),
        "drops a first row that the reference keeps": (theirs[:, 1:], ours),
        "drops the last row in place of the first": (theirs[:, :-1], ours[:, 1:]),
    }
    for what, (wanted, found) in guesses.items():
        after = relative_error(np.concatenate(wanted), np.concatenate(found))
        if case.removes(case.failed[0].error or 1, after):
            counts = f"{ours.shape[1]} rows against {theirs.shape[1]}"
            return Explanation(f"in each tile the candidate {what} ({counts}); the others agree to {after:.1e}", after)
    return None


@hypothesis(
    "placeholder_count", Stage.PLACEMENT, prototype="`expand_image`", genai=f"`normalize_prompt` in {OF_THE_FAMILY}"
)
def placeholder_count(case: Case) -> Explanation | None:
    """The prompt has another number of placeholders for the same vision rows."""
    pair = case.pair
    if not pair.has(PROMPT_IDS):
        return None
    theirs, ours = (int((ids == pair.files.image_token_id).sum()) for ids in pair.get(PROMPT_IDS))
    if theirs == ours or not ours:
        return None
    rows = ""
    if pair.has(IMAGE_EMBEDS):
        wanted, found = map(len, pair.get(IMAGE_EMBEDS))
        if wanted != found:
            return None
        rows = f", for {found} rows of vision embeddings on both sides"
    return Explanation(f"the prompt has {ours} image placeholders against {theirs}{rows}")


@placeholder_count.test(Stage.PLACEMENT, either_side=True)
def _of_the_reference(case: Case) -> Explanation | None:
    pair = case.pair
    if not case.is_blocked or not pair.has(PROMPT_IDS) or not pair.has(IMAGE_EMBEDS) or pair.probe.videos:
        return None
    tensors = pair.reference.tensors
    places, rows = int((tensors[PROMPT_IDS] == pair.files.image_token_id).sum()), len(tensors[IMAGE_EMBEDS])
    if not places or places == rows:
        return None
    return Explanation(
        f"the reference's prompt has {places} image placeholders for {rows} rows of vision embeddings, and "
        f"{case.failed[0].detail}",
        None,
        fix="In the processor's files: the sizes, patch size and extra tokens from which it counts placeholders must "
        "be those of config.json. Also keep the placeholder out of the prompt's own text",
    )


@once_per_case
def _rows_held(case: Case) -> Held | None:
    pair = case.pair
    if not case.fails_only("placement/rows"):
        return None
    sides = zip(pair.by_position(INPUTS_EMBEDS), pair.get(IMAGE_EMBEDS), strict=True)
    wanted, found = (vision_row_at(tokens, rows) for tokens, rows in sides)
    return wanted, found


@row_order.test(Stage.PLACEMENT, prototype="`merge`, or the order of the rows that it gets", given=_rows_held)
def _when_merged(case: Case, held: Held) -> Explanation | None:
    wanted, found = held
    if not np.array_equal(wanted >= 0, found >= 0) or sorted(wanted) != sorted(found):
        return None
    first = int(np.argmax(wanted != found))
    return Explanation(
        f"the placeholders hold the right {(found >= 0).sum()} vision rows in another order: from position "
        f"{case.pair.first_position + first}, rows {found[first:][:8].tolist()} against {wanted[first:][:8].tolist()}"
    )


@hypothesis("image_offset", Stage.PLACEMENT, prototype="`merge`", given=_rows_held)
def image_offset(_: Case, held: Held) -> Explanation | None:
    """All vision rows lie a fixed distance from their placeholders."""
    wanted, found = held
    theirs, ours = np.flatnonzero(wanted >= 0), np.flatnonzero(found >= 0)
    if not np.array_equal(wanted[theirs], found[ours]) or np.ptp(shift := ours - theirs):
        return None
    return Explanation(
        f"all {len(ours)} vision rows lie {counted(abs(shift[0]), 'position')} {'after' if shift[0] > 0 else 'before'} "
        "their placeholders, in the right order"
    )


@hypothesis("image_not_merged", Stage.PLACEMENT, prototype="`merge`", given=_rows_held)
def image_not_merged(case: Case, held: Held) -> Explanation | None:
    """Placeholders keep their text embedding, and get no vision rows."""
    wanted, found = held
    lacking = wanted != found
    if (found[lacking] >= 0).any() or np.ptp(case.pair.by_position(INPUTS_EMBEDS)[1][lacking], axis=0).any():
        return None
    return Explanation(
        f"{lacking.sum()} of {(wanted >= 0).sum()} placeholders hold one and the same vector in place of their "
        f"vision rows, from position {case.pair.first_position + lacking.argmax()}"
    )
