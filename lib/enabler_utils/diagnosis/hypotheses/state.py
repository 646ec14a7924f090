"""Right alone, wrong in sequence. diagnosis/serving has the causes that a setting or a way of sending brings."""

from dataclasses import replace

from enabler_utils.diagnosis.case import Case, Untestable
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.diagnosis.serving.explain import CAUSES as CAUSES  # causes are found in this package
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import relative_error
from enabler_utils.verdict.runners import compare_probe
from enabler_utils.verdict.serving.against_alone import alone


@hypothesis(
    "state_leak",
    *Stage,
    overrules=True,
    prototype="whatever the encoder or embedder keeps on `self` between calls",
    genai="members, and tensors that alias an infer request's output, around "
    "`encode` in visual_language/<family>/classes.cpp",
)
def between_requests(case: Case) -> Explanation | None:
    """A later request or picture is wrong, and right on a new pipeline."""
    pair, left = case.pair, 0.0
    if not pair.index:
        return None
    if pair.probe.chat:
        raise Untestable("a later turn of a chat cannot be run alone")
    if not pair.probe.condition:  # which is held against itself alone already
        case.bench.close()  # a new process has no state at all
        checksum = f"{pair.reference_trace.checksum}/{pair.index}"
        wanted, request = (
            replace(pair.reference_trace, turns=[pair.reference], checksum=checksum),
            alone(pair.probe, pair.index),
        )
        again = compare_probe(case.bench, case.reference, case.candidate, request, wanted, case.tolerance)[
            case.result.stage
        ]
        if not again.verdict.passes:
            return None
        left = again.decisive.error or 0.0
    return Explanation(
        f"request {pair.index + 1} is wrong after the earlier ones ({case.failed[0].detail}), and has an error of "
        f"{left:.1e} on a new pipeline",
        left,
    )


@between_requests.test(Stage.PROCESSOR, Stage.VISION, costly=True)
def _between_images(case: Case) -> Explanation | None:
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
    single = trace.turns[0].tensors[key]
    wanted, in_sequence = (rows[-len(single) :] for rows in pair.get(key))
    before, after = relative_error(wanted, in_sequence), relative_error(wanted, single)
    if not case.removes(before, after) or before <= case.limit:
        return None
    return Explanation(
        f"image {len(pictures)} has an error of {before:.1e} after the others, and of {after:.1e} alone", after
    )
