"""The settings that a runner reads from its folder, and where those of two folders differ."""

import xml.etree.ElementTree as ET
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from enabler_utils.models.files import ModelFiles

Changes = dict[str, tuple[Any, Any]]  # by dotted key: the reference's value and the candidate's
IMAGES, PROCESSOR, TOKENIZER_IR = "preprocessor_config.json", "processor_config.json", "openvino_tokenizer.xml"
_BOOKKEEPING = ("transformers_version", "_name_or_path", "_from_model_config", "processor_class", "_processor_type")


class AsGenAIReads(ModelFiles):
    """Where a folder says a thing twice, GenAI and transformers take it from different places."""

    @cached_property
    def preprocessor_config(self) -> dict[str, Any]:
        return self.processor_config["image_processor"] if image_file(self) == PROCESSOR else self.json(IMAGES)

    @property
    def chat_template(self) -> str | None:
        return tokenizer_fact(self.folder, "chat_template/default", "chat_template") or super().chat_template


def tokenizer_fact(folder: Path, *places: str) -> str | None:
    """The first of these that the converted tokenizer's rt_info holds."""
    with suppress(OSError, ET.ParseError, StopIteration):
        root = ET.parse(folder / TOKENIZER_IR).getroot()
        return next(found.get("value") for place in places for found in root.iterfind(f"rt_info/{place}[@value]"))
    return None


def image_file(files: ModelFiles) -> str:
    """GenAI reads nested image settings only if those of a video processor lie beside them."""
    needed = {"image_processor", "video_processor"} if isinstance(files, AsGenAIReads) else {"image_processor"}
    return PROCESSOR if needed <= set(files.processor_config) else IMAGES


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def changed_settings(reference: Mapping[str, Any], candidate: Mapping[str, Any]) -> Changes:
    theirs, ours = flatten(reference), flatten(candidate)
    keys = sorted(key for key in theirs | ours if not key.endswith(_BOOKKEEPING))
    return {key: (theirs.get(key), ours.get(key)) for key in keys if theirs.get(key) != ours.get(key)}


def describe_changes(file: str, changes: Changes) -> str:
    def show(value: Any) -> str:
        return "unset" if value is None else f"{value!r:.80}"

    listed = [f"{key} is {show(ours)} against {show(theirs)}" for key, (theirs, ours) in changes.items()]
    return f"in the candidate's {file}, " + ", ".join(listed[:5]) + (" and more" if listed[5:] else "")
