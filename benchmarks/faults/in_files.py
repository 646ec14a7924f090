"""Faults in a folder's settings, tokenizer or template, to measure `--repair` on what it was not tried on.

Their stage and cause are not scored. Do not change a repair to suit one of these without saying so beside the figure.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.faults.tampering import GENERATION, IMAGES, edit_settings, in_a_copy, replacing, setting
from benchmarks.faults.trial import LONG_ANSWER, TEXT, UNSCALED, Plant, Site, Trial

from enabler_utils.probes.probe import Probe
from enabler_utils.probes.video import moving_card
from support import tiny

_VIDEO = Probe.ask("video", moving_card(112, 112, 4, 2), "What moves?", max_new_tokens=2)
_TEMPLATES = ("chat_template.jinja", "openvino_tokenizer.xml")


def _set(file: str, key: str, value: Any) -> Plant:
    return setting(file, key, lambda *_: value)


def _one_after_another(*plants: Plant) -> Plant:
    def plant(site: Site) -> Any:
        for number, one in enumerate(plants):
            site = replace(site, sound=one(replace(site, folder=site.folder / str(number))))
        return site.sound

    return plant


@in_a_copy
def _no_constants(folder: Path, _: Site) -> None:
    edit_settings(folder, IMAGES, lambda old: {k: v for k, v in old.items() if k not in ("image_mean", "image_std")})


@in_a_copy
def _gemma_s_tokenizer(folder: Path, _: Site) -> None:
    for path in tiny.export("gemma3").glob("openvino_*tokenizer.*"):
        (folder / path.name).write_bytes(path.read_bytes())


_SMALL_FRAMES = {"size": {"shortest_edge": 3136, "longest_edge": 6272}}
_L, _G, _Q = "llava", "gemma3", "qwen2_vl"
# fmt: off
_OF_THE_MODEL = [  # the reference reads the same folder
    Trial("another rescale factor", _L, "genai", plant=_set(IMAGES, "rescale_factor", 1 / 127.5)),
    Trial("normalisation switched off", _G, "genai", plant=_set(IMAGES, "do_normalize", False)),
    Trial("mean and deviation left to the class", _L, "genai", plant=_no_constants),
    Trial("a bilinear filter", _L, "genai", plant=_set(IMAGES, "resample", 2)),
    Trial("a frequency penalty", _L, "genai", plant=_set(GENERATION, "frequency_penalty", -2.0), probe=LONG_ANSWER),
    Trial("template edited after the export", _Q, "genai", probe=TEXT,
          plant=replacing("assistant", "helper", "chat_template.jinja")),
    Trial("a filter that only Jinja has", _L, "genai", plant=replacing("| upper", "| center(4) | upper", *_TEMPLATES)),
    Trial("lower case added to the tokenizer", _G, "genai", probe=TEXT,
          plant=_set("tokenizer.json", "normalizer", {"type": "Lowercase"})),
]
WRITTEN_BEFORE = [
    *(replace(trial, on_both_sides=True) for trial in _OF_THE_MODEL),
    Trial("a higher min_pixels", _Q, "genai", plant=_set(IMAGES, "min_pixels", 100_000), probe=UNSCALED),
    Trial("smaller frames", _Q, "genai", probe=_VIDEO,
          plant=setting("processor_config.json", "video_processor", lambda old, _: old | _SMALL_FRAMES)),
    Trial("another model's tokenizer", _L, "genai-sdpa", plant=_gemma_s_tokenizer),
    Trial("template, mean and penalty at once", _L, "genai-sdpa", probe=LONG_ANSWER, plant=_one_after_another(
          replacing("ASSISTANT:", "BOT:", *_TEMPLATES), _set(IMAGES, "image_mean", [0.5] * 3),
          _set(GENERATION, "repetition_penalty", 1.8))),
]
# fmt: on
GROUPS = {"Set aside before the repairs were written": WRITTEN_BEFORE}
