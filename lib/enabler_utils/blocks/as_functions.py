"""Says a composition of blocks as a description, so that the port has one form to translate."""

import re
from collections.abc import Mapping
from typing import Any

from enabler_utils.blocks import framing, vision, vision_inputs
from enabler_utils.blocks.composition import ImageBlocks, PromptBlocks
from enabler_utils.blocks.description import Description
from enabler_utils.blocks.expansion import Expansion
from enabler_utils.blocks.language import OnGrid
from enabler_utils.blocks.pixels import Patches
from enabler_utils.blocks.settings import Key, Read, Rule, at_path, side_keys
from enabler_utils.blocks.sizes import ToCanvas
from enabler_utils.blocks.source import (
    Fields,
    call,
    function,
    identifier,
    literal,
    mapping,
    module_source,
    run_source,
    sequence,
)
from enabler_utils.errors import Blocked

PATCH_LAYOUT = "(view row column merge_row merge_column) (channel frame y x)"
_VIEWS = "views(shown, settings)"
_GRID = "layout = grid(shown, settings)"


class BlockWriter:
    """Collects the functions that blocks stand for. They call `views` and `grid`, which someone else may write."""

    def __init__(self, defaults: Mapping[str, Any], fields: Fields) -> None:
        self._defaults, self.fields = defaults, fields
        self.functions: list[str] = []

    def field(self, key: Key, kind: str = "int") -> str:
        default = self._defaults.get(key, at_path(self._defaults, key)) if isinstance(key, str) else key
        if kind == "list[float]" and isinstance(default, int | float):
            default = [default] * 3
        return self.fields.name(key if isinstance(key, str) else f"constant_{key}", kind, default)

    def read(self, key: Key, kind: str = "int") -> str:
        return f"settings.{self.field(key, kind)}" if isinstance(key, str) else literal(key)

    def rule(self, rule: Rule, *first: str) -> str:
        def argument(one: Any) -> str:
            if not isinstance(one, Read):
                return literal(one)
            if one.is_optional and isinstance(one.key, str):
                return f"rules.or_zero({self.read(one.key, 'int | None')})"
            return self.read(one.key, one.type)

        return f"rules.{rule.function.__name__}({', '.join([*first, *map(argument, rule.arguments)])})"

    def define(self, name: str, result: str, *lines: str) -> str:
        source = function(name := identifier(name), result, *lines)
        self.functions += [source] * (source not in self.functions)
        return name

    def method(self, name: str, parameters: str, result: str, expression: str) -> None:
        """What the encoder's method of that name does. The port puts a family's own in its place."""
        self.functions.append(f"def {name}({parameters}, settings: Settings) -> {result}:\n    return {expression}\n")

    def extra(self, name: str, block: vision_inputs.VisionInput) -> str:
        keys = {field: self.read(key, "float" if field == "theta" else "int") for field, key in vars(block).items()}
        side = [f"tiles = {_VIEWS}", f"side = tiles[0].width // {keys.get('patch')}"]
        window = f"layout.rows, layout.columns, {keys.get('window')} // {keys.get('merge')} // {keys.get('patch')}"
        match block:
            case vision_inputs.FullPatchMask():
                mask = f"return [[[True] * side] * (tiles[0].height // {keys['patch']})] * len(tiles)"
                return self.define(name, "list[list[list[bool]]]", *side, mask)
            case vision_inputs.BucketedPositions():
                ids = f"rules.bucketed_positions(side, {keys['learned']} // {keys['patch']})"
                self.method("patch_positions", "side: int", "list[int]", ids)
                each = "return [patch_positions(side, settings)] * len(tiles)"
                return self.define(name, "list[list[int]]", *side, each)
            case vision_inputs.FullAttention():
                patch = self.read("patch_size")
                groups = f"return [0] * sum([(view.height // {patch}) * (view.width // {patch}) for view in {_VIEWS}])"
                return call("Attention", self.define(name, "list[int]", groups))
            case vision_inputs.RotaryPositions():
                given = f"{keys['merge']}, {keys['width']} // {keys['heads']}, {keys['theta']}"
                angles = f"return rules.rotary_angles(layout.rows, layout.columns, {given})"
                return self.define(name, "list[list[float]]", _GRID, angles)
            case vision_inputs.WindowOrder():
                return self.define(name, "list[int]", _GRID, f"return rules.window_order({window})")
            case vision_inputs.WindowAttention():
                groups = f"return rules.window_groups({window}, {keys['merge']})"
                return call("Attention", self.define(name, "list[int]", _GRID, groups))
        raise Blocked(f"The block {type(block).__name__} has no form as a pure function.")

    def link(self, link: vision.Link) -> str:
        if isinstance(link, vision.Run):
            extras = {name: self.extra(name, block) for name, block in link.extras.items()}
            return call("Part", repr(link.part), repr(link.takes), inputs=mapping(extras) if extras else None)
        if isinstance(link, vision.MergeSquares):
            order = f"return rules.merged_squares(layout.rows, layout.columns, {self.read(link.merge)})"
            return call("Rows", self.define("merged_rows", "list[list[int]]", _GRID, order))
        name = self.define(
            "unpadded_rows",
            "list[list[int]]",
            f"tiles = {_VIEWS}",
            f"side = tiles[0].width // {self.read(vision_inputs.FullPatchMask.patch)}",
            "height, width = shown.picture.height, shown.picture.width",
            "return rules.unpadded(height, width, tile_rows(tiles), tile_columns(tiles), side)",
        )
        return call("Rows", name, filler=repr(self.field(link.newline, "list[float]")))

    def normalization(self) -> dict[str, str]:
        """The fields that `Pixels` names for it."""
        constants = {name: self.field(f"image_{name}", "list[float]") for name in ("mean", "std")}
        switches = {f"{name}s": self.field(f"do_{name}", "bool") for name in ("rescale", "normalize")}
        return {"rescale": self.field("rescale_factor", "float")} | constants | switches

    def token_grid(self, unit: str) -> str:
        return self.define(
            "grid", "Grid", f"view = {_VIEWS}[0]", f"return Grid(view.height // ({unit}), view.width // ({unit}))"
        )

    def views(self, image: ImageBlocks) -> None:
        frame, resample = image.framing, self.read(image.resampling.filter)
        lines = ["picture = shown.picture"]
        if image.padding:
            mean = self.read("image_mean", "list[float]")
            lines += self._when(
                image.padding.when,
                "side = max(picture.height, picture.width)",
                f"fill = (int({mean}[0] * 255), int({mean}[1] * 255), int({mean}[2] * 255))",
                "top, left = (side - picture.height) // 2, (side - picture.width) // 2",
                "picture = picture.crop(-top, -left, side, side, fill)",
            )
        size, pair = ["height", "width"], "tuple[int, int]"
        scaling = "height, width = target_size(picture.height, picture.width, settings)"
        tiling = "rows, columns = tile_grid(picture.height, picture.width, tile, settings)"
        if isinstance(frame, framing.Tiles):
            lines.append(f"tile = {(tile := self.read(frame.tile))}")
            grid = self.rule(frame.grid.rule(), *size, "tile")
            self.method("tile_grid", "height: int, width: int, tile: int", pair, grid)
            size += [tile, f"tile_grid(height, width, {tile}, settings)"] * isinstance(image.size, ToCanvas)
        self.method("target_size", "height: int, width: int", pair, self.rule(image.size.rule(), *size))
        if isinstance(frame, framing.PaddedTiles):
            corner = "-((rows * tile - height) // 2), -((columns * tile - width) // 2)"
            lines += [
                tiling,
                scaling,
                f"fitted = picture.resize(height, width, {resample})",
                f"canvas = fitted.crop({corner if frame.at == 'centre' else '0, 0'}, rows * tile, columns * tile)",
            ]
        else:
            lines += self._when("do_resize", scaling, f"picture = picture.resize(height, width, {resample})")
        if isinstance(frame, framing.CentreCrop):
            height, width = map(self.read, side_keys(frame.size))
            lines += self._when(
                frame.when,
                f"top = rules.whole((picture.height - {height}) / 2, {frame.rounding!r})",
                f"left = rules.whole((picture.width - {width}) / 2, {frame.rounding!r})",
                f"picture = picture.crop(top, left, {height}, {width})",
            )
        if isinstance(frame, framing.StretchedTiles):
            lines += ["rows, columns = 1, 1"] * bool(frame.when)
            lines += self._when(frame.when, tiling)
            lines.append(f"canvas = picture.resize(rows * tile, columns * tile, {resample})")
        if not isinstance(frame, framing.Tiles):
            self.define("views", "list[View]", *lines, "return [picture]")
            factors = " * ".join(map(self.read, image.size.token_factors))
            self.token_grid(factors) if factors else self.define("grid", "Grid", "return Grid(1, 1)")
            return
        tiles = "canvas.tiles(tile, tile)"
        if frame.thumbnail:
            lines += ["if rows * columns == 1:", "    return [canvas]"] * (not frame.lone_tile_has_thumbnail)
            lines.append(f"thumbnail = {getattr(frame, 'thumbnail_of', 'picture')}.resize(tile, tile, {resample})")
            tiles = f"[thumbnail] + {tiles}" if frame.thumbnail == "first" else f"{tiles} + [thumbnail]"
        self.define("views", "list[View]", *lines, f"return {tiles}")
        self.define("grid", "Grid", f"tiles = {_VIEWS}", "return Grid(tile_rows(tiles), tile_columns(tiles))")

    def _when(self, switch: str | None, *lines: str) -> list[str]:
        return [f"if {self.read(switch, 'bool')}:", *(f"    {line}" for line in lines)] if switch else list(lines)

    def prompt(self, expansion: Expansion, placeholder: str) -> str:
        def joined(*sources: str) -> str:
            return " + ".join(source for source in sources if source != "''") or "''"

        start, end = repr(expansion.start), repr(expansion.end)
        if not expansion.follows_grid:
            return self.define("prompt", "str", f"return {joined(start, f'{placeholder!r} * shown.tokens', end)}")
        numbers = {"{row}": "row", "{column}": "column"}
        cell = [
            f"str({numbers[piece]} + {expansion.first_number})" if piece in numbers else repr(piece)
            for piece in re.split(r"(\{row\}|\{column\})", expansion.cell)
        ]
        thumbnail = [] if expansion.thumbnail is None else [repr(expansion.thumbnail), "each"]
        between = (("column", expansion.between_columns), ("row", expansion.between_rows))
        gaps = {name: f"({text!r} if {name} > 0 else '')" if text else "''" for name, text in between}
        return self.define(
            "prompt",
            "str",
            _GRID,
            f"each = {placeholder!r} * (shown.tokens // (layout.rows * layout.columns{' + 1' * bool(thumbnail)}))",
            f"text = {start}",
            "for row in range(layout.rows):",
            *[f"    text += {gaps['row']}"] * bool(expansion.between_rows),
            "    for column in range(layout.columns):",
            f"        text += {joined(gaps['column'], *cell, 'each')}",
            *["if layout.rows > 0:", f"    text += {expansion.after_grid!r}"] * bool(expansion.after_grid),
            f"return {joined('text', *thumbnail, end)}",
        )

    def positions(self, frame_step: str = "0") -> str:
        self.functions.append(
            "def positions(kinds: list[int], grids: list[Grid], settings: Settings) -> list[list[int]]:\n"
            f"    return rules.on_grid(kinds, grids, {frame_step})\n"
        )
        return "positions"

    def token_types(self) -> str:
        self.functions.append(
            "def token_types(kinds: list[int], settings: Settings) -> list[int]:\n"
            "    return [min(kind, 1) for kind in kinds]\n"
        )
        return "token_types"


def as_functions(
    image: ImageBlocks, prompt: PromptBlocks, placeholder: str, defaults: Mapping[str, Any]
) -> Description:
    writer, first = BlockWriter(defaults, Fields()), image.chain[0]
    if first.part != vision.Run.part:
        raise Blocked(f"A description starts with {vision.Run.part}, and this chain with {first.part}.")
    writer.views(image)
    options = {"resizing": "width_first"} if image.resampling.width_first else {}
    if image.normalization.dtype != "float32":
        options["dtype"] = image.normalization.dtype
    options |= writer.normalization()
    if isinstance(image.layout, Patches):
        options |= {"layout": PATCH_LAYOUT} | {name: writer.field(key) for name, key in vars(image.layout).items()}
    inputs = {first.takes: call("Pixels", "views", **{name: repr(one) for name, one in options.items()})}
    medium = call(
        "Medium",
        tag=repr(prompt.expansion.tag or placeholder),
        prompt=writer.prompt(prompt.expansion, placeholder),
        inputs=mapping(inputs | {name: writer.extra(name, block) for name, block in first.extras.items()}),
        then=sequence(list(map(writer.link, image.chain[1:]))),
        grid="grid",
    )
    description = call(
        "Description",
        "Settings",
        medium,
        special_tokens=repr(prompt.special_tokens),
        positions=writer.positions() if isinstance(prompt.positions, OnGrid) else None,
        token_types=writer.token_types() if prompt.token_types else None,
    )
    return run_source(module_source(writer.fields, *writer.functions, f"DESCRIPTION = {description}\n")).DESCRIPTION
