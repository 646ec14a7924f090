"""A family's three sources: its translated functions, its description, and the classes that GenAI's factories make."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jinja2

from enabler_utils.blocks import Description, Grid, Medium, Pixels, Shown, View, rules, views
from enabler_utils.blocks.description import Setting, read_settings
from enabler_utils.blocks.settings import MissingSetting
from enabler_utils.errors import BadInput, EnablerError
from enabler_utils.models.declarations import inspect_ir
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import layout_of
from enabler_utils.models.traits import STANDARD_INPUTS
from enabler_utils.port.anchors import Edit
from enabler_utils.port.family import FILES, CppFamily, native_tag, why_not_paged
from enabler_utils.port.generator.describing import LOCAL_NAMES, Describer
from enabler_utils.port.helpers import FOR_AN_OFFSET, FOR_TOKEN_TYPES, requiring_sdpa
from enabler_utils.port.stubs import MARK
from enabler_utils.port.translate import Definition, Unit
from enabler_utils.port.translate.text import cpp_comment, cpp_string

_EXTRA_INPUTS = "get_lm_extra_inputs"
# The C++ function in which the stub of each Python method, or of each input of the language model, stands.
_PLACES = {
    **dict.fromkeys(("target_size", "tile_grid", "split", "resize"), "views"),
    **dict.fromkeys(("encode", "preprocess", "normalize", "embed"), "encode"),
    **dict.fromkeys(("expand_image", "normalize_prompt"), "prompt"),
    **dict.fromkeys(("embed_tokens", "inputs_embeds"), "get_inputs_embeds"),
    **{"position_ids": "positions", "token_type_ids": "token_types", "__init__": "describe"},
}
# Text prompts reach the other places too. So their stubs keep the usual statements, and do not throw.
_THROWING = ("views", "patch_positions", "encode", "prompt", _EXTRA_INPUTS)
_TESTED_SIZES, _TESTED_TOKENS = ((1, 1), (29, 70), (224, 224), (301, 499), (1400, 98), (3000, 4000)), 24


@dataclass(frozen=True)
class Generated:
    sources: dict[str, str] = field(default_factory=dict)  # by file name
    rules: tuple[Definition, ...] = ()  # what it needs in the shared helpers. A port that ships uses none of them
    edits: tuple[Edit, ...] = ()  # of GenAI's own sources
    test: str = ""  # for GenAI's C++ suite
    stubs: tuple[str, ...] = ()  # the methods and language inputs that are left to write
    notes: tuple[str, ...] = ()
    error: str = ""  # in a function of the family, for which a scaffold would be no substitute


@dataclass(frozen=True)
class Port:
    """All that is known of a family."""

    files: ModelFiles
    description: Description
    placeholder_ids: list[int]
    stubs: dict[str, list[str]] = field(default_factory=dict)  # by method or input: the task, then lines of detail
    templates: dict[str, str] = field(default_factory=dict)  # the family's chat templates, by their attributes
    config_fields: Mapping[str, str] = field(default_factory=dict)


def language_inputs(files: ModelFiles) -> dict[str, tuple[int, ...]]:
    """The shape of each."""
    if "language" not in (parts := inspect_ir(files)):
        raise BadInput(f"{files.folder} has no openvino_language_model.xml. Export the model before porting it.")
    return {port.name: port.shape for port in parts["language"].inputs}


def place_of_input(name: str) -> str:
    """GenAI has a function of their own for some."""
    if name not in (*STANDARD_INPUTS, "token_type_ids"):
        return _EXTRA_INPUTS
    return "inputs_embeds" if name == "attention_mask" else name


@dataclass(frozen=True)
class Settings:
    """What the port reads from the model's files."""


def scaffold(names: CppFamily, files: ModelFiles) -> Generated:
    """The port of a model whose family is not known: it answers text prompts, and all of the image path is a stub."""

    def prompt(shown: Shown, settings: Settings) -> str:
        """The text that replaces the tag of an image."""
        return ""

    inputs = language_inputs(files)
    stubs = {
        "encode": ["preprocess the image, and infer the vision models. analysis.md lists their inputs and settings."],
        "expand_image": ["write one placeholder for each row, with the markers that the processor writes."],
    }
    if len(inputs.get("position_ids", ())) == 3:
        stubs["position_ids"] = ["follow the grid of each image, and return the offset that this leaves."]
    if "token_type_ids" in inputs:
        stubs["token_type_ids"] = ["give an image's tokens the type that the processor gives them."]
    if extra := [name for name in inputs if place_of_input(name) == _EXTRA_INPUTS]:
        stubs[_EXTRA_INPUTS] = ["feed these inputs of the language model. Even text prompts need them.", *extra]
    image = Medium(tag=native_tag(files) or "<image>", prompt=prompt, inputs={})
    placeholders = [] if files.image_token_id is None else [files.image_token_id]
    return write_sources(names, Port(files, Description(Settings, image), placeholders, stubs))


def write_sources(names: CppFamily, port: Port) -> Generated:
    shape = language_inputs(port.files).get("position_ids", ())
    description = _with_stand_ins(port, (shape[0] if shape[0] > 0 else 3) if len(shape) == 3 else 1)
    unit, stubs = _unit(), _stubs_by_place(port.stubs)

    def is_read(setting: Setting) -> bool:
        try:
            setting.read(port.files)
        except MissingSetting as missing:
            if "encode" not in stubs:
                raise BadInput(f"The port cannot be written: {missing}.") from None
            return False  # it belongs to the blocks that the family's own method passes by
        return True

    statements = [*Describer(unit, description, port.config_fields).statements(is_read), *_of_the_export(port)]
    shared = [one for one in unit.definitions if one.module in (views.__name__, rules.__name__)]
    own = [one for one in unit.definitions if one not in shared]
    for place, function in _functions(description).items():
        if place in stubs and function:
            name, stub = unit.add(function).name, stubs.pop(place)
            own = [_stubbed(one, stub) if one.name == name else one for one in own]
    stubs["encode"] = [line for place in ("views", "patch_positions", "encode") for line in stubs.pop(place, [])]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    values = {"family": names, "definitions": own, "statements": statements, "stubs": stubs}
    expected = None if port.stubs else _expected_values(unit, description, port.files)
    test = templates.get_template("test.cpp.jinja").render(expected, family=names) if expected else ""
    sources = {name: templates.get_template(f"{name}.jinja").render(values) for name in FILES}
    edits, notes = [], []
    if reason := why_not_paged(port.files):
        edits.append(requiring_sdpa(names, reason))
        notes.append(f"The port requires SDPA, and refuses a scheduler_config. {reason}")
    if description.token_types:
        edits += FOR_TOKEN_TYPES
    if description.positions and len(shape) == 2:
        edits.append(FOR_AN_OFFSET)
    return Generated(sources, tuple(shared), tuple(edits), test, tuple(port.stubs), tuple(notes))


def _expected_values(unit: Unit, description: Description, files: ModelFiles) -> dict[str, Any] | None:
    """What the Python gives, for a test in GenAI's C++ suite. None if it takes none of the sizes."""
    medium, views_of, cases = description.image, _functions(description)["views"], []
    settings = read_settings(medium.settings or description.settings, files)
    for height, width in _TESTED_SIZES if views_of else ():
        shown = Shown(View(height, width), tokens=_TESTED_TOKENS)
        with suppress(ValueError, ArithmeticError, EnablerError, NotImplementedError):
            made = views_of(shown, settings)
            sizes = [side for view in made[:1] for step in view.steps for side in (step.height, step.width)]
            text = cpp_string(medium.prompt(shown, settings))
            cases.append(f"{{{height}, {width}, {len(made)}, {{{', '.join(map(str, sizes))}}}, {text}}}")
    if not cases:
        return None
    names = {"views": unit.add(views_of).name, "prompt": unit.add(medium.prompt).name}
    return {"settings": unit.literal(settings).text, "cases": cases, "tokens": _TESTED_TOKENS, **names}


def _unit() -> Unit:
    """What ports share has the same names in each, and the shared helpers use all of the records."""
    shared = {name: one for module in (views, rules) for name, one in vars(module).items() if callable(one)}
    unit = Unit({**shared, **dict.fromkeys(LOCAL_NAMES)})
    for name in ("TEXT", "IMAGE", "VIDEO"):
        unit.constant(name, getattr(views, name), views.__name__)
    for record in (views.View, views.Shown, views.Grid):
        unit.record(record)
        for name, method in vars(record).items():
            if not name.startswith("_") and callable(method):
                unit.add(method, record)
    return unit


def _with_stand_ins(port: Port, axes: int) -> Description:
    """Text needs positions and token types too, so each that is a stub starts as what text gets."""

    def positions(kinds: list[int], grids: list[Grid], settings: Any) -> list[list[int]]:
        """What get_position_ids gives: [axes][tokens]."""
        return [list(range(len(kinds)))] * axes

    def token_types(kinds: list[int], settings: Any) -> list[int]:
        return [min(kind, 1) for kind in kinds]

    description = port.description
    for function, name in ((positions, "position_ids"), (token_types, "token_type_ids")):
        function.__annotations__["settings"] = description.image.settings or description.settings
        if name in port.stubs and not getattr(description, function.__name__):
            description = replace(description, **{function.__name__: function})  # type: ignore[arg-type]
    return description


def _functions(description: Description) -> dict[str, Any]:
    inputs = description.image.inputs
    return {
        "views": next((one.views for one in inputs.values() if isinstance(one, Pixels)), None),
        "patch_positions": next((one for name, one in inputs.items() if "position" in name and callable(one)), None),
        "prompt": description.image.prompt,
        "positions": description.positions,
        "token_types": description.token_types,
    }


def _stubs_by_place(stubs: dict[str, list[str]]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, (task, *details) in stubs.items():
        lines = found.setdefault(_PLACES.get(name, name), [])
        lines.append(f"// {MARK}: {task}")
        for detail in details:
            wrapped = textwrap.wrap(cpp_comment(detail), 104)
            lines += [f"//   {'  ' * bool(at)}{cpp_comment(line)}" for at, line in enumerate(wrapped)]
    for place in found.keys() & _THROWING:
        found[place].append(f'throw std::logic_error("{place} is not implemented");')
    return found


def _stubbed(function: Definition, stub: list[str]) -> Definition:
    lines = "".join(f"\n    {line}" for line in stub)
    return replace(function, code=re.sub(r"(?m)^inline .*\{$", lambda head: head[0] + lines, function.code, count=1))


def _of_the_export(port: Port) -> Iterator[str]:
    files, description, layout = port.files, port.description, layout_of(port.files.folder)
    rewrite = getattr(description, "before_expansion", None)
    for name, place, medium in (("image", "image.", description.image), ("video", "video->", description.video)):
        if medium:
            written = seen = native_tag(files, name) or ""
            if rewrite:
                seen = rewrite(written, read_settings(description.image.settings or description.settings, files))
            yield f"model.{place}native_tag = {cpp_string(written if medium.tag in seen else medium.tag)};"
    named = {files.config.get(key) for key in ("image_token_id", "image_token_index")}
    if tokens := [token for token, number in files.added_tokens.items() if number in set(port.placeholder_ids) - named]:
        yield f"model.placeholders = {{{', '.join(map(cpp_string, tokens))}}};"
    if description.image.view_grids or (layout and layout.vision_calls == "view"):
        yield "model.one_call_per_view = true;"
    if reason := why_not_paged(files):
        yield from (f"// {cpp_comment(reason)}", "model.requires_sdpa = true;")
    for name, template in port.templates.items():
        pieces = re.findall(r"(?s).{1,90}(?:\s|$)|.{1,90}", template)
        yield f"model.{name} =" + "".join(f"\n        {cpp_string(piece)}" for piece in pieces) + ";"
