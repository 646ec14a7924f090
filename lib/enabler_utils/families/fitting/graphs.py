"""Reads the vision sub-models and the language model's inputs off the export, and says what feeds each port."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from enabler_utils import blocks
from enabler_utils.blocks.chain import VisionInput
from enabler_utils.blocks.settings import PATCH, at_path
from enabler_utils.blocks.source import call, identifier, mapping, sequence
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
_LEARNED = "config.vision_config.image_size"
_KERNELS = ("config.merge_kernel_size", "config.vision_config.window_kernel_size")


class Way(NamedTuple):
    """The sources of a picture's way through the vision models."""

    inputs: dict[str, str]
    then: list[str]
    view_grids: str | None = None

    def medium(self, renamed: Callable[[str], str] = str, **others: str | None) -> str:
        inputs = mapping({name: renamed(source) for name, source in self.inputs.items()})
        then, view_grids = sequence(list(map(renamed, self.then))), self.view_grids and renamed(self.view_grids)
        return call("Medium", **others, inputs=inputs, then=then, view_grids=view_grids)


def _config(draft: Draft, key: object) -> Any:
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
        task += " Our own export (`-p exporter enabler`) needs no such input."
        return draft.leave(identifier(port.name), "list[int]", task)
    if not isinstance(extra, blocks.FullPatchMask | blocks.BucketedPositions):
        _need_grid(recording)
    return extra.source(draft, port.name)


def _need_grid(recording: Recording) -> None:
    if "grid" not in recording.draft.sources and not write_grid(recording):
        recording.draft.leave("grid", "Grid", "The rows and columns of a picture's tokens.")


def _data_port(part: Declaration) -> Port | None:
    ports = (port for port in part.inputs if port.name not in (*_BY_NAME, "rotary_pos_emb") and port.shape)
    return next((port for port in ports if port.dtype.startswith(("f", "bf"))), None)


def late_boundaries(side: int) -> list[int]:
    """Those between learned positions that PyTorch puts a last bit above their fraction."""
    boundaries = torch.arange(1 / side, 1.0, 1 / side)[: side - 1]
    return (torch.nonzero(boundaries > torch.arange(1, side) / side)[:, 0] + 1).tolist()


def _for_one_view(draft: Draft, has_windows: bool) -> dict[str, str]:
    """For a vision model that takes one view at a time, with tables that place and merge its patches."""
    patch = draft.read(PATCH)
    merge, window = (f"{draft.read(key, 'list[int]')}[0]" for key in _KERNELS)
    unit, each = " * ".join([patch, merge, *[window] * has_windows]), "for view in views(shown, settings)"

    def squares(name: str, unit: str, side: str) -> str:
        order = f"rules.merged_squares(view.height // unit, view.width // unit, {side})"
        return draft.define(name, "list[int]", f"unit = {unit}", f"return [at {each} for one in {order} for at in one]")

    learned = draft.catalogue.consulted[_LEARNED] = _config(draft, _LEARNED)
    side = learned // _config(draft, PATCH)
    places = f"rules.nearest_positions(view.height // {patch}, view.width // {patch}, {side}, {late_boundaries(side)})"
    grids = f"return [[view.height // unit, view.width // unit] {each}]"
    return {
        "position_ids": draft.define("patch_positions", "list[int]", f"return [at {each} for at in {places}]"),
        "window_index": squares("window_index", f"{patch} * {window}", window),
        "merge_index": squares("merge_index", unit, merge),
        "view_grids": draft.define("view_grids", "list[list[int]]", f"unit = {unit}", grids),
    }


def vision_inputs(recording: Recording, pictures: PictureFit, parts: dict[str, Declaration]) -> Way:
    first, inputs = parts[_FIRST], {}
    names = [port.name for port in first.inputs]
    tables = _for_one_view(recording.draft, "window_index" in names) if "merge_index" in names else {}
    for port in first.inputs:
        if port.name in tables:
            inputs[port.name] = tables[port.name]
            continue
        output = port.name if port.name in pictures.outputs else None
        output = output or (next(iter(pictures.pixels), None) if port == _data_port(first) else None)
        inputs[port.name] = pictures.input(output, len(port.shape)) if output else _other_input(port, _FIRST, recording)
    return Way(inputs, _links(recording, parts), tables.get("view_grids"))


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
            links.append(blocks.MergeSquares().source(draft))
        others = {port.name: _other_input(port, last, recording) for port in part.inputs if port != data}
        links.append(call("Part", repr(last), repr(data.name), inputs=mapping(others) if others else None))
        width = part.outputs[0].shape[-1]
    if waiting or width not in (hidden, -1):
        what = f"Where {', '.join(waiting)} runs" if waiting else f"How rows of {width} values come to have {hidden}"
        draft.findings.unexplained.append(f"{what}. Write `embed`.")
    if len(parts[last].outputs) > 1:
        draft.findings.unexplained.append(f"{last} has several outputs, and the first is taken. Write `embed`.")
    if isinstance(_config(draft, blocks.Unpad.newline), list):
        links.append(blocks.Unpad().source(draft))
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
        found["token_types"] = blocks.ImageTokenTypes().source(draft)
    return found
