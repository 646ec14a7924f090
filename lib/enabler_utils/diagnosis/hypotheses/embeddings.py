"""Rows of embeddings or logits that are right but for their places, their number or a simple operation."""

import numpy as np

from enabler_utils.core.words import counted
from enabler_utils.diagnosis.case import Case, Explanation, once_per_case
from enabler_utils.diagnosis.hypothesis import Cause, hypothesis
from enabler_utils.diagnosis.patterns.copies import reordered
from enabler_utils.diagnosis.patterns.curves import soft_cap
from enabler_utils.diagnosis.places import OF_THE_FAMILY
from enabler_utils.diagnosis.rows import TOP_VALUES, Rows, undoes_rows, which_rows
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS, INPUTS_EMBEDS, PIXELS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import relative_error
from enabler_utils.verdict.stages.logits import VALUES
from enabler_utils.verdict.stages.placement import vision_row_at

Held = tuple[np.ndarray, np.ndarray]  # for each position of either side, the vision row that it holds, or -1
_IN_GENAI = f"`get_inputs_embeds` in {OF_THE_FAMILY}, scale_emb in config.json, or the export's text embeddings IR"
_VISION = {"prototype": "the vision IR, which `embed` runs", "genai": "the export's vision IR"}
_MERGE = {"prototype": "`embed`, `embed_tokens` or `merge`", "genai": _IN_GENAI}
_HEAD = "the end of the export's language IR"


@hypothesis(Stage.VISION, prototype="`embed`, or the vision IR")
@undoes_rows
def row_order(_: Case, rows: Rows) -> tuple[np.ndarray, str] | None:
    """The right rows of embeddings, or whole pictures, are in another order."""
    ordered, words = reordered(rows.reference, rows.candidate)
    return ordered, f"the {len(ordered)} rows of {rows.name} {words}"


@hypothesis(Stage.VISION, prototype="the export: vision_feature_select_strategy")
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
        evidence = f"in each tile the candidate {what} ({ours.shape[1]} rows against {theirs.shape[1]}); undoing that"
        if finding := case.if_removed(evidence, case.error, relative_error(*map(np.concatenate, (wanted, found)))):
            return finding
    return None


@hypothesis(
    Stage.PLACEMENT, prototype="`expand_image`", genai=f"`normalize_prompt` in {OF_THE_FAMILY}", either_side=True
)
def placeholder_count(case: Case) -> Explanation | None:
    """The prompt has another number of placeholders for the same vision rows."""
    theirs, ours = case.placeholders
    rows = set(map(len, case.pair.get(IMAGE_EMBEDS))) if case.pair.has(IMAGE_EMBEDS) else set()
    if not ours or len(rows) > 1:
        return None
    evidence = f"{ours} image placeholders" + "".join(f" for {count} rows of vision embeddings" for count in rows)
    if not case.is_blocked:
        return Explanation(f"the prompt has {evidence}, against {theirs}") if theirs != ours else None
    fix = (
        "In the processor's files: the sizes, patch size and extra tokens from which it counts placeholders must be "
        "those of config.json. Also keep the placeholder out of the prompt's own text"
    )
    is_miscounted = rows - {theirs} and not case.pair.probe.videos
    return (
        Explanation(f"the reference's prompt has {evidence}, and {case.detail}", None, fix=fix)
        if is_miscounted
        else None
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


@hypothesis(Stage.PLACEMENT, prototype="`merge`", given=_rows_held)
def image_offset(_: Case, held: Held) -> Explanation | None:
    """All vision rows lie a fixed distance from their placeholders."""
    wanted, found = held
    theirs, ours = np.flatnonzero(wanted >= 0), np.flatnonzero(found >= 0)
    if not np.array_equal(wanted[theirs], found[ours]) or np.ptp(shift := ours - theirs):
        return None
    distance = f"{counted(abs(shift[0]), 'position')} {'after' if shift[0] > 0 else 'before'}"
    return Explanation(f"all {len(ours)} vision rows lie {distance} their placeholders, in the right order")


@hypothesis(Stage.PLACEMENT, prototype="`merge`", given=_rows_held)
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


@undoes_rows
def _scaled(case: Case, rows: Rows) -> tuple[np.ndarray, str] | None:
    theirs, ours = (side[rows.wrong].astype(np.float64) for side in (rows.reference, rows.candidate))
    factor = float(np.vdot(theirs, ours) / np.vdot(theirs, theirs))
    if not 1e-6 < abs(factor) < np.inf:
        return None
    width = rows.reference.shape[1]
    roots = {f"the square root of the width {width}": width**0.5, f"one over the square root of {width}": width**-0.5}
    hint = "".join(f", which is {name}" for name, root in roots.items() if np.isclose(factor, root, rtol=5e-3))
    undone = np.where(rows.wrong[:, None], rows.candidate / factor, rows.candidate)
    return undone, f"in {which_rows(case, rows)}, the values are {factor:.5g} times the reference's{hint}"


@undoes_rows
def _offset(case: Case, rows: Rows) -> tuple[np.ndarray, str] | None:
    theirs = rows.reference[rows.wrong]
    if relative_error(theirs, np.broadcast_to(theirs[0], theirs.shape)) < 0.01:
        return None  # any error in one row, or in equal rows, is an offset
    offset = (rows.candidate - rows.reference)[rows.wrong].mean(axis=0)
    is_uniform = offset.std() < 0.01 * abs(offset.mean())
    what = f"{offset.mean():.4g}" if is_uniform else f"one vector of norm {np.linalg.norm(offset):.3g}"
    return rows.candidate - rows.wrong[:, None] * offset, f"{what} is added to {which_rows(case, rows)}"


embedding_scale = Cause("embedding_scale", "The embeddings of text, of pictures or of both are a constant multiple.")
embedding_offset = Cause("embedding_offset", "One vector is added to the embeddings.")
for _stage, _places in ((Stage.VISION, _VISION), (Stage.LM_INPUTS, _MERGE)):
    embedding_scale.test(_stage, **_places)(_scaled)
    embedding_offset.test(_stage, **_places)(_offset)
logit_scale = Cause("logit_scale", "The logits are a constant multiple.").test(Stage.LOGITS, prototype=_HEAD)(_scaled)
logit_bias = Cause("logit_bias", "One vector is added to the logits.").test(Stage.LOGITS, prototype=_HEAD)(_offset)


@hypothesis(Stage.LOGITS, prototype=_HEAD)
def logit_softcap(case: Case) -> Explanation | None:
    """The logits are capped softly on one side only."""
    if not case.fails_only("logits/logits") or not case.pair.has(VALUES):
        return None
    theirs, ours = case.pair.by_step(TOP_VALUES)
    for side, uncapped, capped in (("candidate", theirs, ours), ("reference", ours, theirs)):
        if 0 < capped.max() < uncapped.max():
            how, predicted = soft_cap(uncapped.astype(np.float64), capped)
            configured = case.reference_files.text_config.get("final_logit_softcapping")
            evidence = f"only the {side}'s logits are {how}, and final_logit_softcapping is {configured}; undoing that"
            return case.if_removed(evidence, relative_error(theirs, ours), relative_error(capped, predicted))
    return None
