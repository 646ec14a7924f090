"""Two traces of one probe, measured at every stage. Nothing here runs a model."""

from collections.abc import Sequence
from dataclasses import replace

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import is_too_long, is_unsupported
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS, INPUTS_EMBEDS, PIXELS, PROMPT_IDS
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage, stage_of_part
from enabler_utils.runners.worker.failures import RAISED_BY, SETTINGS, TEMPLATE
from enabler_utils.verdict.checks import RAISED, Check, Verdict
from enabler_utils.verdict.measures import Measurement, Measurements, Pass
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.stages import generation, lm_inputs, logits, placement, processor, tokens, video, vision

_MODULES = dict(zip(Stage, (tokens, processor, vision, placement, lm_inputs, logits, generation), strict=True))
_STAGES_OF_PARTS = {TEMPLATE: Stage.TOKENS, SETTINGS: Stage.GENERATION}


def measure_traces(probe: Probe, files: ModelFiles, reference: Trace, forced: Trace, free: Trace) -> Pass:
    """`forced` followed the reference's tokens, and may be `free` itself when that chose the same."""
    if unusable := _without_comparison(reference, forced, free):
        return unusable
    if reference.failure:
        return _blocked_by(TurnPair(probe, files, reference, reference, len(reference.turns) - 1))
    measured = {}
    for stage, module in _MODULES.items():
        trace = free if stage is Stage.GENERATION else forced
        in_all_turns: list[Measurement] = []
        for index in range(len(trace.turns)):
            pair = TurnPair(probe, files, reference, trace, index)
            found = [*module.compare(pair), *video.checks_at(stage, pair)]
            if trace.failure and index == len(trace.turns) - 1:
                found = _up_to_exception(pair, stage, found)
            in_all_turns += [replace(one, turn=index) for one in found]
        measured[stage] = Measurements(tuple(in_all_turns), trace)
    return measured


def _everywhere(verdict: Verdict, detail: str) -> Pass:
    return {stage: Measurements((Check(stage.value, verdict, detail),)) for stage in Stage}


def _without_comparison(reference: Trace, *candidates: Trace) -> Pass | None:
    for trace in (reference, *candidates):
        if trace.failure and (trace.failure.kind in ("load", "crash", "hang") or is_unsupported(trace)):
            return _everywhere(Verdict.BLOCKED, _failure_of(trace))
    if failure := next((trace.failure for trace in (reference, *candidates) if is_too_long(trace)), None):
        return _everywhere(Verdict.NOT_APPLICABLE, failure.message)
    if reference.failure is None or reference.failure.kind != "refused":
        return None
    if candidates[0].failure:
        return _everywhere(Verdict.NOT_APPLICABLE, f"both refuse this image: {reference.failure.message}")
    results = _everywhere(Verdict.NOT_OBSERVED, "the reference refused the image")
    detail = f"{candidates[0].runner} accepts an image that {reference.runner} refuses: {reference.failure.message}"
    refusal = Check(RAISED, Verdict.DIVERGED, detail, same_shape=False)
    return {**results, Stage.PROCESSOR: Measurements((refusal,), candidates[0])}


def _blocked_by(alone: TurnPair) -> Pass:
    """`alone` has the reference on both sides, in the turn in which it raised."""
    raised = Check(RAISED, Verdict.BLOCKED, _failure_of(alone.reference_trace), same_shape=False, turn=alone.index)
    unseen = _everywhere(Verdict.NOT_OBSERVED, "the reference gave nothing to compare with")
    return {**unseen, _stage_of_exception(alone): Measurements((raised,))}


def _failure_of(trace: Trace) -> str:
    assert trace.failure
    what = {"load": f"{trace.runner} cannot load the model: ", "raised": f"{trace.runner} raised "}
    return ("" if is_unsupported(trace) else what.get(trace.failure.kind, "")) + trace.failure.message


def _up_to_exception(pair: TurnPair, stage: Stage, found: Sequence[Measurement]) -> list[Measurement]:
    """In the turn that raised. A tensor that the exception left unfinished is no second fault."""
    trace, raised_at = pair.candidate_trace, _stage_of_exception(pair)
    kept = list(found)
    if _is_unfinished(pair, stage, raised_at):
        kept = [Check(stage.value, Verdict.NOT_OBSERVED, f"{trace.runner} raised before it finished this stage")]
    if stage is raised_at:
        kept.append(Check(RAISED, Verdict.DIVERGED, _failure_of(trace), same_shape=False))
    return kept


def _is_unfinished(pair: TurnPair, stage: Stage, raised_at: Stage) -> bool:
    if not pair.has_pictures or INPUTS_EMBEDS in pair.candidate.tensors or raised_at is Stage.PLACEMENT:
        return False
    if stage is Stage.PROCESSOR and pair.has(PIXELS):  # images and tiles may be fed one by one
        theirs, ours = pair.get(PIXELS)
        return raised_at is Stage.VISION and len(ours) < len(theirs) and ours.shape[1:] == theirs.shape[1:]
    if stage in (Stage.VISION, Stage.PLACEMENT):
        return raised_at in (Stage.PROCESSOR, Stage.VISION) or not _has_image_embeddings(pair)
    return False


def _has_image_embeddings(pair: TurnPair) -> bool:
    """The last vision output is taken for them. After an exception, that may be one from halfway."""
    if not pair.has(IMAGE_EMBEDS):
        return any(map(vision.is_final, pair.candidate.tensors))
    if pair.both_run_the_ir:
        return pair.reference.origins[IMAGE_EMBEDS].label == pair.candidate.origins[IMAGE_EMBEDS].label
    return len({rows.shape[1:] for rows in pair.get(IMAGE_EMBEDS)}) == 1


def _stage_of_exception(pair: TurnPair) -> Stage:
    """That of the part which the runner found to raise, or else the first that the candidate did not get through."""
    turn, info = pair.candidate, pair.candidate_trace.info
    if stage := _STAGES_OF_PARTS.get(info.get(RAISED_BY, "")):
        return stage
    if info.get("tapped") is False:
        return Stage.GENERATION
    if tokens.unwritten_medium(pair, pair.candidate_trace, pair.files):
        return Stage.TOKENS  # though it is the processor or the model that then misses the placeholder
    if pair.probe.turns[pair.index].media and INPUTS_EMBEDS not in turn.tensors:
        if PIXELS not in turn.origins or not turn.origins[PIXELS].fresh_rows:
            return Stage.PROCESSOR
        last = turn.calls[-1] if turn.calls else None
        within_part = last and stage_of_part(last.part) is Stage.VISION and not last.outputs
        if within_part or not _has_image_embeddings(pair):
            return Stage.VISION
    if PROMPT_IDS not in turn.tensors:
        return Stage.TOKENS
    if INPUTS_EMBEDS not in turn.tensors:
        return Stage.PLACEMENT if pair.has_pictures else Stage.LM_INPUTS
    return Stage.LOGITS
