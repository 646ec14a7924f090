"""The plain template that stands in for one which GenAI's engine rejects."""

import itertools
from types import SimpleNamespace

import pytest

from enabler_utils.diagnosis.mend import overlay
from enabler_utils.diagnosis.mend.template import simplify_template
from enabler_utils.diagnosis.settings import AsGenAIReads
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.prototype.chat_template import render, special_tokens
from support.bench import runner

LOOP = "{% for m in messages %}<{{ m.role }}>{{ m.content[0].text }}\"'\\\n{% endfor %}{{ add_generation_prompt }}"
DEFAULT_SYSTEM = "{{ 'Be kind. 你好' if messages[0].role != 'system' }}" + LOOP


def simplified(tmp_path, family, template=None):
    candidate = runner("genai", family)
    edit = {"chat_template.jinja": template.encode()} if template else {}
    files = ModelFiles(overlay(candidate.folder, edit, tmp_path / "original"))
    mends = list(simplify_template(SimpleNamespace(reference_files=files, candidate_files=files, candidate=candidate)))
    return files, mends and AsGenAIReads(overlay(files.folder, mends[0].files, tmp_path / "mended"))


@pytest.mark.parametrize(("family", "template"), [("gemma3", None), ("qwen2_vl", None), ("llava", DEFAULT_SYSTEM)])
def test_it_writes_what_the_original_does_for_longer_chats_too(tmp_path, family, template):
    files, mended = simplified(tmp_path, family, template)
    for start, turns in itertools.product(([], ["system"]), (0, 1, 4)):
        said = [
            (role, f" {n}\n{{{{ x }}}} ") for n, role in enumerate([*start, *["user", "assistant"] * turns, "user"])
        ]
        parts = [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in said]
        strings = [{"role": role, "content": text} for role, text in said]
        assert render(mended.chat_template, strings, {}) == render(files.chat_template, parts, special_tokens(files))
    assert ModelFiles(mended.folder).chat_template == files.chat_template  # transformers keeps the original
    with pytest.raises(BadInput):
        render(mended.chat_template, [{"role": "tool", "content": "5"}], {})


@pytest.mark.parametrize(
    "template",
    [LOOP.replace("m.role", "loop.index"), LOOP.replace(".text", ".text | upper"), "{{ strftime_now('%d') }}" + LOOP],
)
def test_one_that_no_table_can_stand_for_is_left_alone(tmp_path, template):
    assert not simplified(tmp_path, "llava", template)[1]
