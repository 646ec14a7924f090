"""How a block finds its constants. It holds the keys of the model's files, and not their values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

from enabler_utils.blocks.rules import Rounding, whole
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.video import video_settings

# A dotted path into the image processor's settings, or into config.json after "config.". A number stands for itself.
Key = str | int | float
Size = tuple[int, int]  # height and width, or rows and columns

CONFIG = "config."
PATCH = "config.vision_config.patch_size"
ROUNDINGS: dict[Rounding, Callable[[float], int]] = {name: partial(whole, rounding=name) for name in get_args(Rounding)}
_FILES = {
    "": "preprocessor_config.json",
    "config": "config.json",
    "processor": "processor_config.json",
    "tokenizer": "tokenizer_config.json",
    "video": "video_preprocessor_config.json",
}


class MissingSetting(KeyError):
    def __str__(self) -> str:
        prefix, path = _split(self.args[0])
        return f"{_FILES[prefix]} has no {path}, and the family's `defaults` has no {self.args[0]!r}"


def _split(key: str) -> tuple[str, str]:
    prefix, _, path = key.partition(".")
    return (prefix, path) if path and prefix in _FILES else ("", key)


def look_up(files: ModelFiles, keys: tuple[str, ...], default: Any) -> Any:
    """The first key that the files have. A processor's `size` replaces the whole default, as in transformers."""
    for key in keys:
        prefix, path = _split(key)
        source = {
            "": files.preprocessor_config,
            "config": files.config,
            "processor": files.processor_config,
            "tokenizer": files.tokenizer_config,
            "video": video_settings(files) if prefix == "video" else {},
        }[prefix]
        if (value := at_path(source, path)) is not None:
            return value
        if prefix in ("", "video") and (outer := source.get(path.partition(".")[0])) is not None:
            if not isinstance(outer, Mapping):
                raise BadInput(f"{_FILES[prefix]} has {outer!r} where {path} is wanted. Save the processor again.")
            default = None
    return default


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
