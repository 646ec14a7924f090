"""How a block finds its constants. It holds the keys of the model's files, and not their values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from enabler_utils.models.files import ModelFiles

# A dotted path into the image processor's settings, or into config.json after "config.". A number stands for itself.
Key = str | int | float
Size = tuple[int, int]  # height and width, or rows and columns
Rounding = Literal["down", "up", "half_even", "half_up", "towards_zero"]

CONFIG = "config."
PATCH = "config.vision_config.patch_size"
ROUNDINGS: dict[Rounding, Callable[[float], int]] = {
    "down": math.floor,
    "up": math.ceil,
    "half_even": round,
    "half_up": lambda value: math.floor(value + 0.5),
    "towards_zero": math.trunc,
}


class MissingSetting(KeyError):
    def __str__(self) -> str:
        key = self.args[0]
        file = "config.json" if key.startswith(CONFIG) else "preprocessor_config.json"
        return f"{file} has no {key.removeprefix(CONFIG)}, and the family's `defaults` has no {key!r}"


def at_path(source: Any, path: str) -> Any:
    """None where the path leads nowhere."""
    for name in path.split("."):
        source = source.get(name) if isinstance(source, Mapping) else None
    return source


def side_keys(key: str) -> tuple[str, str]:
    """An edge stands for a square, and any other key for its `height` and `width`."""
    return (key, key) if key.endswith(("_edge", "_size")) and "." in key else (f"{key}.height", f"{key}.width")


@dataclass(frozen=True)
class Settings:
    files: ModelFiles
    image: Mapping[str, Any]  # the image processor's, over the family's defaults

    def get(self, key: Key) -> Any:
        if not isinstance(key, str):
            return key
        if key.startswith(CONFIG):
            found = at_path(self.files.config, key.removeprefix(CONFIG))
            return self.image.get(key) if found is None else found
        return at_path(self.image, key)

    def __call__(self, key: Key) -> Any:
        if (value := self.get(key)) is None:
            raise MissingSetting(key)
        return value

    def size(self, key: str) -> Size:
        height, width = map(self, side_keys(key))
        return height, width

    def is_on(self, switch: str | None) -> bool:
        """A block without a switch always applies."""
        return switch is None or bool(self(switch))
