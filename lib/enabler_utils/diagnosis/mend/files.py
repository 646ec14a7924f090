"""Mends of the settings and of the tokenizer."""

import json
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from enabler_utils.core.jobs.connection import run_jobs
from enabler_utils.core.jobs.preloads import WITH_TRANSFORMERS
from enabler_utils.core.jobs.protocol import Reply, Request
from enabler_utils.core.storage import log_file
from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.mend import Mend
from enabler_utils.diagnosis.prompts import converted_differently
from enabler_utils.diagnosis.settings import IMAGES, PROCESSOR, AsGenAIReads, changed_settings, tokenizer_fact
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.video import takes_video, video_settings
from enabler_utils.runners.worker.generation_settings import CHOOSING, FILE, in_effect

_VIDEOS = "video_preprocessor_config.json"
_TOKENIZER = ("*token*.json", "tokenizer.model", "vocab.json", "merges.txt")
_OF_AN_EXPORT = ("quantization_config", "dtype", "torch_dtype", "image_processor", "video_processor", "chat_template")


def as_json(settings: Mapping[str, Any]) -> bytes:
    return (json.dumps(settings, indent=2, ensure_ascii=False) + "\n").encode()


def told(new: Mapping[str, Any], old: Mapping[str, Any]) -> str:
    """Such as "image_mean from 0.4 to 0.5". Empty if nothing changes."""

    def shown(value: Any) -> str:
        return "unset" if value is None else f"{json.dumps(value):.100}"

    return ", ".join(f"{key} from {shown(b)} to {shown(a)}" for key, (a, b) in changed_settings(new, old).items())


def without(settings: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}


def _as_the_reference_would(case: Case, request: Request[Reply], label: str) -> Reply:
    """In a child with the reference's libraries."""
    variables = case.reference.environment() if case.reference.kind.uses_transformers else None
    return run_jobs([request], log_file(case.bench.folder, "repair"), label, variables, case.bench.timeout)[0]


def _replaced(files: ModelFiles, name: str, settings: Mapping[str, Any], why: str) -> Iterator[Mend]:
    if changes := told(settings, files.json(name)):
        yield Mend(f"{why}: {changes}", {name: as_json(settings)})


def _everywhere(files: ModelFiles, name: str, key: str, settings: Mapping[str, Any], why: str) -> Iterator[Mend]:
    """In the file of their own, and where transformers 5 nests them, so that all readers agree."""
    nested = files.processor_config.get(key)
    written = {
        name: as_json(settings),
        **({PROCESSOR: as_json(files.processor_config | {key: settings})} if nested else {}),
    }
    copies = [files.preprocessor_config if name == IMAGES else video_settings(files), nested or settings]
    if changes := next(filter(None, (told(settings, copy) for copy in copies)), ""):
        yield Mend(f"{why}: {changes}" if copies[0] else why, written)


def restore_image_settings(case: Case) -> Iterator[Mend]:
    files, settings = case.candidate_files, case.reference_files.preprocessor_config
    if settings:
        yield from _everywhere(files, IMAGES, "image_processor", settings, "Took the reference's image settings")


def restore_video_settings(case: Case) -> Iterator[Mend]:
    if takes_video(files := case.candidate_files) and (settings := video_settings(case.reference_files)):
        yield from _everywhere(files, _VIDEOS, "video_processor", settings, "Took the reference's video settings")


def restore_generation_settings(case: Case) -> Iterator[Mend]:
    """Those that choose a token or end an answer. Those of sampling stay the candidate's."""
    theirs, ours = case.reference_files, case.candidate_files.generation_config
    wanted, found = (without(in_effect(one, "kept"), ["eos_token_id"]) for one in (theirs.generation_config, ours))
    settings = ours if wanted == found else without(ours, CHOOSING) | wanted
    if theirs.stop_ids and set(theirs.stop_ids) != set(np.ravel(ours.get("eos_token_id", []))):
        settings = settings | {"eos_token_id": theirs.stop_ids}
    yield from _replaced(case.candidate_files, FILE, settings, "Took the reference's generation settings")


def _restored(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(ours)
    for key, value in theirs.items():
        if changed_settings({key: value}, {key: ours.get(key)}) and key not in _OF_AN_EXPORT:
            is_nested = isinstance(value, dict) and isinstance(ours.get(key), dict)
            merged[key] = _restored(value, ours[key]) if is_nested else value
    return merged


def restore_model_settings(case: Case) -> Iterator[Mend]:
    for name in ("config.json", PROCESSOR):
        settings = _restored(case.reference_files.json(name), case.candidate_files.json(name))
        yield from _replaced(case.candidate_files, name, settings, "Took the reference's settings")


@dataclass(frozen=True)
class _LoadImageSettings(Request[dict[str, Any]]):
    preloads = WITH_TRANSFORMERS

    folder: Path
    trust_remote_code: bool

    def perform(self) -> dict[str, Any]:
        from transformers import AutoProcessor

        processor = AutoProcessor.from_pretrained(self.folder, trust_remote_code=self.trust_remote_code)
        return json.loads(processor.image_processor.to_json_string())


def spell_out_image_settings(case: Case) -> Iterator[Mend]:
    """What the reference runs with, its class's defaults included, in the keys that GenAI reads."""
    if not case.candidate.kind.uses_genai_build or not case.compared.probe.pictures:
        return
    request = _LoadImageSettings(case.reference.folder.absolute(), case.reference.trust_remote_code)
    loaded = _as_the_reference_would(case, request, "Loading the reference's image settings")
    settings = case.reference_files.preprocessor_config | {k: v for k, v in loaded.items() if v is not None}
    # GenAI always divides by 255 and normalises. Any other way is that, with other constants.
    scale = 255 * settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 255
    if (is_off := not settings.get("do_normalize", True)) or not np.isclose(scale, 1):
        for key, neutral in (("image_mean", 0), ("image_std", 1)):
            settings[key] = (np.broadcast_to(neutral if is_off else settings.get(key, neutral), 3) / scale).tolist()
        settings |= {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
    if {"min_pixels", "max_pixels"} & set(settings):  # either one makes GenAI ignore `size`
        edges = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}
        settings |= {key: settings["size"][edge] for key, edge in edges.items() if edge in settings.get("size", {})}
    why = "Wrote the image settings in the form that GenAI reads"
    yield from _everywhere(case.candidate_files, IMAGES, "image_processor", settings, why)


@dataclass(frozen=True)
class _Convert(Request[dict[str, bytes]]):
    preloads = WITH_TRANSFORMERS

    folder: Path
    trust_remote_code: bool
    template: str | None
    adds_tokens: bool = True  # such as a BOS
    cleans_spaces: bool | None = None  # None leaves it to the tokenizer's files

    def perform(self) -> dict[str, bytes]:
        from openvino import save_model
        from openvino_tokenizers import convert_tokenizer
        from tokenizers.processors import ByteLevel
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(self.folder, trust_remote_code=self.trust_remote_code)
        tokenizer.padding_side = tokenizer.truncation_side = "left"
        tokenizer.chat_template = self.template
        if not self.adds_tokens:  # the converter's own switch is one that GenAI turns back on
            tokenizer.backend_tokenizer.post_processor = ByteLevel()
        models = convert_tokenizer(tokenizer, with_detokenizer=True, clean_up_tokenization_spaces=self.cleans_spaces)
        with tempfile.TemporaryDirectory() as folder:
            for name, model in zip(("tokenizer", "detokenizer"), models, strict=True):
                save_model(model, Path(folder, f"openvino_{name}.xml"))
            return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def converted(case: Case, stem: str = "", **options: bool) -> dict[str, bytes]:
    """The reference's tokenizer, converted now, with the candidate's template. Only files whose names hold `stem`."""
    source, template = case.reference, AsGenAIReads(case.candidate.folder).chat_template
    request = _Convert(source.folder.absolute(), source.trust_remote_code, template, **options)
    made = _as_the_reference_would(case, request, "Converting the tokenizer")
    return {name: content for name, content in made.items() if stem in name}


def convert_tokenizer_again(case: Case) -> Iterator[Mend]:
    sources = {path.name: path.read_bytes() for pattern in _TOKENIZER for path in case.reference.folder.glob(pattern)}
    yield Mend("Converted the reference's tokenizer again", sources | converted(case))


def restore_tokenizer(case: Case) -> Iterator[Mend]:
    """Another version of the converter makes other bytes of a sound tokenizer, so they then say nothing."""
    versions = {tokenizer_fact(side.folder, "openvino_tokenizers_version") for side in (case.reference, case.candidate)}
    if len(versions) == 1 and any(converted_differently(case, f"openvino_{de}tokenizer") for de in ("", "de")):
        yield from convert_tokenizer_again(case)
