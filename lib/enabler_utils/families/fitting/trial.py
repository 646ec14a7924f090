"""A composition tried out on pictures, with no sub-model behind it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from enabler_utils.blocks import ImageBlocks, Patches
from enabler_utils.blocks.settings import CONFIG, Key, Settings, Size, at_path
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.prototype.vision_encoder import VisionEncoder

# What a block raises on settings that were not meant for it.
UNREADABLE = (KeyError, TypeError, ValueError, ZeroDivisionError, IndexError)
_MOST_PIXELS = 1 << 28


@dataclass(frozen=True)
class NotingSettings(Settings):
    """Falls back on the configuration as transformers completes it, and notes each key that is read."""

    config: dict[str, Any] = field(default_factory=dict)
    noted: dict[str, Any] = field(default_factory=dict)

    def get(self, key: Key) -> Any:
        value = super().get(key)
        if isinstance(key, str):
            if value is None and key.startswith(CONFIG):
                value = at_path(self.config, key.removeprefix(CONFIG))
            if value is not None:
                self.noted[key] = value
        return value


@dataclass(frozen=True)
class Model:
    files: ModelFiles
    image_settings: dict[str, Any]  # both as transformers holds them, with its defaults
    config: dict[str, Any]


class Trial(VisionEncoder):
    def __init__(self, model: Model, blocks: ImageBlocks, resized: dict[Any, Any] | None = None) -> None:
        """Trials that share `resized` do each resize once."""
        self.defaults = {name: value for name, value in model.image_settings.items() if value is not None}  # type: ignore[misc]
        super().__init__(model.files, {})
        self.blocks, self._resized, self._blank = blocks, {} if resized is None else resized, False
        self._read = NotingSettings(model.files, self.settings, model.config)

    @property
    def read(self) -> NotingSettings:
        return self._read

    def resize(self, image: np.ndarray, height: int, width: int) -> np.ndarray:
        if height * width > _MOST_PIXELS:
            raise ValueError("an area was read as an edge")
        if image.shape[:2] == (height, width):
            return image
        if self._blank:
            return np.zeros((height, width, 3), np.uint8)
        key = (id(image), height, width, self.blocks.resampling)
        if key not in self._resized:
            self._resized[key] = image, super().resize(image, height, width)  # the picture is kept for its id
        return self._resized[key][1]

    def pixels(self, picture: np.ndarray) -> np.ndarray | None:
        """None if it refuses the picture."""
        try:
            return self.preprocess(picture).inputs[self.blocks.chain[0].takes]
        except BadInput:
            return None

    tiles = VisionEncoder._cut

    def outline(self, size: Size) -> tuple[tuple[int, ...], Size] | None:
        """The shape of the pixels and their grid, without computing any. None if it refuses the size."""
        picture, layout = np.zeros((*size, 3), np.uint8), self.blocks.layout
        self._blank = True
        try:
            tiles, grid = self.tiles(picture)
        except BadInput:
            return None
        finally:
            self._blank = False
        if isinstance(layout, Patches):
            values = 3 * self.read(layout.patch) ** 2
            return (tiles.size // values, values * self.read(layout.frames)), grid
        return (len(tiles), 3, *tiles.shape[1:3]), grid
