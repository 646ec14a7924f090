"""Two traces of one probe, measured at every stage. Nothing here runs a model."""

from dataclasses import replace

from enabler_utils.comparison.checks import RAISED, Check, Verdict
from enabler_utils.comparison.measures import Measurement, Measurements, Pass
from enabler_utils.comparison.pair import TurnPair
from enabler_utils.comparison.stages import generation, lm_inputs, logits, placement, processor, tokens, vision
from enabler_utils.model.files import ModelFiles
from enabler_utils.probes.probe import Probe
from enabler_utils.traces.assembly import INPUTS_EMBEDS, PIXELS, PROMPT_IDS
from enabler_utils.traces.trace import Trace
from enabler_utils.traces.turn import Stage

_MODULES = dict(zip(Stage, (tokens, processor, vision, placement, lm_inputs, logits, generation), strict=True))


def measure_traces(probe: Probe, files: ModelFiles, reference: Trace, forced: Trace, free: Trace) -> Pass:
    """`forced` followed the reference's tokens, and may be `free` itself when that chose the same."""
    if unusable := _without_comparison(reference, forced, free):
        return unusable
    measured = {}
    for stage, module in _MODULES.items():
        trace = free if stage is Stage.GENERATION else forced
        in_all_turns: list[Measurement] = []
        for index in range(len(trace.turns)):
            pair = TurnPair(probe, files, reference, trace, index)
            found = module.compare(pair)
            if trace.failure and index == len(trace.turns) - 1 and stage is _stage_of_exception(pair):
                found.append(
                    Check(RAISED, Verdict.DIVERGED, f"{trace.runner} raised {trace.failure.message}", same_shape=False)
                )
            in_all_turns += [replace(one, turn=index) for one in found]
        measured[stage] = Measurements(tuple(in_all_turns), trace)
    return measured


def _everywhere(verdict: Verdict, detail: str) -> Pass:
    return {stage: Measurements((Check(stage.value, verdict, detail),)) for stage in Stage}


def _without_comparison(reference: Trace, *candidates: Trace) -> Pass | None:
    for trace in candidates:
        if trace.failure and trace.failure.kind in ("load", "crash", "hang"):
            return _everywhere(Verdict.BLOCKED, _failure_of(trace))
    if reference.failure is None:
        return None
    if reference.failure.kind != "refused":
        return _everywhere(Verdict.BLOCKED, _failure_of(reference))
    if candidates[0].failure:
        return _everywhere(Verdict.NOT_APPLICABLE, f"both refuse this image: {reference.failure.message}")
    results = _everywhere(Verdict.NOT_OBSERVED, "the reference refused the image")
    detail = f"{candidates[0].runner} accepts an image that {reference.runner} refuses: {reference.failure.message}"
    refusal = Check(RAISED, Verdict.DIVERGED, detail, same_shape=False)
    return {**results, Stage.PROCESSOR: Measurements((refusal,), candidates[0])}


def _failure_of(trace: Trace) -> str:
    assert trace.failure
    what = {"load": f"{trace.runner} cannot load the model: ", "raised": f"{trace.runner} raised "}
    return what.get(trace.failure.kind, "") + trace.failure.message


def _stage_of_exception(pair: TurnPair) -> Stage:
    """The first stage, in the order of execution, that the candidate did not get through."""
    seen = pair.candidate.tensors
    if pair.candidate_trace.info.get("tapped") is False:
        return Stage.GENERATION
    if pair.probe.turns[pair.index].pictures:
        if PIXELS not in pair.candidate.origins or not pair.candidate.origins[PIXELS].fresh_rows:
            return Stage.PROCESSOR
        if not any(map(vision.is_final, seen)):
            return Stage.VISION
    if PROMPT_IDS not in seen:
        return Stage.TOKENS
    if INPUTS_EMBEDS not in seen:
        return Stage.PLACEMENT if pair.has_pictures else Stage.LM_INPUTS
    return Stage.LOGITS
