"""The prompt has other ids."""

import itertools
import json
import re
from collections.abc import Iterator
from functools import partial

from enabler_utils.core.words import counted
from enabler_utils.diagnosis.case import Case, Explanation
from enabler_utils.diagnosis.hypothesis import hypothesis
from enabler_utils.diagnosis.mend import Files, Mend
from enabler_utils.diagnosis.mend.files import as_json, converted, restore_tokenizer, told, without
from enabler_utils.diagnosis.mend.template import in_tokenizer, restore_template
from enabler_utils.diagnosis.prompts import Prompts, conversion_fix, converted_differently, wrong_prompts
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.video import video_token_id
from enabler_utils.probes.length import length_limits
from enabler_utils.prototype.chat_template import special_tokens
from enabler_utils.runners.traces.assembly import PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.stages.tokens import squeezed

_TEMPLATE, _TOKENIZER = "chat_template", "openvino_tokenizer"
_BROADER = (_TEMPLATE, "image_markers")
_NORMALIZE_PROMPT = "`normalize_prompt` in visual_language/<family>/classes.cpp"
_SETTINGS = "the model's tokenizer files: remove that setting, and export again"
_MISSING_BOS = (
    "Start the model's chat template with {{ bos_token }}, and export again: GenAI reads the template in "
    "openvino_tokenizer.xml. The tokenizer of transformers adds a BOS to a templated prompt, and GenAI's does not"
)
_of_prompts = partial(hypothesis, Stage.TOKENS, prototype="`tokenize`", given=wrong_prompts)


def _leading(ids: list[int], token: int | None) -> int:
    return len(list(itertools.takewhile(lambda found: found == token, ids)))


@_of_prompts(
    genai="bos_token in the chat template, and `add_special_tokens` in `apply_chat_template_tokenize` "
    "(visual_language/inputs_embedder.cpp), which is on for a ChatHistory under paged attention",
    refines=_BROADER,
    repairs=[restore_template],
)
def bos_token(case: Case, prompts: Prompts) -> Explanation | None:
    """The prompts are equal but for the number of leading BOS tokens."""
    files = case.reference_files
    named = files.added_tokens.get(special_tokens(files).get("bos_token", ""))
    for bos in (named, files.generation_config.get("bos_token_id"), files.text_config.get("bos_token_id")):
        theirs, ours = _leading(prompts.reference, bos), _leading(prompts.candidate, bos)
        if theirs != ours and prompts.reference[theirs:] == prompts.candidate[ours:]:
            start = f"{counted(ours, 'BOS token')} ({case.pair.vocabulary.piece(bos or 0)}, id {bos}), against {theirs}"
            rest = f"the other {len(prompts.reference) - theirs} ids are equal"
            fix = _MISSING_BOS * (ours < theirs and case.candidate.kind.uses_genai_build)
            return Explanation(f"the prompt starts with {start} in the reference; {rest}", fix=fix)
    return None


@bos_token.repair
def _one_bos(case: Case) -> Iterator[Mend]:
    files, prompts = case.candidate_files, wrong_prompts(case)
    if not prompts or not case.candidate.kind.uses_genai_build:
        return
    if len(prompts.candidate) < len(prompts.reference):
        template = "{{ bos_token }}" + (files.chat_template or "")
        yield Mend("Started GenAI's copy of the chat template with the BOS token", in_tokenizer(files, template))
        return
    what = (
        "Converted the tokenizer so that it adds no BOS token, since the chat template writes one. A prompt that you "
        "pass with apply_chat_template=False must now start with that token itself"
    )
    yield Mend(what, converted(case, "_tokenizer", adds_tokens=False))


@_of_prompts(
    prototype="`apply_chat_template`, `normalize_prompt` or `expand_image`",
    genai=f"the chat template, or {_NORMALIZE_PROMPT}",
    refines=(*_BROADER, "image_position"),
    repairs=[restore_template],
)
def whitespace(case: Case, prompts: Prompts) -> Explanation | None:
    """The prompts are equal once whitespace is removed."""
    theirs, ours = prompts.texts
    is_cause = theirs != ours and squeezed(theirs) == squeezed(ours)
    return Explanation(f"the prompts are equal but for whitespace: {prompts}") if is_cause else None


@whitespace.repair
def _trim_around_images(case: Case) -> Iterator[Mend]:
    """GenAI puts Gemma's line breaks around a picture before the template trims the message, and transformers after.

    For Gemma 3 it deletes each `| trim` instead. Spelled without the space, this filter stays.
    """
    files = case.candidate_files
    start, end = (special_tokens(files).get(name) for name in ("boi_token", "eoi_token"))
    template, count = re.subn(r"\|\s*trim\b(?!\()", "|trim_text", files.chat_template or "")
    if count and start and end and case.candidate.kind.uses_genai_build and "macro trim_text" not in template:
        macro = (
            "{% macro trim_text(text) %}{% set kept = text|trim %}"
            f"{{% if kept.startswith({json.dumps(start)}) %}}{{{{ '\\n\\n' }}}}{{% endif %}}{{{{ kept }}}}"
            f"{{% if kept.endswith({json.dumps(end)}) %}}{{{{ '\\n\\n' }}}}{{% endif %}}{{% endmacro %}}"
        )
        what = "Made GenAI's copy of the chat template trim a message, and keep the line breaks around its pictures"
        yield Mend(what, in_tokenizer(files, macro + template))


def _conversion(case: Case) -> str:
    """Nothing where the candidate's own code is the likelier place."""
    if not case.candidate.kind.uses_genai_build and not converted_differently(case, _TOKENIZER):
        return ""
    return conversion_fix(case, _TOKENIZER, "keep that text out of prompts")


@_of_prompts(refines=("image_markers",), repairs=[restore_tokenizer])
def tokenizer(case: Case, prompts: Prompts) -> Explanation | None:
    """The same text is cut into other tokens."""
    if prompts.texts[0] != prompts.texts[1]:
        return None
    return Explanation(f"the text is the same, and is cut into other tokens: {prompts}", fix=_conversion(case))


@_of_prompts(refines=("tokenizer",), repairs=[restore_tokenizer])
def added_token_split(case: Case, prompts: Prompts) -> Explanation | None:
    """The same text has an added token cut into pieces."""
    for text, token in case.reference_files.added_tokens.items() if prompts.texts[0] == prompts.texts[1] else ():
        if (ours := prompts.candidate.count(token)) < (theirs := prompts.reference.count(token)):
            whole = f"the added token {text} (id {token}) is kept whole {counted(ours, 'time')} against {theirs}"
            return Explanation(f"the text is the same, but {whole}: {prompts}", fix=_conversion(case))
    return None


@_of_prompts(
    prototype="`prompt.cached`: the last token of an answer is sampled and never fed",
    genai="the cache's state after an answer that hit the length limit, in lm_encoding.cpp and "
    "visual_language/inputs_embedder.cpp",
    refines=(*_BROADER, "whitespace"),
)
def history_token_lost(case: Case, prompts: Prompts) -> Explanation | None:
    """A chat's history lacks the last token of the previous answer."""
    pair = case.pair
    if not pair.probe.chat or not pair.index:
        return None
    before = pair.reference_trace.turns[pair.index - 1]
    answer = (before.text or "").strip()
    for at, token in enumerate(prompts.reference):
        is_lost = prompts.reference[:at] + prompts.reference[at + 1 :] == prompts.candidate
        if is_lost and answer and pair.vocabulary.text(prompts.reference[: at + 1]).endswith(answer):
            return Explanation(
                f"the history lacks {pair.vocabulary.piece(token)} (id {token}) at position {at}, the last token of "
                f"answer {pair.index}; the other {len(prompts.candidate)} ids are equal"
            )
    return None


@_of_prompts(prototype="`expand_image`", genai=_NORMALIZE_PROMPT, refines=(_TEMPLATE,))
def image_markers(case: Case, prompts: Prompts) -> Explanation | None:
    """Only the special tokens beside the placeholders differ."""
    files = case.pair.files
    placeholders = {files.image_token_id, video_token_id(files)}

    def is_marker(token: int) -> bool:
        return token in files.added_tokens.values() or not case.pair.vocabulary.text([token]).strip()

    def without_media(ids: list[int]) -> list[int]:
        """Without the placeholders, and the markers and whitespace that touch them."""
        runs = (list(run) for _, run in itertools.groupby(ids, is_marker))
        return [token for run in runs if placeholders.isdisjoint(run) for token in run]

    changed = {token for _, wanted, found in prompts.edits for token in wanted + found}
    if placeholders.isdisjoint(prompts.candidate) or not all(map(is_marker, changed)):
        return None
    evidence = f"only the markers around the {'image' if case.pair.probe.pictures else 'video'} differ: {prompts}"
    return Explanation(evidence) if without_media(prompts.reference) == without_media(prompts.candidate) else None


@_of_prompts(prototype="`normalize_prompt`, or the chat template", refines=(_TEMPLATE,))
def image_position(case: Case, prompts: Prompts) -> Explanation | None:
    """The prompt has the same text and pictures in another order."""
    token = case.reference_files.image_token
    if not token or sorted(squeezed(prompts.texts[0])) != sorted(squeezed(prompts.texts[1])):
        return None
    markers = "|".join(map(re.escape, sorted(case.reference_files.added_tokens, key=len, reverse=True)))
    theirs, ours = ([re.sub(markers, "", piece) for piece in squeezed(text).split(token)] for text in prompts.texts)
    if theirs == ours or "".join(theirs) != "".join(ours):
        return None
    return Explanation(f"the same text and images are in another order: {prompts}")


def _without_limits(files: ModelFiles) -> Files:
    cleared = {
        "tokenizer.json": files.json("tokenizer.json") | {"truncation": None, "padding": None},
        "tokenizer_config.json": without(files.tokenizer_config, ("max_length", "padding", "truncation")),
    }
    return {name: as_json(settings) for name, settings in cleared.items() if told(settings, files.json(name))}


def _keep_prompts_whole(case: Case) -> Iterator[Mend]:
    ours, theirs = map(_without_limits, (case.candidate_files, case.reference_files))
    yield Mend("Removed the truncation and padding from the tokenizer's files", ours, theirs)


@_of_prompts(prototype=_SETTINGS, refines=(*_BROADER, "whitespace", "bos_token"), repairs=[_keep_prompts_whole])
def truncation(case: Case, _prompts: Prompts) -> Explanation | None:
    """One side's tokenizer cuts the prompt at a limit that training left in its files."""
    theirs, ours = (ids.tolist() for ids in case.pair.get(PROMPT_IDS))
    sides = [("the reference", case.reference, theirs), ("the candidate", case.candidate, ours)]
    (role, runner, short), (_, other, whole) = sorted(sides, key=lambda side: len(side[2]))
    limits = {**length_limits(runner.files), "model_max_length": runner.files.tokenizer_config.get("model_max_length")}
    place = next((place for place, limit in limits.items() if limit == len(short)), None)
    inner = short[1:-1]  # a tokenizer cuts the text first, and then adds its own first and last token
    if not place or len(short) == len(whole) or inner not in (whole[1 : len(short) - 1], whole[1 - len(short) : -1]):
        return None
    return Explanation(
        f"{role}, {runner.name}, is wrong: its prompt is cut from {len(whole)} tokens to {len(short)}, which is "
        f"{place}. {other.name} has the whole prompt, and the tokens that are left are equal"
    )


@_of_prompts(prototype=_SETTINGS, refines=(*_BROADER, "bos_token"), repairs=[_keep_prompts_whole])
def padding(case: Case, prompts: Prompts) -> Explanation | None:
    """One side's tokenizer fills the prompt up with padding tokens."""
    sides = [("the reference", case.reference, prompts.reference), ("the candidate", case.candidate, prompts.candidate)]
    (_, _, plain), (role, runner, padded) = sorted(sides, key=lambda side: len(side[2]))
    files, count = runner.files, len(padded) - len(plain)
    asked = files.json("tokenizer.json").get("padding") or {}
    if not count or not (asked or files.tokenizer_config.get("padding")):
        return None
    pad = asked.get("pad_id", files.added_tokens.get(special_tokens(files).get("pad_token", "")))
    if padded not in ([pad] * count + plain, plain + [pad] * count):
        return None
    source = f"`padding` in {'tokenizer.json' if asked else 'tokenizer_config.json'}"
    filled = f"its prompt is filled up with {counted(count, 'padding token')}, as {source} asks"
    return Explanation(f"{role}, {runner.name}, is wrong: {filled}. The other {len(plain)} ids are equal")
