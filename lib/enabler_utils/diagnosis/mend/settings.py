"""Mends of the JSON files."""

import json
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
from enabler_utils.diagnosis.mend import Files, Mend
from enabler_utils.diagnosis.settings import IMAGES, PROCESSOR, changed_settings
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.video import takes_video, video_settings

_VIDEOS = "video_preprocessor_config.json"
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


def as_the_reference_would(case: Case, request: Request[Reply], label: str) -> Reply:
    """In a child with the reference's libraries."""
    variables = case.reference.environment() if case.reference.kind.uses_transformers else None
    return run_jobs([request], log_file(case.bench.folder, "repair"), label, variables, case.bench.timeout)[0]


def replaced(files: ModelFiles, name: str, settings: Mapping[str, Any], why: str) -> Iterator[Mend]:
    if changes := told(settings, files.json(name)):
        yield Mend(f"{why}: {changes}", {name: as_json(settings)})


def _everywhere(files: ModelFiles, own_file: str, key: str, settings: Mapping[str, Any]) -> Files:
    """In the file of their own, and where transformers 5 nests them, so that all readers agree."""
    nested = {PROCESSOR: as_json(files.processor_config | {key: settings})} if key in files.processor_config else {}
    return {own_file: as_json(settings), **(nested if files.processor_config.get(key) != settings else {})}


def with_image_settings(case: Case, settings: Mapping[str, Any], why: str) -> Iterator[Mend]:
    files = case.candidate_files
    if changes := told(settings, files.preprocessor_config):
        what = f"{why}: {changes}" if files.preprocessor_config else why
        yield Mend(what, _everywhere(files, IMAGES, "image_processor", settings))


def restore_image_settings(case: Case) -> Iterator[Mend]:
    if settings := case.reference_files.preprocessor_config:
        yield from with_image_settings(case, settings, "Took the reference's image settings")


def restore_video_settings(case: Case) -> Iterator[Mend]:
    theirs, files = video_settings(case.reference_files), case.candidate_files
    if case.compared.probe.videos and takes_video(files) and (changes := told(theirs, video_settings(files))):
        what = f"Took the reference's video settings: {changes}"
        yield Mend(what, _everywhere(files, _VIDEOS, "video_processor", theirs))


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
        yield from replaced(case.candidate_files, name, settings, "Took the reference's settings")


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
    loaded = as_the_reference_would(case, request, "Loading the reference's image settings")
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
    yield from with_image_settings(case, settings, "Wrote the image settings in the form that GenAI reads")
