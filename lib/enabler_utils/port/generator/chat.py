"""What GenAI needs so that a model's chat template gives the prompt that it gives in transformers.

transformers hands a template text and image parts, and expands the images afterwards. GenAI expands them first, and
hands the template one string. For many templates that comes to the same, and the others are wrapped.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from enabler_utils.blocks import Expansion
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.family import native_tag
from enabler_utils.prototype.chat_template import render, special_tokens, written_for_image

_FENCE = "<ov_genai_fence>"
# GenAI's template engine knows these only as methods of strings. It takes a macro for a filter.
_MISSING_FILTERS = {"capitalize": "text.lower().capitalize()", "title": "text.title()"}
_INTO_PARTS = """\
{%- set cut = namespace(messages=[], parts=[], images=[]) -%}
{%- for item in messages -%}
{%- if item.content is string and item.role != 'tool' and 'tool_calls' not in item -%}
{%- set cut.parts = [] -%}
{%- for piece in item.content.split(FENCE) -%}
{%- if loop.index0 % 2 == 1 -%}
{%- set cut.parts = cut.parts + [{'type': 'image'}] -%}
{%- set cut.images = cut.images + [piece] -%}
{%- elif piece or not item.content -%}
{%- set cut.parts = cut.parts + [{'type': 'text', 'text': piece}] -%}
{%- endif -%}
{%- endfor -%}
{%- set cut.messages = cut.messages + [{'role': item.role, 'content': cut.parts}] -%}
{%- else -%}
{%- set cut.messages = cut.messages + [item] -%}
{%- endif -%}
{%- endfor -%}
{%- set messages = cut.messages -%}
{%- set rendered %}
"""
_EXPANDED_AGAIN = """\
{{ '' }}{% endset -%}
{%- for piece in rendered.split(TAG) -%}
{{- piece -}}
{%- if not loop.last -%}
{{- cut.images[loop.index0] if loop.index0 < cut.images | length else TAG -}}
{%- endif -%}
{%- endfor -%}"""
_IMAGE = None
_CHATS: tuple[tuple[tuple[str, tuple[str | None, ...]], ...], ...] = (
    (("user", (" Text alone. \n",)),),
    (("user", (_IMAGE, " What is it? \n")),),
    (("user", ("Look. ", _IMAGE)),),
    (("user", ("Look. ", _IMAGE, _IMAGE, " And?")),),
    (("system", ("Be brief.",)), ("user", (_IMAGE, "What?"))),
    (("user", (_IMAGE, "What?")), ("assistant", (" A cat. ",)), ("user", (_IMAGE, "And?"))),
)


def missing_filters(template: str) -> str:
    """Macros for the filters that the template uses and GenAI lacks."""
    return "".join(
        "{%- macro " + name + "(text) -%}{{ " + body + " }}{%- endmacro -%}"
        for name, body in _MISSING_FILTERS.items()
        if re.search(rf"\|\s*{name}\b", template)
    )


@dataclass(frozen=True)
class ChatNeeds:
    tag: str  # that is expanded
    native_tag: str  # that GenAI's users may write
    automatic_tag: str  # that GenAI writes for them
    default: str | None  # the template, for a model that ships none
    filters: str
    needs_parts: bool
    fence: str = _FENCE

    @property
    def prefix(self) -> str:
        filters = self.filters and self.filters + "\n"
        return filters + (_INTO_PARTS.replace("FENCE", repr(_FENCE)) if self.needs_parts else "")

    @property
    def suffix(self) -> str:
        return _EXPANDED_AGAIN.replace("TAG", json.dumps(self.tag, ensure_ascii=False)) if self.needs_parts else ""

    @property
    def is_adapted(self) -> bool:
        return bool(self.default or self.prefix)


def chat_needs(files: ModelFiles, default: str | None, expansion: Expansion, placeholder: str) -> ChatNeeds:
    template, tag = files.chat_template or default or "", expansion.tag or placeholder
    native = native_tag(files) or tag
    written = written_for_image(template, files) or tag
    expanded = expansion.write(placeholder, (2, 2), 20)
    needs_parts = tag not in native or not all(
        _is_same_as_string(template, files, chat, written, tag, expanded) for chat in _CHATS
    )
    own = None if files.chat_template else default
    return ChatNeeds(tag, native, native if needs_parts else written, own, missing_filters(template), needs_parts)


def _is_same_as_string(template: str, files: ModelFiles, chat: Any, written: str, tag: str, expanded: str) -> bool:
    def described(part: str | None) -> dict[str, str]:
        return {"type": "image"} if part is _IMAGE else {"type": "text", "text": part}

    inline, tokens = written.replace(tag, expanded), special_tokens(files)
    try:
        wanted = render(template, [{"role": role, "content": list(map(described, p))} for role, p in chat], tokens)
    except BadInput:  # it takes no such chat, or strings only
        return True
    with suppress(BadInput):
        strings = [{"role": role, "content": "".join(part or inline for part in parts)} for role, parts in chat]
        return render(template, strings, tokens) == wanted.replace(tag, expanded)
    return False
