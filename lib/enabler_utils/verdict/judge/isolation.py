"""Tells a stage's own error from one that it inherits, by feeding the reference's tensors at the earlier stages."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from enabler_utils.runners.traces.assembly import INPUTS_EMBEDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Results, StageResult, Verdict
from enabler_utils.verdict.stages.generation import FLIP
from enabler_utils.verdict.stages.lm_inputs import POSITION_SHIFT
from enabler_utils.verdict.tolerance import DEFAULT, FLOAT_NOISE

NEAR_TIE = "near_tie"
# By which a language model enlarges an error of its inputs. Single rows of a linear attention were seen to reach 160.
_USUAL_GAIN, _LARGEST_GAIN = 100, 1000

Rerun = Callable[[tuple[str, ...]], Results]  # given the keys to substitute


@dataclass(frozen=True)
class _Footing:
    """The pass that speaks for a stage: the one with the differences of earlier stages taken out."""

    results: Results
    fed: tuple[str, ...] = ()
    stuck: frozenset[Stage] = frozenset()  # earlier stages whose difference could not be taken out

    def entangles(self, stage: Stage) -> bool:
        return any(_feeds(earlier, stage) for earlier in self.stuck)


def _feeds(earlier: Stage, later: Stage) -> bool:
    """The image's stages do not depend on the prompt."""
    return earlier is not Stage.TOKENS or later not in (Stage.PROCESSOR, Stage.VISION)


def isolate(seen: Results, rerun: Rerun | None, free_running: bool) -> Results:
    """Each result with its origin. A difference inherited from harmless causes alone becomes `close`.

    `free_running` says that reruns choose their own tokens, as beams do, so that they judge the answer too.
    """
    stages = [stage for stage in Stage if free_running or stage is not Stage.GENERATION]
    footings = {Stage.TOKENS: _Footing(seen)}
    for stage, following in pairwise(stages):
        later = stages[stages.index(following) :]
        footings[following] = _past(stage, footings[stage], later, rerun)
    judged: Results = {}
    for stage in stages:
        roots = [root for root in judged.values() if root.origin == "own" and _feeds(root.stage, stage)]
        judged[stage] = _with_origin(seen[stage], footings[stage], roots)
        if stage is Stage.LM_INPUTS and _shift_matters(footings[stage], footings[Stage.LOGITS]):
            judged[stage] = replace(judged[stage], verdict=Verdict.DIVERGED, harmless=None, origin="own")
    if not free_running:
        judged[Stage.GENERATION] = _answer(seen[Stage.GENERATION], judged[Stage.LOGITS])
    return judged


def _past(stage: Stage, footing: _Footing, later: list[Stage], rerun: Rerun | None) -> _Footing:
    """The footing of the stages after this one."""
    result = footing.results[stage]
    if footing.entangles(stage) or stage is Stage.LOGITS or not any(footing.results[one].diverged for one in later):
        return footing
    fed = (*footing.fed, *_keys_to_feed(result))
    if result.verdict not in (Verdict.DIVERGED, Verdict.CLOSE):
        amplified = stage is Stage.LM_INPUTS and _may_be_amplified(footing.results, _LARGEST_GAIN)
        return replace(footing, results=rerun(fed), fed=fed) if amplified and rerun else footing
    if rerun and all(check.same_shape for check in result.checks) and _took_effect((attempt := rerun(fed))[stage]):
        return replace(footing, results=attempt, fed=fed)
    return replace(footing, stuck=footing.stuck | {stage})


def _with_origin(result: StageResult, footing: _Footing, roots: list[StageResult]) -> StageResult:
    """`roots` are the earlier stages that feed this one and have an error of their own."""
    alone = footing.results[result.stage]
    if alone is not result and (result.diverged or alone.diverged):
        result = replace(result, isolated=alone)
    if alone.verdict.passes and result.diverged:
        if any(root.verdict is not Verdict.CLOSE for root in roots):
            return replace(result, origin="inherited")
        harmless = roots[0].harmless if roots else FLOAT_NOISE
        return replace(result, origin="inherited", verdict=Verdict.CLOSE, harmless=harmless)
    if alone.diverged:
        result = replace(result, verdict=Verdict.DIVERGED, harmless=None)
    differs = alone.verdict in (Verdict.DIVERGED, Verdict.CLOSE)
    return replace(result, origin="own") if differs and not footing.entangles(result.stage) else result


def _may_be_amplified(results: Results, gain: float = _USUAL_GAIN) -> bool:
    """Whether logits just over the tolerance may come from inputs that are within it. A rerun then decides."""
    inputs, logits = results[Stage.LM_INPUTS], results[Stage.LOGITS]
    noise, error = max(check.error or 0 for check in inputs.checks), logits.decisive.error or math.inf
    return inputs.verdict.passes and logits.diverged and error <= min(gain * noise, DEFAULT.most_noise)


def _keys_to_feed(result: StageResult) -> list[str]:
    if result.stage is Stage.PLACEMENT:
        return [INPUTS_EMBEDS]
    return sorted({key for turn in result.trace.turns for key in turn.names(result.stage)}) if result.trace else []


def _took_effect(result: StageResult) -> bool:
    # A mask between two vision models cannot be replaced, but their output was.
    return all(c.verdict is not Verdict.DIVERGED or ".in." in c.name for c in result.checks) and (
        result.verdict is not Verdict.BLOCKED
    )


def _shift_matters(before: _Footing, after: _Footing) -> bool:
    """A shift of all positions is harmless only if undoing it changes nothing."""
    shifted = before.results[Stage.LM_INPUTS].harmless == POSITION_SHIFT and not _may_be_amplified(before.results)
    return shifted and after.fed != before.fed and after.results[Stage.LOGITS].verdict.passes


def _answer(answer: StageResult, logits: StageResult) -> StageResult:
    if not answer.diverged:
        return answer
    if any(check.name != FLIP for check in answer.checks if not check.verdict.passes):
        return replace(answer, origin="own" if logits.verdict.passes else None)
    if logits.verdict.passes:
        # Each side took its best token from logits that agree, so the gap lies within the measured noise.
        return replace(answer, verdict=Verdict.CLOSE, harmless=NEAR_TIE, origin="inherited")
    return replace(answer, origin="inherited")
