"""One side raises, and what it had been given by then shows why."""

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.runners.worker.failures import RAISED_BY, TEMPLATE
from enabler_utils.verdict.checks import RAISED
from enabler_utils.verdict.stages.tokens import unwritten_medium


@hypothesis("chat_template", Stage.TOKENS, prototype="the model's chat template", overrules=True, either_side=True)
def no_placeholder(case: Case) -> Explanation | None:
    for runner, trace in ((case.reference, case.pair.reference_trace), (case.candidate, case.pair.candidate_trace)):
        if found := unwritten_medium(case.pair, trace, runner.files):
            kind, how = found
            return Explanation(
                f"the chat template writes no placeholder for the {kind}, because it {how}. What was seen: "
                f"{case.failed[-1].detail}",
                None,
                fix=f"In the model's chat template: where `content` is a list, loop over its parts, and write the "
                f"{kind}'s placeholder for a part of the type {kind}. Then export again",
            )
    return None


@hypothesis(
    "chat_template",
    Stage.TOKENS,
    prototype="`apply_chat_template`, or the model's chat template",
    genai="the model's chat template. GenAI renders it with minja, which knows only a part of Jinja, and passes each "
    "message as one string. Rewrite the line that the message names, and export again",
    either_side=True,
)
def template_raises(case: Case) -> Explanation | None:
    trace = case.pair.candidate_trace
    if not case.fails(RAISED) or not trace.failure or trace.info.get(RAISED_BY) != TEMPLATE:
        return None
    if case.is_blocked:
        fix = "Change the conversation to one that the model's chat template takes, or mend the template"
        return Explanation(f"{trace.runner} cannot render the chat template: {trace.failure.message}", None, fix=fix)
    evidence = f"{trace.runner} cannot render the chat template, which {case.reference.name} renders"
    return Explanation(f"{evidence}: {trace.failure.message}", None)


@hypothesis("placeholder_count", Stage.PLACEMENT, prototype="`expand_image`", either_side=True)
def placeholders_of_the_reference(case: Case) -> Explanation | None:
    pair = case.pair
    if not case.is_blocked or not pair.has(PROMPT_IDS) or not pair.has(IMAGE_EMBEDS) or pair.probe.videos:
        return None
    tensors = pair.reference.tensors
    places, rows = int((tensors[PROMPT_IDS] == pair.files.image_token_id).sum()), len(tensors[IMAGE_EMBEDS])
    if not places or places == rows:
        return None
    return Explanation(
        f"the reference's prompt has {places} image placeholders for {rows} rows of vision embeddings, and "
        f"{case.failed[0].detail}",
        None,
        fix="In the processor's files: the sizes, patch size and extra tokens from which it counts placeholders must "
        "be those of config.json. Also keep the placeholder out of the prompt's own text",
    )
