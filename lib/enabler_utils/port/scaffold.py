"""The patch that adds a family to GenAI: a scaffold that answers text prompts, or a finished port."""

import json
import re
from pathlib import Path
from typing import Any

from enabler_utils.errors import BadInput, suggestion
from enabler_utils.families.registry import all_families, family_of
from enabler_utils.ir.declarations import Declaration, inspect_ir
from enabler_utils.model.files import ModelFiles
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.family import (
    CppFamily,
    cpp_string,
    family_for,
    is_upstream,
    native_tag,
    registered_enum,
    shipped_family,
)
from enabler_utils.port.generated import is_untouched, render
from enabler_utils.port.patch import Draft, Patch
from enabler_utils.port.shipped import add_shipped_support, shipped_paths
from enabler_utils.port.wiring import FACTORIES, SHARED_FILES, wire

PORTS = ("scaffold", "full")
STAMP = "// Generated scaffold. Delete this line when the port is finished. Checksum: "

_FED_INPUTS = {"inputs_embeds", "attention_mask", "position_ids", "beam_idx", "token_type_ids"}
# GenAI's template engine knows these only as methods of strings. It takes a macro for a filter.
_MISSING_FILTERS = {"capitalize": "text.lower().capitalize()", "title": "text.title()"}
_MAX_LISTED_TOKENS = 40
_MAX_COMMENT_WIDTH = 115


def has_shipped_port(model_type: str) -> bool:
    return shipped_family(model_type) is not None


def port_patch(
    checkout: Checkout, files: ModelFiles, folder: Path, *, port: str = "scaffold", apply: bool = False
) -> Patch:
    """Write `folder/genai-port.patch` for the exported model in `files`. Only `apply` changes the checkout."""
    if port not in PORTS:
        raise BadInput(f"port is {port!r}. {suggestion(port, PORTS)}")
    family = family_for(checkout, files.model_type)
    draft = Draft(checkout)
    present = {path: text for path in family.paths if (text := draft.get(path)) is not None}
    untouched = bool(present) and all(is_untouched(text, STAMP) for text in present.values())
    registered, upstream = registered_enum(checkout, files.model_type), is_upstream(checkout, files.model_type)
    # Deleting the sources is how a user asks for fresh ones.
    deleted = not present and f"/{family.name}/classes.hpp" in (draft.get(FACTORIES["InputsEmbedder"]) or "")

    if registered and not deleted and not (untouched and port == "full"):
        if upstream:
            draft.notes.append(f"GenAI already has {files.model_type!r} as VLMModelType::{registered}: left alone.")
        elif port == "full" and has_shipped_port(files.model_type) and present != _shipped_sources(family):
            draft.notes.append("Your sources differ from the shipped port, and are kept. To replace them, delete them.")
    elif present and not untouched:
        _check_own_sources(family, present)
        draft.notes.append(f"Your sources in {family.name}/ are kept, and are only wired into GenAI.")
        wire(draft, family)
    else:
        if port == "full" and not has_shipped_port(files.model_type):
            shipped = ", ".join(sorted({one.port for one in all_families().values() if one.port}))
            raise BadInput(
                f"No finished port ships for {files.model_type!r}, only for {shipped}. Set port to scaffold."
            )
        sources = _shipped_sources(family) if port == "full" else _scaffold_sources(draft, family, files)
        for path, text in sources.items():
            draft[path] = text
        if port == "full":
            add_shipped_support(draft, family)
        wire(draft, family)
    wiring = () if upstream else (*SHARED_FILES, *shipped_paths(family))
    return draft.finish(folder / "genai-port.patch", [*wiring, *family.paths], apply=apply)


def _check_own_sources(family: CppFamily, present: dict[str, str]) -> None:
    classes = [f"{base}{family.class_suffix}" for base in ("VisionEncoder", "InputsEmbedder")]
    if not all(name in present.get(family.paths[0], "") for name in classes):
        raise BadInput(
            f"{' and '.join(present)} would be overwritten, so nothing was changed. "
            f"Declare {' and '.join(classes)} in {family.paths[0]}, or move your files away."
        )


def _shipped_sources(family: CppFamily) -> dict[str, str]:
    home = family_of(family.name)
    sources = {path: home.folder / "port" / Path(path).name for path in family.paths if home.port}
    return {path: source.read_text(encoding="utf-8") for path, source in sources.items()}


def _scaffold_sources(draft: Draft, family: CppFamily, files: ModelFiles) -> dict[str, str]:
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
        "filter_macros": "".join(
            "{%- macro " + name + "(text) -%}{{ " + body + " }}{%- endmacro -%}"
            for name, body in _MISSING_FILTERS.items()
            if re.search(rf"\|\s*{name}\b", files.chat_template or "")
        ),
        "facts": _facts(files, parts, unfed),
        "base_class_obstacle": _base_class_obstacle(files, parts),
        "has_token_types": "token_type_ids" in inputs,
        "position_axes": declared_axes if len(positions) == 3 else 0,
    }
    return {
        path: render(Path(path).name, STAMP, values, cpp_string=cpp_string, comment=_comment) for path in family.paths
    }


def _base_class_obstacle(files: ModelFiles, parts: dict[str, Declaration]) -> str | None:
    """Why the constructors of GenAI's VisionEncoder would throw on this model, and take text prompts with them."""
    if "vision_embeddings" not in parts:
        return "The base class compiles openvino_vision_embeddings_model.xml, which this model lacks."
    for key in ("patch_size", "image_size"):
        if isinstance(files.preprocessor_config.get(key), dict):
            return f"The base class reads {key} as one number, and this model gives a height and a width."
    return None


def _comment(text: str) -> str:
    """Printable ASCII that stays on its line: a final backslash, or its trigraph, would join the next one."""
    printable = "".join(char if " " <= char <= "~" else ascii(char)[1:-1] for char in text)
    if len(printable) > _MAX_COMMENT_WIDTH:
        printable = printable[: _MAX_COMMENT_WIDTH - 3] + "..."
    return printable.rstrip() + ("." if printable.rstrip().endswith(("\\", "??/")) else "")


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
