"""What a runner declares about itself. Other code asks for an ability, and never for a name."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Literal

from enabler_utils.runners.traces.turn import Stage


class Ability(Flag):
    NONE = 0
    REQUEST_SETTINGS = auto()  # a request's penalties, stop strings, sampling and schema
    ADAPTER = auto()
    SCHEDULER = auto()
    STREAMER = auto()
    LOOKUP = auto()
    TAGS = auto()  # that cite pictures by their numbers


@dataclass(frozen=True)
class Kind:
    name: str
    adapter: str  # "module:Class"
    libraries: tuple[str, ...]  # whose versions its traces depend on
    observes: tuple[str, ...] = tuple(Stage)  # one of these that is then not seen blocks a pass
    runs_ir: bool = True  # or else the checkpoint, or a server; only an IR takes a device and runtime settings
    uses_transformers: bool = False  # and so the side environment, if the model needs one
    uses_optimum: bool = False  # and so runs only the families that optimum-intel has
    uses_genai_build: bool = False  # is the real VLMPipeline, seen through taps in its graphs
    uses_family_file: bool = False
    takes_substitutes: bool = True  # can be fed another trace's tensors at any stage
    paged: bool = False
    other_back_end: str | None = None
    port: Literal["genai", "prototype"] | None = None  # which port it runs; None for an independent reference
    remote: bool = False  # a server, which may have changed since any earlier run
    can: Ability = Ability.NONE
    imitates: str = ""  # the program that it stands for
    scheduler: tuple[tuple[str, object], ...] | None = None  # its own fields, under those of scheduler_config
