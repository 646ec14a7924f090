"""The chat template writes another prompt, or none."""

import re
from functools import partial

from enabler_utils.diagnosis.case import Case, Explanation
from enabler_utils.diagnosis.hypothesis import hypothesis
from enabler_utils.diagnosis.mend.template import restore_template, simplify_template
from enabler_utils.diagnosis.prompts import Prompts, converted_differently, wrong_prompts
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.runners.worker.failures import RAISED_BY, TEMPLATE
from enabler_utils.verdict.checks import RAISED
from enabler_utils.verdict.stages.tokens import flaws_of, squeezed, unwritten_medium, whose_flaw

_IN_GENAI = "the chat template; the one in the rt_info of openvino_tokenizer.xml wins over chat_template.jinja"
_OF_MEDIA = "`fill_messages_metadata` in visual_language/vlm_chat_context.cpp. Until then, move it to a user message"
_OF_TOOLS = "the chat template, which must write the name and the arguments of a tool call, and a tool's result"
_LOOP = "In the model's chat template: where `content` is a list, loop over its parts"
_of_prompts = partial(hypothesis, Stage.TOKENS, prototype="`apply_chat_template`", given=wrong_prompts)


@_of_prompts(genai=_IN_GENAI, repairs=[restore_template, simplify_template])
def chat_template(case: Case, prompts: Prompts) -> Explanation | None:
    """The text around the messages differs, or the template raises, or it writes no placeholder."""
    pair = case.pair
    if prompts.texts[0] == prompts.texts[1]:
        return None
    templates_differ = case.reference_files.chat_template != case.candidate_files.chat_template
    if converted_differently(case, "openvino_tokenizer") and not templates_differ:
        return None
    if not templates_differ and prompts.candidate[:-1] == prompts.reference:
        return None  # a tokenizer may append one token, too
    their_flaw, our_flaw = flaws_of(pair)
    if their_flaw and not our_flaw and not templates_differ:
        why = "The template works on one string, as GenAI passes it, and not on a list of parts, as transformers does"
        return Explanation(f"{whose_flaw(pair)}. {why}", fix=_LOOP)
    said = [turn.text or "" for turn in pair.reference_trace.turns[: pair.index if pair.probe.chat else 0]]
    images = [text.count(pair.files.image_token or "\0") for text in prompts.texts]
    is_intact = images[0] == images[1] and all(squeezed(text) in squeezed(prompts.texts[1]) for text in said)
    if their_flaw or our_flaw or not is_intact:
        return None
    source = "the two folders have different chat templates, and " if templates_differ else ""
    fix = f"In the candidate's folder: {_IN_GENAI}" * templates_differ
    return Explanation(f"{source}the messages are intact, while the text around them differs: {prompts}", fix=fix)


@chat_template.test(Stage.TOKENS, prototype="the model's chat template", overrules=True, either_side=True)
def _no_placeholder(case: Case) -> Explanation | None:
    for runner, trace in ((case.reference, case.pair.reference_trace), (case.candidate, case.pair.candidate_trace)):
        if found := unwritten_medium(case.pair, trace, runner.files):
            kind, how = found
            evidence = f"the chat template writes no placeholder for the {kind}, because it {how}"
            fix = f"{_LOOP}, and write the {kind}'s placeholder for a part of the type {kind}. Then export again"
            return Explanation(f"{evidence}. What was seen: {case.failed[-1].detail}", None, fix=fix)
    return None


@chat_template.test(
    Stage.TOKENS,
    prototype="`apply_chat_template`, or the model's chat template",
    genai="the model's chat template. GenAI renders it with minja, which knows only a part of Jinja, and passes each "
    "message as one string. Rewrite the line that the message names, and export again",
    either_side=True,
)
def _raises(case: Case) -> Explanation | None:
    trace = case.pair.candidate_trace
    if not case.fails(RAISED) or not trace.failure or trace.info.get(RAISED_BY) != TEMPLATE:
        return None
    fix = "Change the conversation to one that the model's chat template takes, or mend the template" * case.is_blocked
    other = f", which {case.reference.name} renders" * (not case.is_blocked)
    return Explanation(f"{trace.runner} cannot render the chat template{other}: {trace.failure.message}", None, fix=fix)


@_of_prompts(genai=_OF_MEDIA, refines=("chat_template", "image_position", "image_markers"))
def media_outside_user_message(case: Case, prompts: Prompts) -> Explanation | None:
    """A picture or a video in a system, assistant or tool message is not placed there."""
    messages = case.pair.probe.messages_in_context(case.pair.index)
    role = next((message.role for message in messages if message.media and message.role != "user"), None)
    theirs, ours = (re.search(r"<ov_genai_(image|video)_\d+>", text) for text in prompts.texts)
    if role is None or theirs or not ours:
        return None
    evidence = f"the {ours[1]} of a {role} message is not placed there: its tag {ours[0]} stays in the prompt as text"
    return Explanation(f"{evidence}. GenAI places images and videos in user messages only", None)


@_of_prompts(genai=_OF_TOOLS, refines=("chat_template",))
def tools_rewritten(case: Case, prompts: Prompts) -> Explanation | None:
    """GenAI puts JSON of its own in the place of tool messages that the template does not write in full."""
    theirs, ours = (re.search(r'\{\s*"(tool_calls|tool_response)":', text) for text in prompts.texts)
    if theirs or not ours or not case.candidate.kind.uses_genai_build:
        return None
    evidence = f"GenAI finds that the template does not write tool messages in full, and puts JSON with `{ours[1]}`"
    return Explanation(f"{evidence} in their place, which transformers does not: {prompts}", None)
