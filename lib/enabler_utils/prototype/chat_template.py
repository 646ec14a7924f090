"""A model's own chat template, rendered in a sandbox with what transformers offers to templates."""

import json
import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles


class _GenerationBlock(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@lru_cache(maxsize=8)
def _compiled(template: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationBlock, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda pattern: datetime.now().strftime(pattern))
    return environment.from_string(template)


def special_tokens(files: ModelFiles) -> dict[str, str]:
    """`bos_token` and its like, by name."""
    declared = {**files.json("special_tokens_map.json"), **files.tokenizer_config}
    tokens = {name: token.get("content") if isinstance(token, dict) else token for name, token in declared.items()}
    return {name: token for name, token in tokens.items() if name.endswith("_token") and isinstance(token, str)}


def render(template: str, messages: list[dict[str, Any]], variables: dict[str, Any]) -> str:
    try:
        return _compiled(template).render(
            messages=messages, add_generation_prompt=True, **{"tools": None, "documents": None, **variables}
        )
    except (jinja2.TemplateError, TypeError) as error:
        raise BadInput(f"The model's chat template cannot render this conversation: {error}") from error


def written_for_image(template: str, files: ModelFiles) -> str | None:
    """What a template writes for an image between two texts. None for one that takes no parts."""
    content = [{"type": "text", "text": "Alpha"}, {"type": "image"}, {"type": "text", "text": "Bravo"}]
    with suppress(BadInput):
        prompt = render(template, [{"role": "user", "content": content}], special_tokens(files))
        if (found := re.search("Alpha(.+)Bravo", prompt, re.DOTALL)) and "'type'" not in found[1]:
            return found[1]
    return None
