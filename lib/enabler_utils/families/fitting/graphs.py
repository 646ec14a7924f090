"""Reads the chain of vision sub-models and the language model's inputs off the export."""

from dataclasses import replace

from enabler_utils import blocks
from enabler_utils.blocks import ImageBlocks, PromptBlocks
from enabler_utils.blocks.settings import Settings
from enabler_utils.blocks.vision import Link
from enabler_utils.blocks.vision_inputs import VisionInput
from enabler_utils.families.fitting.request import Findings
from enabler_utils.models.declarations import Declaration, Port
from enabler_utils.models.traits import STANDARD_INPUTS

_BY_NAME: dict[str, VisionInput] = {
    "patch_attention_mask": blocks.FullPatchMask(),
    "patch_position_ids": blocks.BucketedPositions(),
    "attention_mask": blocks.FullAttention(),
    "window_attention_mask": blocks.WindowAttention(),
    "window_index": blocks.WindowOrder(),
}
_FIRST = "vision_embeddings"


def _extra(port: Port, read: Settings) -> VisionInput | None:
    if port.name != "rotary_pos_emb":
        return _BY_NAME.get(port.name)
    heads = read.get(blocks.RotaryPositions.heads)
    widths = (f"config.vision_config.{name}" for name in ("embed_dim", "hidden_size"))
    fitting = (key for key in widths if heads and (read.get(key) or 0) // heads // 2 == port.shape[-1])
    return next(map(blocks.RotaryPositions, fitting), None)


def _run(name: str, part: Declaration, read: Settings, findings: Findings) -> blocks.Run:
    extras = {port.name: extra for port in part.inputs if (extra := _extra(port, read))}
    data, *unknown = [port.name for port in part.inputs if port.name not in extras] or [part.inputs[0].name]
    if unknown:
        method = "preprocess" if name == _FIRST else "embed"
        findings.unexplained.append(f"The inputs {', '.join(unknown)} of {name}. Write `{method}`, and supply them.")
    if len(part.outputs) > 1:
        findings.unexplained.append(f"{name} has {len(part.outputs)} outputs, and the first is taken. Write `embed`.")
    return blocks.Run(name, data, extras)


def with_chain(image: ImageBlocks, parts: dict[str, Declaration], read: Settings, findings: Findings) -> ImageBlocks:
    """Each further part is placed where the width of the rows so far fits its input."""
    first = _run(_FIRST, parts[_FIRST], read, findings)
    links: list[Link] = []
    width, hidden = parts[_FIRST].outputs[0].shape[-1], parts["text_embeddings"].outputs[0].shape[-1]
    waiting = {name: part for name, part in parts.items() if name not in (_FIRST, "language", "text_embeddings")}
    merged = (read.get(blocks.MergeSquares.merge) or 1) ** 2
    while fitting := [name for name, part in waiting.items() if _takes(part) in (width, width * merged, -1)]:
        part = waiting.pop(fitting[0])
        if merged > 1 and _takes(part) == width * merged:
            links.append(blocks.MergeSquares())
        links.append(_run(fitting[0], part, read, findings))
        width = part.outputs[0].shape[-1]
    if waiting or width not in (hidden, -1):
        what = f"Where {', '.join(waiting)} runs" if waiting else f"How rows of {width} values come to have {hidden}"
        findings.unexplained.append(f"{what}. Write `embed`.")
    if isinstance(image.framing, blocks.PaddedTiles) and read.get(blocks.Unpad.newline):
        links.append(blocks.Unpad())
    return replace(image, chain=(first, *links))


def _takes(part: Declaration) -> int | None:
    rows = [port for port in part.inputs if port.dtype.startswith("f") and port.name not in _BY_NAME and port.shape]
    return rows[0].shape[-1] if rows else None


def with_language_inputs(prompt: PromptBlocks, language: Declaration, findings: Findings) -> PromptBlocks:
    shapes = {port.name: port.shape for port in language.inputs}
    unknown = [name for name in shapes if name not in (*STANDARD_INPUTS, "token_type_ids")]
    positions = shapes.get("position_ids", ())
    is_on_grid = len(positions) == 3 and positions[0] in (3, -1)
    if unknown := unknown + ["position_ids"] * (len(positions) != 2 and not is_on_grid):
        findings.unexplained.append(
            f"The language model's inputs {', '.join(unknown[:6])}. Write `get_language_model_inputs`."
        )
    return replace(
        prompt,
        positions=blocks.OnGrid() if is_on_grid else blocks.InOrder(),
        token_types=blocks.ImageTokenTypes() if "token_type_ids" in shapes else None,
    )
