"""What our own exporter found out about a model, and keeps in the export's `layout.json`. NumPy only."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import numpy as np

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles

LAYOUT = "layout.json"
_MAKER = {"exporter": "vlm-enabler"}


@dataclass(frozen=True)
class Layout:
    placeholder_ids: list[int] = field(default_factory=list)
    vision_calls: Literal["picture", "view"] = "picture"
    optional: list[str] = field(default_factory=list)  # vision inputs that some pictures lack; those get no rows
    video_note: str = ""  # why a video's frames cannot go through the vision model as pictures do
    # A row holds the token's embedding, then this many more for the first layers, then the token's type.
    deepstack: int = 0
    token_types: str | None = None  # the model's keyword for them
    text_type: int = 0
    paged_attention: bool = False
    paged_attention_note: str = ""  # why not
    proof: dict[str, float] = field(default_factory=dict)  # the error of each check against PyTorch

    def save(self, folder: Path) -> None:
        (folder / LAYOUT).write_text(json.dumps(_MAKER | asdict(self), indent=1), encoding="utf-8")


@dataclass(frozen=True)
class Cut:
    """Where an export's sub-models begin and end. By default, the family's `TorchModules` say it all."""

    # With a layout, the vision model takes these outputs of the processor, and gives the placeholders' rows.
    layout: Layout | None = None
    vision_inputs: tuple[str, ...] = ()
    encoders: tuple[tuple[str, tuple[int, ...]], ...] = ()  # where each size of tile has a sub-model: it, and that size
    vision_end: str | None = None  # its last module, where it ends before the family's projector
    language_start: str | None = None  # a module of the text embeddings that the language model holds


def layout_of(folder: Path) -> Layout | None:
    """None for an export that another tool made."""
    stored = ModelFiles(folder).json(LAYOUT)
    if stored.get("exporter") != _MAKER["exporter"]:
        return None
    return Layout(**{one.name: stored[one.name] for one in fields(Layout) if one.name in stored})


def calls_of(inputs: Mapping[str, Any], layout: Layout) -> list[dict[str, Any]]:
    """The vision model's inputs for each call, from the processor's outputs as arrays or tensors."""
    if layout.vision_calls == "picture":
        return [dict(inputs)]
    grids = [value for value in inputs.values() if "int" in str(value.dtype) and value.shape[1:] in ((2,), (3,))]
    shares = np.asarray(grids[0]).prod(axis=1) if grids else np.ones(len(next(iter(inputs.values()))), int)
    return [{name: _part(name, value, shares, view) for name, value in inputs.items()} for view in range(len(shares))]


def _part(name: str, value: Any, shares: np.ndarray, view: int) -> Any:
    """Views are stacked on the first axis, or else packed along one, each as long as its grid has patches."""
    if len(value) == len(shares):
        return value[view : view + 1]
    axis = max(range(value.ndim), key=lambda axis: value.shape[axis] * (value.shape[axis] % shares.sum() == 0))
    unit, rest = divmod(value.shape[axis], int(shares.sum()))
    if rest:
        raise BadInput(f"{name} has the shape {list(value.shape)}, which cannot be cut into {len(shares)} views.")
    start = int(shares[:view].sum()) * unit
    return value[(slice(None),) * axis + (slice(start, start + int(shares[view]) * unit),)]


def as_pictures(outputs: Mapping[str, Any], ports: Collection[str]) -> dict[str, np.ndarray]:
    """A processor's outputs for video as a vision model for pictures takes them: one for each group of frames."""
    if outputs.get("pixel_values_videos") is None or "pixel_values" not in ports:
        return {}
    pixels = np.asarray(outputs["pixel_values_videos"])
    if outputs.get("video_grid_thw") is None:
        return {"pixel_values": pixels.reshape(-1, *pixels.shape[-3:])}
    grids = np.asarray(outputs["video_grid_thw"])
    groups = np.repeat(grids, grids[:, 0], axis=0)
    groups[:, 0] = 1
    return {name: one for name, one in (("pixel_values", pixels), ("image_grid_thw", groups)) if name in ports}
