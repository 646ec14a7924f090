"""The templated prompt's ids, without what the size of an image decides. Each side is also held against the probe."""

import json
import re
from contextlib import suppress

import numpy as np

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import family_of
from enabler_utils.models.video import video_token_id
from enabler_utils.probes.length import length_limits, whole_text_tokenizer
from enabler_utils.prototype.chat_template import render, special_tokens
from enabler_utils.runners.kinds import KINDS
from enabler_utils.runners.traces.assembly import PROMPT_IDS
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.stages import processor

_PRINTED_PARTS = re.compile(r"""['"]type['"]:['"](text|image|video)['"]""")  # written out as Python or JSON


def collapse_runs(ids: np.ndarray, placeholder: int | None) -> np.ndarray:
    repeated = np.concatenate([[False], (ids[1:] == placeholder) & (ids[:-1] == placeholder)])
    return ids[~repeated[: len(ids)]]


def _without_image_span(ids: np.ndarray, pair: TurnPair) -> np.ndarray:
    """All from the first placeholder to the last as one, with the tile markers on either side."""
    placeholder, markers = pair.files.image_token_id, set(pair.files.added_tokens.values())
    if not len(places := np.flatnonzero(ids == placeholder)):
        return ids
    start, end = places[0], places[-1] + 1
    start -= start > 0 and ids[start - 1] in markers
    return np.concatenate([ids[:start], ids[places[:1]], ids[end:]])


def comparable_ids(pair: TurnPair) -> tuple[np.ndarray, np.ndarray]:
    """Both prompts with each run of placeholders collapsed."""
    placeholder, of_video = pair.files.image_token_id, video_token_id(pair.files)
    reference, candidate = (collapse_runs(collapse_runs(ids, placeholder), of_video) for ids in pair.get(PROMPT_IDS))
    if np.array_equal(reference, candidate):
        return reference, candidate
    if placeholder not in candidate and of_video not in candidate and pair.candidate.rows_without_ids:
        return reference[(reference != placeholder) & (reference != of_video)], candidate  # it embeds only the text
    if any(isinstance(found, Check) and found.verdict is Verdict.DIVERGED for found in processor.compare(pair)):
        # Another tile grid brings other row and column markers, which is no fault of the template.
        spanless = _without_image_span(reference, pair), _without_image_span(candidate, pair)
        if np.array_equal(*spanless):
            return spanless
    return reference, candidate


def first_difference(reference: np.ndarray | list[int], candidate: np.ndarray | list[int]) -> int:
    """The length of the common prefix."""
    pairs = enumerate(zip(reference, candidate, strict=False))
    return next((index for index, (theirs, ours) in pairs if theirs != ours), min(len(reference), len(candidate)))


def squeezed(text: str) -> str:
    return re.sub(r"\s+", "", text)


def _flaw(pair: TurnPair, trace: Trace) -> str | None:
    """How one side's prompt fails to say what the probe says, whatever the other side does."""
    if (tokenizer := whole_text_tokenizer(pair.files)) is None:
        return None

    def as_read(text: str) -> str:
        """A tokenizer may normalise a text."""
        return squeezed(tokenizer.decode(tokenizer.encode(text, add_special_tokens=False).ids, False))

    ids, placeholder = trace.turns[pair.index].tensors[PROMPT_IDS], pair.files.image_token_id
    prompt = squeezed(tokenizer.decode(collapse_runs(ids[ids >= 0], placeholder).tolist(), False))
    # Templates may shorten an earlier answer, as by its reasoning.
    messages = [message for message in pair.probe.messages_in_context(pair.index) if message.role != "assistant"]
    said = [part for message in messages for part in message.parts if isinstance(part, str)]
    for place, limit in length_limits(pair.files).items():
        if len(ids) == limit:
            return f"is cut or padded to {limit} tokens, which is {place}"
    for text in said:
        quoted = (json.dumps(text, ensure_ascii=escape)[1:-1] for escape in (False, True))  # by a template's tojson
        if as_read(text) not in prompt and not any(as_read(form) in prompt for form in quoted):
            return f"does not hold the whole message {text[:60]!r}"
    if _PRINTED_PARTS.search(prompt) and not any(_PRINTED_PARTS.search(squeezed(text)) for text in said):
        return "holds the message's list of parts, printed as code"
    embeds_text_alone = len(ids) < trace.turns[pair.index].prefill_rows or bool((ids < 0).any())
    for kind, media, token in (
        ("image", pair.probe.pictures_in_context(pair.index), placeholder),
        ("video", pair.probe.videos_in_context(pair.index), pair.placeholder_of_frames(ids)),
    ):
        if media and token is not None and token not in ids and not embeds_text_alone:
            return f"has no {kind} placeholder, so the model is not shown the {kind}"
    return None


def unwritten_medium(pair: TurnPair, trace: Trace, files: ModelFiles) -> tuple[str, str] | None:
    """A kind of media for which this side's chat template wrote no placeholder, and what it does instead.

    transformers hands a template a list of parts. GenAI hands it one string, with the placeholders in it.
    """
    is_flawed = _flaw(pair, trace) if PROMPT_IDS in trace.turns[pair.index].tensors else trace.failure
    gets_parts = KINDS[trace.runner].uses_transformers and not family_of(files.model_type).has("prompt")
    if not is_flawed or not gets_parts or not (template := files.chat_template):
        return None

    def rendered(content: object) -> str | None:
        with suppress(BadInput):
            return render(template, [{"role": "user", "content": content}], special_tokens(files))
        return None

    text = {"type": "text", "text": "Alpha"}
    media = {"image": pair.probe.pictures_in_context(pair.index), "video": pair.probe.videos_in_context(pair.index)}
    for kind in filter(media.get, media):
        prompt = rendered([{"type": kind, kind: "medium"}, text])
        if prompt is None and rendered([text]) is None and rendered("Alpha"):
            return kind, "takes a message's content for a string, and raises on a list of parts"
        if prompt and _PRINTED_PARTS.search(squeezed(prompt)):
            return kind, "takes a message's content for a string, and prints the list of parts as code"
        if prompt and prompt == rendered([text]):
            return kind, f"has no branch for a part of the type {kind}"
    return None


def flaws_of(pair: TurnPair) -> tuple[str | None, str | None]:
    """The reference's and the candidate's."""
    return _flaw(pair, pair.reference_trace), _flaw(pair, pair.candidate_trace)


def whose_flaw(pair: TurnPair) -> str | None:
    theirs, ours = flaws_of(pair)
    reference = f"the reference, {pair.reference_trace.runner}"
    candidate = f"the candidate, {pair.candidate_trace.runner}"
    if theirs and ours:
        flaws = f"each prompt {theirs}" if theirs == ours else f"the reference's {theirs}, and the candidate's {ours}"
        return f"both sides are wrong: {flaws}"
    return f"{reference if theirs else candidate}, is wrong: its prompt {theirs or ours}" if theirs or ours else None


def compare(pair: TurnPair) -> list[Check]:
    if not pair.has(PROMPT_IDS):
        return [pair.not_observed(PROMPT_IDS)]
    reference, candidate = comparable_ids(pair)
    flaw = whose_flaw(pair)
    if np.array_equal(reference, candidate):
        if flaw and all(flaws_of(pair)):
            advice = "Mend the model's chat template or its tokenizer's files"
            return [Check(PROMPT_IDS, Verdict.BLOCKED, f"The prompts are equal, but {flaw}. {advice}.")]
        whole = pair.get(PROMPT_IDS)
        detail = f"{len(whole[0])} ids are equal" if np.array_equal(*whole) else "the ids of the text are equal"
        return [Check(PROMPT_IDS, Verdict.MATCH, detail)]
    at = first_difference(reference, candidate)
    theirs, ours = (pair.vocabulary.pieces(ids[at : at + 5]) for ids in (reference, candidate))
    detail = f"from position {at}, the candidate has {ours} and the reference {theirs}"
    collapsed = ", with each run of placeholders as one" * (len(reference) != len(pair.get(PROMPT_IDS)[0]))
    detail += f" ({len(candidate)} ids against {len(reference)}{collapsed})"
    same_shape = len({len(ids) for ids in pair.get(PROMPT_IDS)}) == 1
    return [Check(PROMPT_IDS, Verdict.DIVERGED, f"{detail}; {flaw}" if flaw else detail, same_shape=same_shape)]
