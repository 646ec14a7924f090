"""Runs the functions that blocks have written, so that a family's own methods and settings take part in them."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from enabler_utils.blocks import Description, Grid, PromptBlocks, View
from enabler_utils.blocks.composition import described
from enabler_utils.blocks.description import per_channel
from enabler_utils.blocks.settings import Size
from enabler_utils.blocks.source import Writer, run_source

if TYPE_CHECKING:
    from enabler_utils.prototype.vision_encoder import VisionEncoder

_METHODS = ("target_size", "tile_grid", "patch_positions")


@dataclass(frozen=True)
class Live:
    """The `settings` of those functions. It reads the encoder's anew each time, since a method may change them."""

    the_encoder: "VisionEncoder"
    the_writer: Writer
    # What the family has made of the picture at hand.
    its_views: tuple[View, ...] = ()
    its_grid: Size = (1, 1)

    def __getattr__(self, name: str) -> Any:
        key, kind = self.the_writer.keys[name]
        value = self.the_encoder.read.get(key) if kind.endswith("None") else self.the_encoder.read(key)
        return per_channel(value) if kind == "list[float]" else value


def _ask_the_encoder(name: str, *arguments: Any) -> Any:
    return getattr(arguments[-1].the_encoder, name)(*arguments[:-1])


@lru_cache(maxsize=32)
def _functions(source: str) -> dict[str, Any]:
    """As they were written. Where one calls another that a family can override, it gets the family's result."""
    names = vars(run_source(source))
    written = dict(names)
    names |= {name: partial(_ask_the_encoder, name) for name in _METHODS}
    names |= {"views": lambda _, live: live.its_views, "grid": lambda _, live: Grid(*live.its_grid)}
    return written


class Written:
    def __init__(self, encoder: "VisionEncoder", prompt: PromptBlocks, placeholder: str) -> None:
        source, writer = described(encoder.blocks, prompt, placeholder, {})
        self.functions, self.settings = _functions(source), Live(encoder, writer)
        self.description: Description = self.functions["DESCRIPTION"]

    def knowing(self, grid: Size, tiles: int = 0, height: int = 0, width: int = 0) -> Live:
        return replace(self.settings, its_grid=grid, its_views=(View(height, width, [], *grid),) * tiles)
