"""The port of a model whose family is not known: it answers text prompts, and all of the image path is a stub."""

import json
import re
from dataclasses import dataclass

from enabler_utils.blocks import Description, Medium, Shown
from enabler_utils.models.declarations import inspect_ir
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.family import CppFamily, native_tag
from enabler_utils.port.generator.writing import EXTRA_INPUTS, Port, extra_inputs, language_inputs, write_sources
from enabler_utils.port.helpers import Needs

_MAX_LISTED_TOKENS = 40


@dataclass(frozen=True)
class Settings:
    """What the port reads from the model's files."""


def prompt(shown: Shown, settings: Settings) -> str:
    """The text that replaces the tag of an image."""
    return ""


def scaffold_sources(names: CppFamily, files: ModelFiles) -> tuple[dict[str, str], Needs]:
    inputs = language_inputs(files)
    stubs = {
        "encode": ["preprocess the image, and infer the vision models.", *_facts(files)],
        "expand_image": ["write one placeholder for each row, with the markers that the processor writes."],
    }
    if len(inputs.get("position_ids", ())) == 3:
        stubs["position_ids"] = ["follow the grid of each image, and return the offset that this leaves."]
    if "token_type_ids" in inputs:
        stubs["token_type_ids"] = ["give an image's tokens the type that the processor gives them."]
    if extra := extra_inputs(inputs):
        stubs[EXTRA_INPUTS] = ["feed these inputs of the language model. Even text prompts need them.", *extra]
    image = Medium(tag=native_tag(files) or "<image>", prompt=prompt, inputs={})
    placeholders = [] if files.image_token_id is None else [files.image_token_id]
    return write_sources(names, Port(files, Description(Settings, image), placeholders, stubs))


def _facts(files: ModelFiles) -> list[str]:
    """What the author of the image path needs at hand."""
    settings = {**files.processor_config, **files.preprocessor_config}
    return [
        *(
            f"{name} {direction} {port.name}: {port.dtype} {_shape(port.shape)}"
            for name, part in inspect_ir(files).items()
            for direction, listed in (("takes", part.inputs), ("gives", part.outputs))
            for port in listed
        ),
        f"image placeholder {files.image_token_id}, stop ids {files.stop_ids}",
        *_token_lines(files),
        *(f"{key}: {json.dumps(value)}"[:300] for key, value in settings.items() if key != "image_processor"),
    ]


def _token_lines(files: ModelFiles) -> list[str]:
    """A vocabulary can reserve thousands of tokens: a numbered series takes one line, and the far ones none."""
    series: dict[str, list[tuple[int, str]]] = {}
    for token, token_id in sorted(files.added_tokens.items(), key=lambda item: item[1]):
        series.setdefault(re.sub(r"\d+", "0", token), []).append((token_id, token))
    nearest = sorted(series.values(), key=lambda tokens: abs(tokens[0][0] - (files.image_token_id or 0)))
    return [
        f"token {token_id} {json.dumps(token)}" + (f" and {len(rest)} more like it" if rest else "")
        for (token_id, token), *rest in sorted(nearest[:_MAX_LISTED_TOKENS])
    ]


def _shape(shape: tuple[int, ...]) -> str:
    return "[" + ", ".join(str(side) if side >= 0 else "?" for side in shape) + "]"
