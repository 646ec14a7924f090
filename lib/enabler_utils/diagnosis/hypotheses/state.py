"""Right alone, wrong in sequence."""

from dataclasses import replace

from enabler_utils.diagnosis.case import Case, Untestable
from enabler_utils.diagnosis.hypothesis import Explanation, Places, hypothesis
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import relative_error
from enabler_utils.verdict.runners import compare_probe

_PLACES: Places = {
    "prototype": "whatever the encoder or embedder keeps on `self` between calls",
    "genai": "members, and tensors that alias an infer request's output, around "
    "`encode` in visual_language/<family>/classes.cpp",
}


@hypothesis(
    "chat_mode",
    *Stage,
    overrules=True,
    prototype="`generate`, which must not continue a chat that was never started",
    genai="pipeline.cpp and continuous_batching/pipeline_base.cpp, where `generate` with a ChatHistory turns chat "
    "mode on and leaves it so. Until that is mended, call finish_chat() after each such request",
)
def a_history_leaves_chat_mode_on(case: Case) -> Explanation | None:
    probe = case.pair.probe
    if not probe.leaves_chat_open or not case.pair.index:
        return None
    closed, wanted = replace(probe, leaves_chat_open=False), case.compared.reference
    again = compare_probe(case.bench, case.reference, case.candidate, closed, wanted, case.tolerance)[case.result.stage]
    if not again.verdict.passes:
        return None
    return Explanation(
        f"request {case.pair.index + 1} continues the conversation of an earlier one ({case.failed[0].detail}), and "
        "is right once finish_chat() is called between them"
    )


@hypothesis("state_leak", *Stage, overrules=True, **_PLACES)
def between_requests(case: Case) -> Explanation | None:
    pair = case.pair
    if not pair.index:
        return None
    if pair.probe.chat:
        raise Untestable("a later turn of a chat cannot be run alone")
    alone = replace(pair.probe, name=f"{pair.probe.name} alone", turns=(pair.probe.turns[pair.index],))
    case.bench.close()  # a new process has no state at all
    wanted = replace(
        pair.reference_trace, turns=[pair.reference], checksum=f"{pair.reference_trace.checksum}/{pair.index}"
    )
    again = compare_probe(case.bench, case.reference, case.candidate, alone, wanted, case.tolerance)[case.result.stage]
    if not again.verdict.passes:
        return None
    left = again.decisive.error or 0.0
    return Explanation(
        f"request {pair.index + 1} is wrong after the earlier ones ({case.failed[0].detail}), and has an error of "
        f"{left:.1e} on a new pipeline",
        left,
    )


@hypothesis("state_leak", Stage.PROCESSOR, Stage.VISION, costly=True, **_PLACES)
def between_images(case: Case) -> Explanation | None:
    pair, key = case.pair, case.failed[0].name
    pictures = pair.probe.pictures_in_context(pair.index)
    if len(pictures) < 2 or not pair.has(key):
        return None
    if not case.failed[0].same_shape:
        raise Untestable("the rows of each image cannot be told apart where the shapes differ")
    case.bench.close()
    trace = case.bench.trace(case.candidate, Probe.ask("last image alone", pictures[-1], "?", max_new_tokens=1))
    if trace.failure or key not in trace.turns[0].tensors:
        raise Untestable("the candidate failed on the last image alone")
    alone = trace.turns[0].tensors[key]
    wanted, in_sequence = (rows[-len(alone) :] for rows in pair.get(key))
    before, after = relative_error(wanted, in_sequence), relative_error(wanted, alone)
    if not case.removes(before, after) or before <= case.limit:
        return None
    return Explanation(
        f"image {len(pictures)} has an error of {before:.1e} after the others, and of {after:.1e} alone", after
    )
