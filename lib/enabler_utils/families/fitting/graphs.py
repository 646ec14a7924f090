"""Reads the vision sub-models and the language model's inputs off the export, and says what feeds each port."""

from enabler_utils import blocks
from enabler_utils.blocks.settings import at_path
from enabler_utils.blocks.source import call, identifier, mapping
from enabler_utils.blocks.vision_inputs import VisionInput
from enabler_utils.families.fitting.draft import Draft
from enabler_utils.families.fitting.pictures import PictureFit
from enabler_utils.families.fitting.positions import write_grid, write_positions
from enabler_utils.families.fitting.recording import Recording
from enabler_utils.models.declarations import Declaration, Port
from enabler_utils.models.traits import STANDARD_INPUTS, STANDARD_PARTS

# What optimum-intel computes outside its graphs.
_BY_NAME: dict[str, VisionInput] = {
    "patch_attention_mask": blocks.FullPatchMask(),
    "patch_position_ids": blocks.BucketedPositions(),
    "attention_mask": blocks.FullAttention(),
    "window_attention_mask": blocks.WindowAttention(),
    "window_index": blocks.WindowOrder(),
}
_FIRST = "vision_embeddings"


def _config(draft: Draft, key: object) -> object:
    path = str(key).removeprefix("config.")
    return at_path(draft.files.config, path) or at_path(draft.catalogue.defaults["config"], path)


def _extra(port: Port, draft: Draft) -> VisionInput | None:
    if port.name != "rotary_pos_emb":
        return _BY_NAME.get(port.name)
    heads = _config(draft, blocks.RotaryPositions.heads)
    for key in (f"config.vision_config.{name}" for name in ("embed_dim", "hidden_size")):
        width = _config(draft, key)
        if isinstance(width, int) and isinstance(heads, int) and width // heads // 2 == port.shape[-1]:
            return blocks.RotaryPositions(key)
    return None


def _other_input(port: Port, part: str, recording: Recording) -> str:
    draft = recording.draft
    if not (extra := _extra(port, draft)):
        task = f"The input {port.name} of {part}, {port.dtype} {list(port.shape)}, which the processor does not give."
        return draft.leave(identifier(port.name), "list[int]", task)
    if not isinstance(extra, blocks.FullPatchMask | blocks.BucketedPositions):
        _need_grid(recording)
    return draft.writer.extra(port.name, extra)


def _need_grid(recording: Recording) -> None:
    if "grid" not in recording.draft.library.sources and not write_grid(recording):
        recording.draft.leave("grid", "Grid", "The rows and columns of a picture's tokens.")


def _data_port(part: Declaration) -> Port | None:
    ports = (port for port in part.inputs if port.name not in (*_BY_NAME, "rotary_pos_emb") and port.shape)
    return next((port for port in ports if port.dtype.startswith(("f", "bf"))), None)


def vision_inputs(
    recording: Recording, pictures: PictureFit, parts: dict[str, Declaration]
) -> tuple[dict[str, str], list[str]]:
    """The sources of the first part's inputs, and of the links after it."""
    first, inputs = parts[_FIRST], {}
    for port in first.inputs:
        output = port.name if port.name in pictures.outputs else None
        output = output or (next(iter(pictures.pixels), None) if port == _data_port(first) else None)
        inputs[port.name] = pictures.input(output, len(port.shape)) if output else _other_input(port, _FIRST, recording)
    return inputs, _links(recording, parts)


def _links(recording: Recording, parts: dict[str, Declaration]) -> list[str]:
    """Each further part is placed where the width of the rows so far fits its input."""
    draft, links, last = recording.draft, [], _FIRST
    width, hidden = parts[_FIRST].outputs[0].shape[-1], parts["text_embeddings"].outputs[0].shape[-1]
    waiting = {name: port for name, part in parts.items() if name not in STANDARD_PARTS and (port := _data_port(part))}
    merge = _config(draft, blocks.MergeSquares.merge)
    merged = merge**2 if isinstance(merge, int) else 1
    while fitting := [name for name, port in waiting.items() if port.shape[-1] in (width, width * merged, -1)]:
        data, part = waiting.pop(last := fitting[0]), parts[fitting[0]]
        if merged > 1 and data.shape[-1] == width * merged:
            _need_grid(recording)
            links.append(draft.writer.link(blocks.MergeSquares()))
        others = {port.name: _other_input(port, last, recording) for port in part.inputs if port != data}
        links.append(call("Part", repr(last), repr(data.name), inputs=mapping(others) if others else None))
        width = part.outputs[0].shape[-1]
    if waiting or width not in (hidden, -1):
        what = f"Where {', '.join(waiting)} runs" if waiting else f"How rows of {width} values come to have {hidden}"
        draft.findings.unexplained.append(f"{what}. Write `embed`.")
    if len(parts[last].outputs) > 1:
        draft.findings.unexplained.append(f"{last} has several outputs, and the first is taken. Write `embed`.")
    if isinstance(_config(draft, blocks.Unpad.newline), list):
        links.append(draft.writer.link(blocks.Unpad()))
    return links


def language_inputs(recording: Recording, language: Declaration, placeholder_ids: list[int]) -> dict[str, str]:
    """The sources of the description's fields."""
    draft, found, shapes = recording.draft, {}, {port.name: port.shape for port in language.inputs}
    if unknown := [name for name in shapes if name not in (*STANDARD_INPUTS, "token_type_ids")]:
        draft.findings.unexplained.append(
            f"The language model's inputs {', '.join(unknown[:6])}. Write `get_language_model_inputs`."
        )
    if len(shape := shapes.get("position_ids", ())) == 3:
        found["positions"] = write_positions(recording, shape[0], placeholder_ids)
    if "token_type_ids" in shapes:
        found["token_types"] = draft.writer.token_types()
    return found
