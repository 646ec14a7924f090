"""Mends of the chat template."""

import json
import xml.etree.ElementTree as ET
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.mend import Files, Mend
from enabler_utils.diagnosis.mend.files import as_json
from enabler_utils.diagnosis.settings import PROCESSOR, TOKENIZER_IR, AsGenAIReads
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.prototype.chat_template import render, special_tokens

_MARK = "Alpha0Omega"
_OTHERWISE = "else %}{{ raise_exception('This template lacks that role there') }}{% endif %}"
_CHATS = (("user",), ("user", "assistant"), ("user", "assistant", "user", "assistant", "user"))
Writer = Callable[[Sequence[str], Sequence[str], bool], str]  # from roles, texts and add_generation_prompt


def in_tokenizer(files: ModelFiles, template: str) -> Files:
    """The copy that GenAI applies."""
    if not (path := files.folder / TOKENIZER_IR).is_file():
        return {}
    root = ET.parse(path).getroot()
    facts = root.find("rt_info")
    facts = ET.SubElement(root, "rt_info") if facts is None else facts
    facts[:] = [fact for fact in facts if not fact.tag.endswith("chat_template")]
    ET.SubElement(facts, "chat_template", value=template)
    return {TOKENIZER_IR: ET.tostring(root, "utf-8", xml_declaration=True)}


def restore_template(case: Case) -> Iterator[Mend]:
    template, files = case.reference_files.chat_template, case.candidate_files
    copies = AsGenAIReads(files.folder).chat_template, ModelFiles(files.folder).chat_template
    if not template or set(copies) == {template}:
        return
    changed = {} if template == copies[0] else dict(in_tokenizer(files, template))
    if template != copies[1]:
        changed["chat_template.jinja"] = template.encode()
        for name in ("chat_template.json", PROCESSOR):
            if "chat_template" in (settings := files.json(name)):
                changed[name] = as_json(settings | {"chat_template": template})
    yield Mend("Took the reference's chat template", changed)


def _writer(template: str, files: ModelFiles, as_parts: bool) -> Writer:
    def write(roles: Sequence[str], texts: Sequence[str], asks: bool) -> str:
        contents = [[{"type": "text", "text": text}] if as_parts else text for text in texts]
        messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]
        source = "{% set add_generation_prompt = false %}" * (not asks) + template
        return render(source, messages, special_tokens(files))

    return write


def _from_behaviour(write: Writer, files: ModelFiles) -> str | None:
    """A template that holds only the text which `write` puts between each two roles, if that says all."""
    between: dict[tuple[str, str], str] = {}
    taken = []
    for roles in (start + chat for start in ((), ("system",)) for chat in _CHATS):
        for asks in (True, False):
            with suppress(BadInput):
                gaps = write(roles, [_MARK] * len(roles), asks).split(_MARK)
                steps = zip(("", *roles), (*roles, "ask" if asks else "end"), strict=True)
                between |= {step: gap for step, gap in zip(steps, gaps, strict=False) if step not in between}
                taken.append((roles, asks))

    def choice(ends: bool, following: str) -> str:
        branches = (
            f"if last == '{a}' and {following} == '{b}' %}}{{{{ {json.dumps(text, ensure_ascii=False)} }}}}{{% "
            for (a, b), text in between.items()
            if (b in ("ask", "end")) is ends
        )
        return "{% " + "el".join(branches) + _OTHERWISE

    for trim in ("", " | trim") if taken else ():
        template = (
            "{% for message in messages %}{% set last = '' if loop.first else messages[loop.index0 - 1]['role'] %}"
            + choice(False, "message['role']")
            + f"{{{{ message['content']{trim} }}}}{{% endfor %}}{{% set last = messages[-1]['role'] %}}"
            + choice(True, "('ask' if add_generation_prompt else 'end')")
        )
        trials = [(roles, [f' Text "{n}"\n<b>& ' for n in range(len(roles))], asks) for roles, asks in taken]
        with suppress(BadInput):
            if all(_writer(template, files, as_parts=False)(*trial) == write(*trial) for trial in trials):
                return template
    return None


def simplify_template(case: Case) -> Iterator[Mend]:
    """GenAI's engine knows only a part of Jinja. A table of what the template writes needs next to none of it."""
    files, template = case.reference_files, case.reference_files.chat_template
    if not template or not case.candidate.kind.uses_genai_build or "strftime_now" in template:
        return
    tables = (_from_behaviour(_writer(template, files, as_parts), files) for as_parts in (True, False))
    if plain := next(filter(None, tables), None):
        what = "Gave GenAI a plain template that writes what the model's own does for system, user and assistant"
        yield Mend(f"{what} messages. It knows no tools or arguments", in_tokenizer(case.candidate_files, plain))
