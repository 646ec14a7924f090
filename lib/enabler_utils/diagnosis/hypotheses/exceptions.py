"""The candidate raises, and its runner could repeat the exception with one part of the pipeline alone."""

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.runners.worker.failures import RAISED_BY, TEMPLATE
from enabler_utils.verdict.checks import RAISED


@hypothesis(
    "chat_template",
    Stage.TOKENS,
    prototype="`apply_chat_template`, or the model's chat template",
    genai="the model's chat template. GenAI renders it with minja, which knows only a part of Jinja, and passes each "
    "message as one string. Rewrite the line that the message names, and export again",
)
def template_raises(case: Case) -> Explanation | None:
    trace = case.pair.candidate_trace
    if not case.fails(RAISED) or not trace.failure or trace.info.get(RAISED_BY) != TEMPLATE:
        return None
    return Explanation(
        f"{case.candidate.name} cannot render the chat template, which {case.reference.name} renders: "
        f"{trace.failure.message}",
        None,
    )
