"""Blocks are a short way to write a description. The prototype runs the functions that they write, as the port does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from enabler_utils.blocks.chain import MergeSquares, Run, Unpad
from enabler_utils.blocks.framing import (
    SCALING,
    Framing,
    Normalization,
    PaddedTiles,
    Patches,
    Planes,
    Resampling,
    Square,
    Tiles,
    Whole,
)
from enabler_utils.blocks.prompts import PromptBlocks
from enabler_utils.blocks.sizes import FixedSize, SizeRule, ToCanvas
from enabler_utils.blocks.source import TILES, Writer, call, mapping, module_source, sequence

_PATCH_LAYOUT = "(view row column merge_row merge_column) (channel frame y x)"
_SIDES, _PAIR = "height: int, width: int", "tuple[int, int]"


@dataclass(frozen=True, kw_only=True)
class ImageBlocks:
    padding: Square | None = None
    size: SizeRule = field(default_factory=FixedSize)
    resampling: Resampling = field(default_factory=Resampling)
    framing: Framing = field(default_factory=Whole)
    normalization: Normalization = field(default_factory=Normalization)
    layout: Planes | Patches = field(default_factory=Planes)
    chain: tuple[Run, *tuple[Run | MergeSquares | Unpad, ...]] = field(default_factory=lambda: (Run(),))


def _write_views(writer: Writer, image: ImageBlocks) -> None:
    """With a function for each step that the encoder has a method for."""
    framing, resample, tile = image.framing, writer.read(image.resampling.filter), []
    if isinstance(framing, Tiles):
        tile = [f"tile = {writer.read(framing.tile)}"]
        writer.define("tile_grid", _PAIR, f"return {framing.grid.source(writer)}", takes=f"{_SIDES}, tile: int")
    sizing = [*tile * isinstance(image.size, ToCanvas), f"return {image.size.source(writer)}"]
    writer.define("target_size", _PAIR, *sizing, takes=_SIDES)
    steps = image.padding.lines(writer) if image.padding else []
    if not isinstance(framing, PaddedTiles):
        steps += writer.when("do_resize", SCALING, f"picture = picture.resize(height, width, {resample})")
    writer.define("scaled", "View", "picture = shown.picture", *steps, "return picture")
    writer.define("framed", "list[View]", *tile, *framing.lines(writer, resample), takes="picture: View")
    writer.define("views", "list[View]", "return framed(scaled(shown, settings), settings)")

    unit = " * ".join(map(writer.read, image.size.token_factors))
    if isinstance(framing, Tiles):
        writer.define("grid", "Grid", TILES, "return Grid(tile_rows(tiles), tile_columns(tiles))")
    elif isinstance(framing, Whole) and unit:
        writer.define("grid", "Grid", TILES, f"return Grid(tiles[0].height // ({unit}), tiles[0].width // ({unit}))")
    else:
        writer.define("grid", "Grid", "return Grid(1, 1)")


def _pixels(writer: Writer, image: ImageBlocks) -> str:
    options = {"dtype": image.normalization.dtype, "rescale": writer.field("rescale_factor", "float")}
    options |= {"resizing": "width_first" if image.resampling.width_first else "pillow"}
    options |= {name: writer.field(f"image_{name}", "list[float]") for name in ("mean", "std")}
    options |= {f"{name}s": writer.field(f"do_{name}", "bool") for name in ("rescale", "normalize")}
    if isinstance(image.layout, Patches):
        options |= {"layout": _PATCH_LAYOUT} | {name: writer.field(key) for name, key in vars(image.layout).items()}
    return call("Pixels", "views", **{name: repr(one) for name, one in options.items()})


def described(
    image: ImageBlocks, prompt: PromptBlocks, placeholder: str, defaults: Mapping[str, Any]
) -> tuple[str, Writer]:
    """The source of a module that has their `DESCRIPTION`, and its writer."""
    writer, (first, *links) = Writer(defaults), image.chain
    _write_views(writer, image)
    medium = call(
        "Medium",
        tag=repr(prompt.expansion.tag or placeholder),
        prompt=prompt.expansion.source(writer, placeholder),
        inputs=mapping({first.takes: _pixels(writer, image)} | first.inputs(writer)),
        then=sequence([link.source(writer) for link in links]),
        grid="grid",
    )
    description = call(
        "Description",
        "Settings",
        medium,
        special_tokens=repr(prompt.special_tokens),
        positions=prompt.positions.source(writer),
        token_types=prompt.token_types.source(writer) if prompt.token_types else None,
    )
    return module_source(writer.fields, *writer.sources.values(), f"DESCRIPTION = {description}\n"), writer
