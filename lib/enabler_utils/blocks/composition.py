"""A family's two compositions."""

from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from enabler_utils.blocks.description import SpecialTokens
from enabler_utils.blocks.expansion import Expansion
from enabler_utils.blocks.framing import Framing, Square, Whole
from enabler_utils.blocks.language import ImageTokenTypes, InOrder, OnGrid
from enabler_utils.blocks.pixels import Layout, Normalization, Planes, Resampling
from enabler_utils.blocks.sizes import FixedSize, SizeRule
from enabler_utils.blocks.vision import Link, Run


@dataclass(frozen=True, kw_only=True)
class ImageBlocks:
    padding: Square | None = None
    size: SizeRule = field(default_factory=FixedSize)
    resampling: Resampling = field(default_factory=Resampling)
    framing: Framing = field(default_factory=Whole)
    normalization: Normalization = field(default_factory=Normalization)
    layout: Layout = field(default_factory=Planes)
    chain: tuple[Run, *tuple[Link, ...]] = field(default_factory=lambda: (Run(),))


@dataclass(frozen=True, kw_only=True)
class PromptBlocks:
    expansion: Expansion = field(default_factory=Expansion)
    # When the tokenizer adds its own, such as BOS. transformers does so unless the prompt starts with one.
    special_tokens: SpecialTokens = "unless_written"
    positions: InOrder | OnGrid = field(default_factory=InOrder)
    token_types: ImageTokenTypes | None = None

    def adds_special_tokens(self, prompt: str, bos: str | None) -> bool:
        is_written = bool(bos and prompt.startswith(bos))
        return {"unless_written": not is_written, "always": True, "never": False}[self.special_tokens]


def blocks_in(value: Any) -> Iterator[Any]:
    """Every block of a composition, each before those that it holds."""
    if is_dataclass(value):
        yield value
        value = tuple(vars(value).values())
    if isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from blocks_in(item)
