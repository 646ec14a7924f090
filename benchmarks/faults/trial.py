"""One case of the benchmark, and the probes that the cases share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from enabler_utils.probes.defaults import IMAGE_PROMPTS
from enabler_utils.probes.images import PHOTO, card, load_picture
from enabler_utils.probes.probe import Probe, Turn
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.trace import Trace

_WIDE, _TALL, _WHOLE_PATCHES = card(300, 190), card(90, 160, 1), card(168, 112)
TEXT = Probe.ask("text", "Write one sentence about the sea.", max_new_tokens=6)
IMAGE = Probe.ask("image", _WIDE, "What is it?", max_new_tokens=6)
PHOTOGRAPH = Probe.ask("photograph", load_picture(PHOTO), "Describe this image.", max_new_tokens=6)
UNSCALED = Probe.ask("unscaled", _WHOLE_PATCHES, "What is it?", max_new_tokens=6)
TIE = Probe.ask("tie", card(350, 350), "What is it?", max_new_tokens=2)
SLIVER = Probe.ask("sliver", card(200, 9), "What is it?", max_new_tokens=2)
TWO = Probe.ask("two images", _WIDE, card(300, 190, 2), "What differs?", max_new_tokens=4)
LONG_ANSWER = Probe.ask("long answer", _WIDE, "Describe it.", max_new_tokens=40)
STOPS = Probe.ask("stop ids", _WIDE, "Describe it.", max_new_tokens=24, stop_ids=tuple(range(0, 600, 2)))
BEAMS = Probe.ask("beams", _WIDE, "What is it?", max_new_tokens=4, num_beams=2)
REQUESTS = Probe("two requests", (Turn((_WIDE, "What is it?"), 3), Turn((_TALL, "And this?"), 3)))
CHAT = Probe("chat", (Turn((_WHOLE_PATCHES, "Hello."), 3), Turn((card(112, 168, 1), "And this?"), 3)), chat=True)
# Qwen3-VL's tokens are 32 pixels wide, so that nothing is resized here either.
CHAT_32 = Probe("chat", (Turn((card(160, 128), "Hello."), 3), Turn((card(128, 160, 1), "And this?"), 3)), chat=True)
# Today's practice. No side needs scaling to whole patches, so GenAI's own resize does not catch a fault by luck.
THREE_PROMPTS = [
    Probe.ask(f"prompt {seed}", card(*size, seed), prompt, max_new_tokens=16)
    for seed, (size, prompt) in enumerate(zip([(224, 168), (168, 224), (336, 112)], IMAGE_PROMPTS, strict=True))
]


@dataclass(frozen=True)
class Site:
    """What planting a fault may use."""

    sound: Runner
    folder: Path  # new and empty
    random: Random
    reference: Trace


Plant = Callable[[Site], Runner]


def unchanged(site: Site) -> Runner:
    return site.sound


@dataclass(frozen=True)
class Trial:
    name: str
    family: str
    runner: str
    stage: str | None = None  # the first that must diverge; None where nothing may
    cause: str | None = None
    plant: Plant = unchanged
    probe: Probe = IMAGE
    quick: bool = False
    against: str = "optimum"
    pattern: str | None = None  # for an unknown cause: the general model that describes it
    words: str = ""  # a regular expression that the evidence must hold
    on_both_sides: bool = False  # the reference runs the changed export too
    hidden: Probe | None = None  # shows a further fault, which `probe` does not. A repair must pass it too

    @property
    def reference(self) -> str:
        return "transformers" if self.family == "mllama" else self.against  # optimum has no mllama

    def __str__(self) -> str:
        return f"{self.family}, {self.runner}: {self.name}"
