"""Rows of floats that are right but for a simple operation."""

import numpy as np

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Cause, Explanation, Places, hypothesis
from enabler_utils.diagnosis.patterns.curves import soft_cap
from enabler_utils.diagnosis.rows import Rows, undoes_rows, which_rows
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import relative_error
from enabler_utils.verdict.stages.logits import VALUES

_VISION: Places = {"prototype": "the vision IR, which `embed` runs", "genai": "the export's vision IR"}
_MERGE: Places = {
    "prototype": "`embed`, `embed_tokens` or `merge`",
    "genai": "`get_inputs_embeds` in visual_language/<family>/classes.cpp, scale_emb in config.json, or the "
    "export's text embeddings IR",
}
_HEAD: Places = {"prototype": "the end of the language IR", "genai": "the end of the export's language IR"}


@undoes_rows
def _scaled(case: Case, rows: Rows) -> tuple[np.ndarray, str] | None:
    theirs, ours = (side[rows.wrong].astype(np.float64) for side in (rows.reference, rows.candidate))
    factor = float(np.vdot(theirs, ours) / np.vdot(theirs, theirs))
    if not 1e-6 < abs(factor) < np.inf:
        return None
    width = rows.reference.shape[1]
    roots = {
        f"the square root of the width {width}": width**0.5,
        f"one over the square root of {width}": width**-0.5,
    }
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
logit_scale = Cause("logit_scale", "The logits are a constant multiple.").test(Stage.LOGITS, **_HEAD)(_scaled)
logit_bias = Cause("logit_bias", "One vector is added to the logits.").test(Stage.LOGITS, **_HEAD)(_offset)


@hypothesis("logit_softcap", Stage.LOGITS, **_HEAD)
def logit_softcap(case: Case) -> Explanation | None:
    """The logits are capped softly on one side only."""
    if not case.fails_only("logits/logits") or not case.pair.has(VALUES):
        return None
    theirs, ours = case.pair.by_step("logits/top_values")
    for side, uncapped, capped in (("candidate", theirs, ours), ("reference", ours, theirs)):
        if 0 < capped.max() < uncapped.max():
            how, predicted = soft_cap(uncapped.astype(np.float64), capped)
            if case.removes(relative_error(theirs, ours), after := relative_error(capped, predicted)):
                configured = case.reference_files.text_config.get("final_logit_softcapping")
                evidence = f"only the {side}'s logits are {how}, and final_logit_softcapping is {configured}"
                return Explanation(f"{evidence}; undoing that leaves {after:.1e} in the best logits", after)
    return None
