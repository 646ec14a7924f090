"""Compositions as the source of a family file. Whatever comes from a model is written as a literal."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from enabler_utils.blocks import ImageBlocks, PromptBlocks
from enabler_utils.blocks.composition import blocks_in, own_fields

_WIDTH = 120


def source_of(value: Any, indent: str = "", used: int = 0) -> str:
    """On one line if that fits after `used` columns, and else with one item on each."""
    if is_dataclass(value):
        opening, items, closing = f"{type(value).__name__}(", [(f"{k}=", v) for k, v in own_fields(value).items()], ")"
    elif isinstance(value, Mapping):
        opening, items, closing = "{", [(f"{key!r}: ", item) for key, item in value.items()], "}"
    elif isinstance(value, tuple):
        opening, items, closing = "(", [("", item) for item in value], ")"
    elif isinstance(value, list):
        return f"[{', '.join(source_of(item, used=-(10**9)) for item in value)}]"
    else:
        return repr(int(value) if isinstance(value, int) and not isinstance(value, bool) else value)
    comma = "," if isinstance(value, tuple) and len(value) == 1 else ""
    line = opening + ", ".join(name + source_of(item, used=-(10**9)) for name, item in items) + comma + closing
    if used + len(line) < _WIDTH:
        return line
    inner = indent + "    "
    lines = (f"{inner}{name}{source_of(item, inner, len(inner + name))},\n" for name, item in items)
    return f"{opening}\n{''.join(lines)}{indent}{closing}"


def _attribute(name: str, value: Any) -> str:
    start = f"    {name} = "
    return f"{start}{source_of(value, '    ', len(start))}\n"


def family_source(image: ImageBlocks, defaults: dict[str, Any], prompt: PromptBlocks, template: str | None) -> str:
    names = sorted({type(block).__name__ for block in (image, prompt, *chosen_blocks(image, prompt))})
    imported = ", ".join(names) if len(", ".join(names)) < 85 else "(\n" + "".join(f"    {n},\n" for n in names) + ")"
    lines = "".join(f"        {line!r}\n" for line in (template or "").splitlines(keepends=True))
    return (
        f"from enabler_utils.blocks import {imported}\n"
        "from enabler_utils.prototype.inputs_embedder import InputsEmbedder\n"
        "from enabler_utils.prototype.vision_encoder import VisionEncoder\n\n\n"
        "class Encoder(VisionEncoder):\n"
        + (_attribute("defaults", defaults) if defaults else "")
        + _attribute("blocks", image)
        + "\n\nclass Embedder(InputsEmbedder):\n    vision_encoder_class = Encoder\n"
        + _attribute("blocks", prompt)
        + (f"    default_chat_template = (\n{lines}    )\n" if template else "")
    )


def chosen_blocks(*compositions: Any) -> list[Any]:
    """Those that are no default."""
    return [block for one in compositions for block in blocks_in(own_fields(one))]
