"""Tells a stage's own error from one that it inherits, by feeding the reference's tensors at the earlier stages."""

import math
from collections.abc import Callable

from enabler_utils.comparison.results import StageResult, Verdict
from enabler_utils.comparison.stages.generation import FLIP
from enabler_utils.comparison.stages.lm_inputs import POSITION_SHIFT
from enabler_utils.traces.assembly import INPUTS_EMBEDS
from enabler_utils.traces.trace import Stage

NEAR_TIE, FLOAT_NOISE = "near_tie", "float_noise"
_MAX_AMPLIFICATION = 100
Rerun = Callable[[tuple[str, ...]], list[StageResult]]  # given the keys to substitute


def isolate(results: list[StageResult], rerun: Rerun | None, free_running: bool) -> None:
    """Set each result's origin. A difference inherited from harmless causes alone becomes `close`.

    `free_running` says that reruns choose their own tokens, as beams do, so that they judge the answer too.
    """
    last = len(results) if free_running else len(results) - 1
    current, entangled, tokens_differ = results, False, False
    keys: list[str] = []
    for index, result in enumerate(results[:last]):
        again, roots = current[index], [root for root in results[:index] if root.origin == "own"]
        # The image's stages do not depend on the prompt, so other tokens entangle only those after them.
        entangled |= tokens_differ and result.stage is Stage.PLACEMENT
        if again is not result and Verdict.DIVERGED in (result.verdict, again.verdict):
            result.isolated = again
        if again.verdict.passes and result.verdict is Verdict.DIVERGED:
            _inherit(result, [r for r in roots if r.stage is not Stage.TOKENS or result.stage is not Stage.VISION])
        may_be_noise = result.stage is Stage.LM_INPUTS and _may_be_amplified(again, logits=current[index + 1])
        if may_be_noise and again.verdict is Verdict.MATCH and rerun and not entangled:
            current = rerun((*keys, *_keys_to_feed(again)))
        if again.verdict not in (Verdict.DIVERGED, Verdict.CLOSE):
            continue
        if again.verdict is Verdict.DIVERGED:
            result.verdict, result.harmless = Verdict.DIVERGED, None
        result.origin = result.origin or (None if entangled else "own")
        later_diverged = any(later.verdict is Verdict.DIVERGED for later in current[index + 1 : last])
        if later_diverged and not entangled and result.stage is not Stage.LOGITS:
            wider = [*keys, *_keys_to_feed(again)]
            attempt = rerun(tuple(wider)) if rerun and all(check.same_shape for check in again.checks) else None
            if attempt and _took_effect(attempt[index]):
                current, keys = attempt, wider
                if not may_be_noise:
                    _suspect_shift(again, result, attempt)
            elif result.stage is Stage.TOKENS:
                tokens_differ = True
            else:
                entangled = True
    if not free_running:
        _judge_answer(results[-1], logits=results[-2])


def _may_be_amplified(inputs: StageResult, logits: StageResult) -> bool:
    """Whether logits just over the tolerance may come from inputs that are within it. A rerun then decides."""
    noise, error = max(check.error or 0 for check in inputs.checks), logits.decisive.error or math.inf
    return inputs.verdict.passes and logits.verdict is Verdict.DIVERGED and error <= _MAX_AMPLIFICATION * noise


def _keys_to_feed(result: StageResult) -> list[str]:
    if result.stage is Stage.PLACEMENT:
        return [INPUTS_EMBEDS]
    return sorted({key for turn in result.trace.turns for key in turn.names(result.stage)}) if result.trace else []


def _took_effect(result: StageResult) -> bool:
    # A mask between two vision models cannot be replaced, but their output was.
    return all(c.verdict is not Verdict.DIVERGED or ".in." in c.name for c in result.checks) and (
        result.verdict is not Verdict.BLOCKED
    )


def _suspect_shift(again: StageResult, result: StageResult, attempt: list[StageResult]) -> None:
    """A shift of all positions is harmless only if undoing it changes nothing."""
    if again.harmless == POSITION_SHIFT and attempt[-2].verdict.passes:
        result.verdict, result.harmless, result.origin = Verdict.DIVERGED, None, "own"


def _inherit(result: StageResult, roots: list[StageResult]) -> None:
    result.origin = "inherited"
    if all(root.verdict is Verdict.CLOSE for root in roots):
        result.verdict, result.harmless = Verdict.CLOSE, roots[0].harmless if roots else FLOAT_NOISE


def _judge_answer(answer: StageResult, logits: StageResult) -> None:
    if answer.verdict is not Verdict.DIVERGED:
        return
    if any(check.name != FLIP for check in answer.checks if not check.verdict.passes):
        answer.origin = "own" if logits.verdict.passes else None
    elif logits.verdict.passes:
        # Each side took its best token from logits that agree, so the gap lies within the measured noise.
        answer.verdict, answer.harmless, answer.origin = Verdict.CLOSE, NEAR_TIE, "inherited"
    else:
        answer.origin = "inherited"
