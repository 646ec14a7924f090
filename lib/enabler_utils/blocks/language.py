"""The language model's inputs for a prompt, besides its embeddings and mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from enabler_utils.blocks.rules import on_grid
from enabler_utils.blocks.settings import Size
from enabler_utils.blocks.views import Grid


@dataclass(frozen=True)
class Tokens:
    is_image: np.ndarray  # of each token of the whole conversation
    grids: Sequence[Size]  # of each picture
    cached: int  # how many leading tokens the language model still holds


@dataclass(frozen=True)
class InOrder:
    """Positions count the tokens."""

    def make(self, tokens: Tokens) -> np.ndarray:
        return np.arange(tokens.cached, len(tokens.is_image))[None]


@dataclass(frozen=True)
class OnGrid:
    """Positions have axes for time, row and column. Text counts on all three, and a picture follows its grid."""

    def make(self, tokens: Tokens) -> np.ndarray:
        positions = on_grid(tokens.is_image.astype(int).tolist(), [Grid(*grid) for grid in tokens.grids], 0)
        return np.array(positions)[:, None, tokens.cached :]


@dataclass(frozen=True)
class ImageTokenTypes:
    """Placeholders have the type 1, and all other tokens 0."""

    def make(self, tokens: Tokens) -> np.ndarray:
        return tokens.is_image[None, tokens.cached :]
