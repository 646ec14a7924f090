"""The sources of a scaffold, which answers text prompts and lists what the image path needs."""

import json
import re
from pathlib import Path
from typing import Any

from enabler_utils.errors import BadInput
from enabler_utils.models.declarations import Declaration, inspect_ir
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.family import CppFamily, base_class_obstacle, cpp_comment, cpp_string, native_tag
from enabler_utils.port.generated import render
from enabler_utils.port.generator.chat import missing_filters
from enabler_utils.port.patch import Draft

STAMP = "// Generated scaffold. Delete this line when the port is finished. Checksum: "

_FED_INPUTS = {"inputs_embeds", "attention_mask", "position_ids", "beam_idx", "token_type_ids"}
_MAX_LISTED_TOKENS = 40


def scaffold_sources(draft: Draft, family: CppFamily, files: ModelFiles) -> dict[str, str]:
    parts = inspect_ir(files)
    if "language" not in parts:
        raise BadInput(f"{files.folder} has no openvino_language_model.xml. Export the model before scaffolding.")
    inputs = {port.name: port.shape for port in parts["language"].inputs}
    if unfed := sorted(set(inputs) - _FED_INPUTS):
        draft.notes.append(
            f"The language model also takes {', '.join(unfed)}, which the scaffold does not feed. "
            "Even text prompts need get_lm_extra_inputs() for them."
        )
    positions = inputs.get("position_ids", ())
    declared_axes = positions[0] if positions and positions[0] > 0 else 3

    values = {
        "name": family.name,
        "suffix": family.class_suffix,
        "tag": native_tag(files) or "<image>",
        "filter_macros": missing_filters(files.chat_template or ""),
        "facts": _facts(files, parts, unfed),
        "base_class_obstacle": base_class_obstacle(files, parts),
        "has_token_types": "token_type_ids" in inputs,
        "position_axes": declared_axes if len(positions) == 3 else 0,
    }
    return {
        path: render(Path(path).name, STAMP, values, cpp_string=cpp_string, comment=cpp_comment)
        for path in family.paths
    }


def _facts(files: ModelFiles, parts: dict[str, Declaration], unfed: list[str]) -> dict[str, list[str]]:
    """What the author of the image path needs at hand, by heading."""
    ports = [
        f"{name} {direction} {port.name}: {port.dtype} {_shape(port.shape)}"
        for name, part in parts.items()
        for direction, listed in (("takes", part.inputs), ("gives", part.outputs))
        for port in listed
    ]
    settings: dict[str, Any] = {**files.processor_config, **files.preprocessor_config}
    return {
        "Inputs and outputs of the exported models": ports,
        "Inputs of the language model that get_lm_extra_inputs() must still supply": unfed,
        "Special tokens": [
            f"image placeholder {files.image_token_id}, stop ids {files.stop_ids}",
            *_token_lines(files),
        ],
        "Preprocessing": [f"{key}: {json.dumps(value)}" for key, value in settings.items() if key != "image_processor"],
    }


def _token_lines(files: ModelFiles) -> list[str]:
    """A vocabulary can reserve thousands of tokens: a numbered series takes one line, and the far ones none."""
    series: dict[str, list[tuple[int, str]]] = {}
    for token, token_id in sorted(files.added_tokens.items(), key=lambda item: item[1]):
        series.setdefault(re.sub(r"\d+", "0", token), []).append((token_id, token))
    nearest = sorted(series.values(), key=lambda tokens: abs(tokens[0][0] - (files.image_token_id or 0)))
    return [
        f"{token_id} {json.dumps(token)}" + (f" and {len(rest)} more like it" if rest else "")
        for (token_id, token), *rest in sorted(nearest[:_MAX_LISTED_TOKENS])
    ]


def _shape(shape: tuple[int, ...]) -> str:
    return "[" + ", ".join(str(side) if side >= 0 else "?" for side in shape) + "]"
