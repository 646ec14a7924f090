"""A family as data and pure functions. The prototype runs this description, and the port translates it."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Literal, get_type_hints

from enabler_utils.blocks.settings import MissingSetting, look_up
from enabler_utils.blocks.views import Grid, Shown, View
from enabler_utils.errors import Blocked
from enabler_utils.models.files import ModelFiles

SpecialTokens = Literal["unless_written", "always", "never"]
Resizing = Literal[
    "pillow",  # in 8 bits; the shape decides the order of the two passes, and each pass rounds
    "width_first",  # as torchvision does it in 8 bits: always in that order, and with coarser weights
    "float",  # with no rounding or clipping
    "aliased",  # with no antialiasing, rounded once
]
Numbers = Callable[[Shown, Any], Any]  # gives nested lists


def adds_special_tokens(rule: SpecialTokens, prompt: str, bos: str | None) -> bool:
    """Whether the tokenizer adds its own, such as BOS. transformers does so unless the prompt starts with one."""
    return {"unless_written": not (bos and prompt.startswith(bos)), "always": True, "never": False}[rule]


class Unwritten(Blocked):
    """A function of the family file is left to write. That is no divergence."""


@dataclass(frozen=True)
class Pixels:
    """A vision input that holds the pixels of views. Each `str` but the layout names a field of the settings."""

    views: Callable[[Shown, Any], list[View]]
    # The axes, with those in brackets merged. A view is cut into `row` and `column` tokens of `merge_row` and
    # `merge_column` patches of `y` and `x` pixels. Without a `patch`, y and x span the whole view.
    layout: str = "view channel y x"
    patch: str | None = None
    merge: str | None = None
    frames: str | None = None  # the length of the axis `frame`, on which a still picture repeats
    rescale: str | None = None
    mean: str | None = None
    std: str | None = None
    rescales: str | None = None  # switches, without which both steps are taken
    normalizes: str | None = None
    dtype: Literal["float32", "bfloat16"] = "float32"  # to which every step of the normalisation rounds
    resizing: Resizing = "pillow"
    blank_padding: bool = False  # padding is added after the normalisation, and is zero
    mask: bool = False  # 1 for the picture and 0 for padding, in one channel
    slots: Callable[[Shown, Any], int] | None = None  # the length to which zeros fill `slot_axis`
    slot_axis: int = 0


@dataclass(frozen=True)
class Attention:
    """A vision input that lets each patch attend only to those of its group."""

    groups: Callable[[Shown, Any], list[int]]


Input = Pixels | Attention | Numbers


@dataclass(frozen=True)
class Part:
    """A further sub-model runs on the data so far."""

    name: str
    takes: str  # the input that gets the data
    inputs: Mapping[str, Input] = field(default_factory=dict)


@dataclass(frozen=True)
class Rows:
    """Each new row is the listed old ones, joined feature by feature. -1 stands for the setting `filler`."""

    order: Callable[[Shown, Any], list[list[int]]]
    filler: str | None = None


@dataclass(frozen=True, kw_only=True)
class Medium:
    """How a picture, or a video, reaches the language model."""

    tag: str  # what the chat template writes for one
    prompt: Callable[[Shown, Any], str]  # what replaces the tag
    inputs: Mapping[str, Input]  # of the first vision model, by name
    then: tuple[Part | Rows, ...] = ()
    grid: Callable[[Shown, Any], Grid] | None = None
    sample: Callable[[Shown, Any], list[int]] | None = None  # the frames of a video that are shown; else all
    # For a first vision model that takes one view at a time: [rows, columns] of each, by which the inputs are cut.
    view_grids: Numbers | None = None
    settings: type | None = None  # if not those of the description


@dataclass(frozen=True)
class Required:
    """The functions were written for this value of a setting, and a model with another is refused."""

    key: str
    value: Any
    default: Any = None

    def check(self, files: ModelFiles) -> None:
        found = look_up(files, (self.key,), self.default)
        if found != self.value and (found or self.value):
            raise Blocked(
                f"The family was written for {self.key} = {self.value!r}, and {files.folder} has {found!r}. "
                "Run `enabler new-family` on this model."
            )


@dataclass(frozen=True)
class Description:
    settings: type  # a dataclass whose fields are `setting`s
    image: Medium
    video: Medium | None = None
    requires: tuple[Required, ...] = ()
    special_tokens: SpecialTokens = "unless_written"
    # From the kind of each token of the conversation, and the grid of each picture and video: [axes][tokens].
    positions: Callable[[list[int], list[Grid], Any], list[list[int]]] | None = None
    token_types: Callable[[list[int], Any], list[int]] | None = None


@dataclass(frozen=True)
class Setting:
    name: str
    keys: tuple[str, ...]
    default: Any
    type: Any

    def read(self, files: ModelFiles) -> Any:
        value = look_up(files, self.keys, self.default)
        if value is None and type(None) not in getattr(self.type, "__args__", ()):
            raise MissingSetting(self.keys[-1])
        return per_channel(value) if self.type == list[float] else value


def per_channel(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value] * 3


def setting(keys: str | tuple[str, ...], default: Any = None) -> Any:
    """A field that is read from the first of these keys that the model's files have."""
    return field(default=MISSING, metadata={"keys": (keys,) if isinstance(keys, str) else keys, "default": default})


def settings_of(kind: type) -> list[Setting]:
    types = get_type_hints(kind)
    return [Setting(one.name, one.metadata["keys"], one.metadata["default"], types[one.name]) for one in fields(kind)]


def read_settings(kind: type, files: ModelFiles) -> Any:
    return kind(**{one.name: one.read(files) for one in settings_of(kind)})
