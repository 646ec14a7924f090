"""Faults in a folder's settings, tokenizer or template, to measure `--repair` on what it was not tried on.

Their stage and cause are not scored. Do not change a repair to suit one of these without saying so beside the figure.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.faults.tampering import GENERATION, IMAGES, edit_settings, in_a_copy, replacing, setting
from benchmarks.faults.trial import CHAT, LONG_ANSWER, PHOTOGRAPH, TEXT, UNSCALED, Plant, Site, Trial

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


def _without(file: str, key: str) -> Plant:
    return in_a_copy(lambda folder, _: edit_settings(folder, file, lambda old: {k: old[k] for k in old.keys() - {key}}))


def _converted(edit: Callable[[dict[str, Any]], object] = dict, only: str = "", **options: Any) -> Plant:
    """The tokenizer's graphs, or `only` one of them, are made anew from an edited copy of tokenizer.json."""

    def change(folder: Path, site: Site) -> None:
        import openvino as ov
        from openvino_tokenizers import convert_tokenizer
        from transformers import AutoTokenizer

        edit(content := json.loads((folder / "tokenizer.json").read_bytes()))
        (edited := site.folder / "tokenizer.json").write_text(json.dumps(content), encoding="utf-8")
        tokenizer = AutoTokenizer.from_pretrained(folder, tokenizer_file=str(edited))
        graphs = convert_tokenizer(tokenizer, with_detokenizer=True, **options)
        for name, graph in zip(("tokenizer", "detokenizer"), graphs, strict=True):
            if only in ("", name):
                ov.save_model(graph, folder / f"openvino_{name}.xml")

    return in_a_copy(change)


def _renumbered(tokenizer: dict[str, Any]) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary.update(zip(list(vocabulary), reversed(list(vocabulary.values())), strict=True))


def _fewer_merges(tokenizer: dict[str, Any]) -> None:
    del tokenizer["model"]["merges"][20:]


@in_a_copy
def _an_older_template_beside(folder: Path, _: Site) -> None:
    older = (folder / "chat_template.jinja").read_text(encoding="utf-8").replace("You describe pictures.", "Be brief.")
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": older}), encoding="utf-8")


@in_a_copy
def _gemma_s_image_settings(folder: Path, _: Site) -> None:
    edit_settings(folder, IMAGES, lambda _: json.loads((tiny.export("gemma3") / IMAGES).read_bytes()))


_TRUNCATION = {"direction": "Right", "max_length": 12, "strategy": "LongestFirst", "stride": 0}
_PADDING = {
    "strategy": {"Fixed": 160},
    "direction": "Right",
    "pad_to_multiple_of": None,
    "pad_id": 656,
    "pad_type_id": 0,
    "pad_token": "<pad>",
}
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
WRITTEN_AFTER = [
    Trial("converted with a length limit", _L, "genai", probe=TEXT, plant=_converted(max_length=12, truncation=True)),
    Trial("training's truncation and padding", _G, "genai", probe=TEXT, on_both_sides=True, plant=_one_after_another(
          _set("tokenizer.json", "truncation", _TRUNCATION), _set("tokenizer.json", "padding", _PADDING),
          _converted(max_length=12, truncation=True))),
    Trial("a stale detokenizer", _L, "genai", probe=TEXT, plant=_converted(_renumbered, only="detokenizer")),
    Trial("an older chat_template.json beside the template", _Q, "genai", probe=UNSCALED,
          plant=_an_older_template_beside),
    Trial("no image_std", _L, "genai", probe=PHOTOGRAPH, plant=_without(IMAGES, "image_std")),
    Trial("another model's image settings", _L, "genai-sdpa", plant=_gemma_s_image_settings),
    Trial("a least length and no repeated token", _G, "genai", probe=LONG_ANSWER, plant=_one_after_another(
          _set(GENERATION, "min_new_tokens", 30), _set(GENERATION, "repetition_penalty", 3.0),
          _set(GENERATION, "no_repeat_ngram_size", 1))),
    Trial("fewer merges, no generation prompt and a longer edge", _L, "genai", plant=_one_after_another(
          _converted(_fewer_merges), replacing("{% if add_generation_prompt %}", "{% if false %}", *_TEMPLATES),
          _set(IMAGES, "size", {"shortest_edge": 150}))),
    Trial("a mean, and a role that only a chat shows", _G, "genai", hidden=CHAT, plant=_one_after_another(
          _set(IMAGES, "image_mean", [0.4] * 3), replacing("('model' if", "('bot' if", *_TEMPLATES))),
    Trial("a deviation, under a back end that is wrong", _G, "genai-sdpa", plant=_set(IMAGES, "image_std", [0.3] * 3)),
]
# fmt: on
GROUPS = {
    "Set aside before the repairs were written": WRITTEN_BEFORE,
    "Written afterwards, without reading the repairs": WRITTEN_AFTER,
}
