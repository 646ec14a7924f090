"""The port of a family: its description is translated, and each method that it overrides is a stub with examples."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from enabler_utils.errors import EnablerError
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import family_of
from enabler_utils.port.family import CppFamily
from enabler_utils.port.generator.writing import EXTRA_INPUTS, Port, extra_inputs, language_inputs, write_sources
from enabler_utils.port.helpers import Needs
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.prototype.described import DescribedEmbedder
from enabler_utils.prototype.family_files import blaming, load_family
from enabler_utils.prototype.inputs_embedder import InputsEmbedder, Prompt
from enabler_utils.prototype.submodel import Runtime
from enabler_utils.prototype.tokenizer import Tokenizer
from enabler_utils.prototype.vision_encoder import VisionEncoder

_OF_ENCODER = (
    *("encode", "preprocess", "target_size", "tile_grid", "split", "resize", "normalize", "patch_positions", "embed"),
)
_INPUTS = "get_language_model_inputs"
_OF_EMBEDDER = ("apply_chat_template", "normalize_prompt", "expand_image", "tokenize", "embed_tokens", "merge", _INPUTS)
_FOR_VIDEO = ("encode_video", "sample_frames", "preprocess_frames")
_SHOWN_VALUES, _SHOWN_TEXT = 6, 300


def generate(
    files: ModelFiles, names: CppFamily, model_type: str, family_file: Path | None
) -> tuple[dict[str, str], Needs, tuple[str, ...], tuple[str, ...]]:
    """The sources by file name, what they need, the stubs among them, and notes."""
    family, notes = load_family(model_type, family_file), []
    base = DescribedEmbedder if issubclass(family, DescribedEmbedder) else InputsEmbedder
    is_bare = family.blocks is InputsEmbedder.blocks and family.vision_encoder_class.blocks is VisionEncoder.blocks
    if family_file and is_bare and base is InputsEmbedder and family_of(model_type).port:
        sources, needs, stubbed, said = generate(files, names, model_type, None)
        note = "The family file has no blocks, so this is the port of the family that ships for this model."
        return sources, needs, stubbed, (note, *said)
    overridden = _overridden(family.vision_encoder_class, base.vision_encoder_class, (*_OF_ENCODER, "__init__"))
    overridden += _overridden(family, base, _OF_EMBEDDER)
    with blaming(family_file):
        runtime = Runtime(files, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}, None, ov.Core())
        parts = {part: runtime.compile(part) for part in files.ir_parts if overridden and part != "language"}
        embedder = family(files, parts, Tokenizer(files))
        description = embedder.description
        examples, own_inputs = _examples(embedder, base) if overridden else ({}, {})
    stubs = {name: _stub(name, examples.get(name, [])) for name in overridden if name != _INPUTS}
    if "__init__" in stubs:
        stubs["__init__"] = ["the family file's constructor may change settings. Make the same changes here."]
    if _INPUTS in overridden:
        stubs |= _input_stubs(files, own_inputs)
    own_video = _overridden(family.vision_encoder_class, base.vision_encoder_class, _FOR_VIDEO)
    if own_video := own_video + _overridden(family, base, ("expand_video",)):
        description = replace(description, video=None)
        notes.append(f"The port refuses video, since `{own_video[0]}` has no C++ form. Describe video as a Medium.")
    attributes = (f"{kind}_chat_template" for kind in ("default", "own", *["video"] * bool(description.video)))
    templates = {name: template for name in attributes if (template := getattr(family, name, None))}
    port = Port(files, description, embedder.placeholder_ids, stubs, templates)
    return *write_sources(names, port), tuple(stubs), tuple(notes)


def _stub(method: str, examples: list[str]) -> list[str]:
    shown = list(dict.fromkeys(examples))[:3] or ["It was not called."]
    return [f"translate `{method}` of the family file. On the prototype:", *shown]


def _input_stubs(files: ModelFiles, own: dict[str, list[str]]) -> dict[str, list[str]]:
    """GenAI asks another function for each input. Where the examples show no change, any may have one."""
    names = [name for name in own or language_inputs(files) if name != "beam_idx"]
    extra = extra_inputs(names)
    examples: dict[str, list[str]] = defaultdict(list)
    for name in names:
        place = EXTRA_INPUTS if name in extra else "inputs_embeds" if name == "attention_mask" else name
        examples[place] += own.get(name, [f"{name} was as usual, or was not seen."])
    return {place: _stub(_INPUTS, shown) for place, shown in examples.items()}


def _overridden(family: type, base: type, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if getattr(family, name) is not getattr(base, name)]


def _examples(
    embedder: InputsEmbedder, base: type[InputsEmbedder]
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """From a wide and a tall picture: of each method that was called, and of each input that the blocks do not give."""
    calls: dict[str, list[str]] = defaultdict(list)
    inputs: dict[str, list[str]] = defaultdict(list)
    for owner, names in ((embedder.vision_encoder, _OF_ENCODER), (embedder, _OF_EMBEDDER)):
        for name in names:
            setattr(owner, name, _noting(getattr(owner, name), name, calls))
    width, height = geometry_of(embedder.files).native
    for size in ((width * 3 // 2 | 1, height * 2 // 5 | 1), (width // 3 | 1, height * 5 // 4 | 1)):
        with suppress(EnablerError):
            images = [embedder.vision_encoder.encode(card(*size).decode())]
            content = [{"type": "image"}, {"type": "text", "text": "What is it?"}]
            text = embedder.apply_chat_template([{"role": "user", "content": content}])
            prompt = Prompt(np.array(embedder.tokenize(embedder.normalize_prompt(text, images)), np.int64), images)
            given = embedder.get_language_model_inputs(prompt)
            usual = base.get_language_model_inputs(embedder, prompt)
            for name, one in given.items():
                if type(one) is not type(usual.get(name)) or not np.array_equal(one.value, usual[name].value):
                    inputs[name].append(f"{name} is {_shown(one)} for {_shown(prompt)}")
    return calls, inputs


def _noting(method: Callable[..., Any], name: str, calls: dict[str, list[str]]) -> Callable[..., Any]:
    @wraps(method)
    def noted(*arguments: Any, **named: Any) -> Any:
        given = ", ".join(map(_shown, (*arguments, *named.values())))  # before the method may change them
        result = method(*arguments, **named)
        calls[name].append(f"{name}({given}) gives {_shown(result)}")
        return result

    return noted


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        first = ", ".join(f"{item:g}" for item in value.ravel()[:_SHOWN_VALUES].tolist())
        return f"{value.dtype}{list(value.shape)} ({first}{', ...' * (value.size > _SHOWN_VALUES)})"
    if is_dataclass(value):
        fields = {name: item for name, item in vars(value).items() if isinstance(item, np.ndarray) or item}
        return f"{type(value).__name__}({', '.join(f'{name}={_shown(item)}' for name, item in fields.items())})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name!r}: {_shown(item)}' for name, item in list(value.items())[:8])}}}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_shown, value[:12])) + f", ... ({len(value)} in all)" * (len(value) > 12)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, str) and len(value) > _SHOWN_TEXT:
        return f"{value[: _SHOWN_TEXT // 2]!r} ... {value[-_SHOWN_TEXT // 2 :]!r} ({len(value)} characters)"
    return repr(value.item() if isinstance(value, np.generic) else value)
