"""What a worker is asked, and what it replies."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from enabler_utils.models.layout import Cut
from enabler_utils.runners.serving import Serving
from enabler_utils.runners.traces.calls import Call

MENDED_BEAMS = "mended_beams"  # in a trace's info: the input that transformers would have repeated wrongly
REFUSALS = "raises_unless_overridden"  # in a trace's info: who raises on the model's generation settings, and how
TIES = "ties"  # in a trace's info, those that were met. In a probe's pipeline, those to be decided anew


class Tie(NamedTuple):
    """Between the last score that a decoder takes for a token, and the first that it leaves."""

    token: int
    choice: int  # counts the decoder's choices in one step
    takes_first: int  # whether those of the lowest indices win, or of the highest


@dataclass(frozen=True)
class Setup:
    """Which implementation a worker runs, and how. It stays the same for the worker's life."""

    adapter: str  # "module:Class"
    paged: bool
    folder: Path
    scratch: Path
    device: str
    properties: dict[str, Any]
    family_file: Path | None
    trust_remote_code: bool
    taps: bool
    logits_only: bool = False
    float64: bool = False
    cut: Cut = field(default_factory=Cut)
    serving: Serving = Serving()  # noqa: RUF009 (it is frozen)


class TurnReport(NamedTuple):
    calls: list[Call]
    ids: list[int] | None
    text: str | None  # None when the turn did not finish


@dataclass(frozen=True)
class Failure:
    """Why a trace ends early. `refused` and `raised` are the implementation's own answer; the others are no answer."""

    kind: Literal["refused", "raised", "load", "crash", "hang"]
    message: str
    log: str = ""


class Observation(NamedTuple):
    """What a worker saw of one probe. Stored, it is a trace."""

    turns: list[TurnReport]
    failure: Failure | None
    info: dict[str, Any]


class Drawn(NamedTuple):
    """A sampled answer."""

    ids: list[int]
    logits: list[np.ndarray]  # of each step, whole
    log_probability: float  # that its sampler gave it, after all penalties and filters


@dataclass(frozen=True)
class SizeReport:
    """What a picture of one size becomes."""

    image_tokens: int = 0
    pixel_values: int = 0
    aspect_ratio_ids: list[int] = field(default_factory=list)
    layout: str | None = None  # a digest of the markers between the placeholders
    failure: Failure | None = None
    lost: str | None = None  # why the runner gave no answer


class ModulePaths(NamedTuple):
    """Of a PyTorch model."""

    vision: list[str]
    language: list[str]
    embedding: str  # of the token ids
