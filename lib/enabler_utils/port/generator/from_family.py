"""The port of a family: its description and its pure methods are translated, and any other method is a stub."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from enabler_utils.blocks import Description
from enabler_utils.errors import EnablerError
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import family_of
from enabler_utils.port.family import CppFamily
from enabler_utils.port.generator.methods import INPUTS, with_method
from enabler_utils.port.generator.writing import Generated, Port, language_inputs, place_of_input, write_sources
from enabler_utils.port.translate import Untranslatable
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.prototype.described import DescribedEmbedder
from enabler_utils.prototype.family_files import blaming, load_family
from enabler_utils.prototype.inputs_embedder import InputsEmbedder, Prompt
from enabler_utils.prototype.submodel import Runtime
from enabler_utils.prototype.tokenizer import Tokenizer
from enabler_utils.prototype.vision_encoder import VisionEncoder

_OF_ENCODER = (
    *("encode", "preprocess", "tile_grid", "target_size", "split", "resize", "normalize", "patch_positions", "embed"),
)
_OF_EMBEDDER = ("apply_chat_template", "normalize_prompt", "expand_image", "tokenize", "embed_tokens", "merge", INPUTS)
_FOR_VIDEO = ("encode_video", "sample_frames", "preprocess_frames")
_SHOWN_VALUES, _SHOWN_TEXT = 6, 300


def generate(
    files: ModelFiles, names: CppFamily, model_type: str, family_file: Path | None, config_fields: Mapping[str, str]
) -> Generated:
    family = load_family(model_type, family_file)
    is_bare = family.blocks is InputsEmbedder.blocks and family.vision_encoder_class.blocks is VisionEncoder.blocks
    if family_file and is_bare and _base_of(family) is InputsEmbedder and family_of(model_type).port:
        shipped = generate(files, names, model_type, None, config_fields)
        note = "The family file has no blocks, so this is the port of the family that ships for this model."
        return replace(shipped, notes=(note, *shipped.notes))
    with blaming(family_file):
        runtime = Runtime(files, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}, None, ov.Core())
        parts = {part: runtime.compile(part) for part in files.ir_parts if _overridden(family) and part != "language"}
        embedder = family(files, parts, Tokenizer(files))
        description, left = with_methods(embedder)
    notes = []
    for name in [name for name in left if name in (*_FOR_VIDEO, "expand_video")]:
        description = replace(description, video=None)
        notes.append(f"The port refuses video, since `{name}` is not translated. {left.pop(name)}")
    notes += [
        f"`{name}` is a stub. {reason} Write it in C++, where TODO(port) marks it." for name, reason in left.items()
    ]
    with blaming(family_file):
        stubs = _stubs(embedder, list(left)) if left else {}
    attributes = (f"{kind}_chat_template" for kind in ("default", "own", *["video"] * bool(description.video)))
    templates = {name: template for name in attributes if (template := getattr(family, name, None))}
    port = Port(files, description, embedder.placeholder_ids, stubs, templates, config_fields)
    return replace(written := write_sources(names, port), notes=(*notes, *written.notes))


def with_methods(embedder: InputsEmbedder) -> tuple[Description, dict[str, str]]:
    """Its description with each method that can be translated, and for each other one the reason."""
    description, left = embedder.description, {}
    for name in _overridden(type(embedder)):
        try:
            description = with_method(embedder, description, name)
        except Untranslatable as error:
            left[name] = str(error)
    return description, left


def _base_of(family: type[InputsEmbedder]) -> type[InputsEmbedder]:
    return DescribedEmbedder if issubclass(family, DescribedEmbedder) else InputsEmbedder


def _overridden(family: type[InputsEmbedder]) -> list[str]:
    base = _base_of(family)
    sides = (
        (family.vision_encoder_class, base.vision_encoder_class, (*_OF_ENCODER, *_FOR_VIDEO, "__init__")),
        (family, base, (*_OF_EMBEDDER, "expand_video")),
    )
    return [name for own, usual, names in sides for name in names if getattr(own, name) is not getattr(usual, name)]


def _stubs(embedder: InputsEmbedder, methods: list[str]) -> dict[str, list[str]]:
    """GenAI asks another function for each language input. Where the examples show no change, any may have one."""
    calls, inputs = _examples(embedder)
    examples = {method: (method, calls[method]) for method in methods if method != INPUTS}
    for name in (inputs or language_inputs(embedder.files)) if INPUTS in methods else ():
        if name != "beam_idx":
            shown = inputs.get(name, [f"{name} was as usual, or was not seen."])
            examples.setdefault(place_of_input(name), (INPUTS, []))[1].extend(shown)
    return {
        place: [f"translate `{method}` of the family file. On the prototype:", *list(dict.fromkeys(shown))[:3]]
        + ["No call was seen."] * (not shown)
        for place, (method, shown) in examples.items()
    }


def _examples(embedder: InputsEmbedder) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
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
            usual = _base_of(type(embedder)).get_language_model_inputs(embedder, prompt)
            for name, one in given.items():
                if type(one) is not type(usual.get(name)) or not np.array_equal(one.value, usual[name].value):
                    inputs[name].append(f"{name} is {_shown(one)} for {_shown(prompt)}")
    return calls, inputs


def _noting(method: Callable[..., Any], name: str, calls: dict[str, list[str]]) -> Callable[..., Any]:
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
