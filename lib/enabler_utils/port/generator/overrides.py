"""The methods that a family overrides, each with examples of what it took and gave on the prototype."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import wraps
from typing import Any

import numpy as np
import openvino as ov

from enabler_utils.errors import EnablerError
from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.prototype.inputs_embedder import InputsEmbedder, Prompt
from enabler_utils.prototype.submodel import Runtime
from enabler_utils.prototype.tokenizer import Tokenizer
from enabler_utils.prototype.vision_encoder import VisionEncoder

_OF_ENCODER = (
    *("encode", "preprocess", "target_size", "tile_grid", "split", "resize", "normalize", "patch_positions", "embed"),
    "__init__",
)
_OF_EMBEDDER = (
    *("apply_chat_template", "normalize_prompt", "expand_image", "tokenize"),
    *("embed_tokens", "merge", "get_language_model_inputs"),
)
_SHOWN_VALUES, _SHOWN_TEXT = 6, 300


def _overrides(family: type, base: type, name: str) -> bool:
    return any(
        name in vars(kind) and not getattr(vars(kind)[name], "follows_blocks", False)
        for kind in family.__mro__
        if kind not in base.__mro__
    )


def overridden_methods(family: type[InputsEmbedder]) -> list[str]:
    # A built-in family's further methods only serve its `expand_image`.
    further = {
        name
        for kind in family.__mro__
        for name, method in vars(kind).items()
        if getattr(method, "follows_blocks", False) and name not in _OF_EMBEDDER
    }
    found = [name for name in _OF_ENCODER if _overrides(family.vision_encoder_class, VisionEncoder, name)]
    found += [name for name in _OF_EMBEDDER if _overrides(family, InputsEmbedder, name)]
    found += ["expand_image"] * any(_overrides(family, InputsEmbedder, name) for name in further)
    return list(dict.fromkeys(found))


def with_parts(family: type[InputsEmbedder], files: ModelFiles) -> InputsEmbedder:
    """Ready to run, but for the language model."""
    runtime = Runtime(files, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}, None, ov.Core())
    parts = {part: runtime.compile(part) for part in files.ir_parts if part != "language"}
    return family(files, parts, Tokenizer(files))


def examples_of(embedder: InputsEmbedder, names: list[str]) -> dict[str, list[str]]:
    """From a wide and a tall picture."""
    examples: dict[str, list[str]] = {name: [] for name in names}
    for name in set(names) - {"__init__"}:
        owner = embedder.vision_encoder if name in _OF_ENCODER else embedder
        setattr(owner, name, _noting(getattr(owner, name), name, examples[name]))
    width, height = geometry_of(embedder.files).native
    for size in ((width * 3 // 2 | 1, height * 2 // 5 | 1), (width // 3 | 1, height * 5 // 4 | 1)) if names else ():
        with suppress(EnablerError):
            images = [embedder.vision_encoder.encode(card(*size).decode())]
            content = [{"type": "image"}, {"type": "text", "text": "What is it?"}]
            text = embedder.apply_chat_template([{"role": "user", "content": content}])
            ids = np.array(embedder.tokenize(embedder.normalize_prompt(text, images)), np.int64)
            embedder.get_language_model_inputs(Prompt(ids, images))
    return {name: list(dict.fromkeys(found))[:3] for name, found in examples.items()}


def _noting(method: Callable[..., Any], name: str, examples: list[str]) -> Callable[..., Any]:
    @wraps(method)
    def noted(*arguments: Any, **named: Any) -> Any:
        given = ", ".join(map(_shown, (*arguments, *named.values())))  # before the method may change them
        result = method(*arguments, **named)
        examples.append(f"{name}({given}) gives {_shown(result)}")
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
