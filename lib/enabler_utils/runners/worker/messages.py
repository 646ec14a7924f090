"""What a worker is asked, and what it replies."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from enabler_utils.runners.traces.calls import Call
from enabler_utils.runners.traces.rows import Substitute


@dataclass(frozen=True)
class Setup:
    """Which implementation a worker runs, and how. It stays the same for the worker's life."""

    adapter: str  # "module:Class" in this package
    paged: bool
    folder: Path
    scratch: Path
    device: str
    properties: dict[str, Any]
    family_file: Path | None
    trust_remote_code: bool
    taps: bool
    logits_only: bool = False


@dataclass(frozen=True, eq=False)
class Clip:
    frames: np.ndarray  # [frames, height, width, 3]
    fps: float


Part = str | np.ndarray | Clip  # text, [height, width, 3] pixels, or a video


@dataclass(frozen=True)
class Given:
    role: str
    parts: list[Part]
    fields: dict[str, Any]  # for the template, such as tool_calls


@dataclass(frozen=True)
class TurnOrder:
    parts: list[Part]
    max_new_tokens: int
    answer: str | None = None  # the reference's, from which a chat goes on
    forced_ids: list[int] = field(default_factory=list)
    substitutes: dict[str, Substitute] = field(default_factory=dict)  # rows, by the label at which they are fed
    earlier: list[Given] = field(default_factory=list)  # these four are as in `Turn`
    role: str = "user"
    fields: dict[str, Any] = field(default_factory=dict)
    answer_stays: bool = True


@dataclass(frozen=True)
class Decoding:
    chat: bool = False
    num_beams: int = 1
    repetition_penalty: float | None = None
    stop_ids: tuple[int, ...] = ()
    without: tuple[str, ...] = ()  # fields of generation_config.json that are to have no effect
    template_arguments: dict[str, Any] = field(default_factory=dict)
    leaves_chat_open: bool = False


class TurnReport(NamedTuple):
    calls: list[Call]
    ids: list[int] | None
    text: str | None  # None when the turn did not finish


class Exceptional(NamedTuple):
    """An implementation's own exception."""

    message: str
    refused: bool  # its image processor rejects the picture


class TraceReport(NamedTuple):
    turns: list[TurnReport]
    failure: Exceptional | None
    info: dict[str, Any]  # as in `Trace`


@dataclass(frozen=True)
class SizeReport:
    """What a picture of one size becomes."""

    image_tokens: int = 0
    pixel_values: int = 0
    aspect_ratio_ids: list[int] = field(default_factory=list)
    layout: str | None = None  # a digest of the markers between the placeholders
    failure: Exceptional | None = None
    lost: str | None = None  # why the runner gave no answer


class ModulePaths(NamedTuple):
    """Of a PyTorch model."""

    vision: list[str]
    language: list[str]
    embedding: str  # of the token ids
