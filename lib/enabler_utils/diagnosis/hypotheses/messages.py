"""A part of a conversation that one side does not hand to the model."""

import re

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.diagnosis.prompts import Prompts, wrong_prompts
from enabler_utils.runners.traces.turn import Stage


@hypothesis(
    "media_outside_user_message",
    Stage.TOKENS,
    prototype="`apply_chat_template`",
    genai="`fill_messages_metadata` in visual_language/vlm_chat_context.cpp. Until then, move it to a user message",
    given=wrong_prompts,
    refines=("chat_template", "image_position", "image_markers"),
)
def media_outside_user_message(case: Case, prompts: Prompts) -> Explanation | None:
    messages = case.pair.probe.messages_in_context(case.pair.index)
    role = next((message.role for message in messages if message.media and message.role != "user"), None)
    theirs, ours = (re.search(r"<ov_genai_(image|video)_\d+>", text) for text in prompts.texts)
    if role is None or theirs or not ours:
        return None
    return Explanation(
        f"the {ours[1]} of a {role} message is not placed there: its tag {ours[0]} stays in the prompt as text. "
        "GenAI places images and videos in user messages only",
        None,
    )


@hypothesis(
    "tools_rewritten",
    Stage.TOKENS,
    prototype="`apply_chat_template`",
    genai="the chat template, which must write the name and the arguments of a tool call, and a tool's result",
    given=wrong_prompts,
    refines=("chat_template",),
)
def tools_rewritten(case: Case, prompts: Prompts) -> Explanation | None:
    theirs, ours = (re.search(r'\{\s*"(tool_calls|tool_response)":', text) for text in prompts.texts)
    if theirs or not ours or not case.candidate.kind.uses_genai_build:
        return None
    return Explanation(
        f"GenAI finds that the template does not write tool messages in full, and puts JSON with `{ours[1]}` in their "
        f"place, which transformers does not: {prompts}",
        None,
    )
