"""Tells a tensor that our rules cannot line up from one that is wrong."""

from dataclasses import replace

from enabler_utils.runners.traces.assembly import is_final, label_of
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import RAISED, Check, Results, StageResult, Verdict

_BEFORE_THE_LANGUAGE_MODEL = (Stage.TOKENS, Stage.PROCESSOR, Stage.VISION, Stage.PLACEMENT)


def block_unmapped(seen: Results) -> Results:
    """If the language model gets and gives the same on both sides, an earlier tensor of another shape is only stored
    in another way. That is no divergence, and no match either, since its values were never compared."""
    if any(seen[stage].verdict is not Verdict.MATCH for stage in (Stage.LM_INPUTS, Stage.LOGITS)):
        return seen
    earlier = (seen[stage] for stage in _BEFORE_THE_LANGUAGE_MODEL if seen[stage].diverged)
    return seen | {one.stage: StageResult.of(one.stage, map(_blocked, one.checks), one.trace) for one in earlier}


def _blocked(check: Check) -> Check:
    if check.verdict is not Verdict.DIVERGED or check.name == RAISED or check.same_shape:
        return check
    detail = (
        f"{check.detail}. Yet the language model's inputs and logits agree, so the two sides lay this tensor out "
        f"differently and it cannot be compared. {_remedy(check.name)}"
    )
    return replace(check, verdict=Verdict.BLOCKED, detail=detail)


def _remedy(key: str) -> str:
    if not key.startswith((f"{Stage.PROCESSOR}/", f"{Stage.VISION}/")):
        return "Give the id of the picture's placeholder as image_token_id in config.json"
    label = "<part>.out.<name>" if is_final(key) else label_of(key)
    return (
        "Say how to line it up in the family file: `from enabler_utils.blocks import TensorRule`, then "
        f'`TENSOR_RULES = [TensorRule("{label}", rows="flat")]`. docs/adding-a-family.md lists the other `rows`'
    )
