"""A description as the C++ function `describe`, which binds the translated functions to a model's settings."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from typing import Any

from enabler_utils.blocks import Attention, Description, Medium, Part, Pixels
from enabler_utils.blocks.description import Input, Setting, settings_of
from enabler_utils.port.translate import Unit
from enabler_utils.port.translate.text import cpp_string, identifier

LOCAL_NAMES = ("describe", "files", "model", "pixels", "settings", "video_settings", "Json")
_RENAMED = {"std": "deviation"}


def _json(value: Any) -> str:
    if isinstance(value, list | tuple) and not any(isinstance(one, list | tuple | dict) for one in value):
        return f"Json::array({{{', '.join(map(_json, value))}}})"
    if isinstance(value, list | tuple | dict):
        return f"Json::parse({cpp_string(json.dumps(value))})"
    if isinstance(value, str):
        return cpp_string(value)
    return "nullptr" if value is None else "1.0 / 255" if value == 1 / 255 else json.dumps(value)


class Describer:
    def __init__(self, unit: Unit, description: Description, is_read: Callable[[Setting], bool]) -> None:
        self._unit, self._description, self._is_read = unit, description, is_read
        video = description.video and description.video.settings
        self._variables = {video: "video_settings"} if video else {}
        self._variables[description.image.settings or description.settings] = "settings"

    def statements(self) -> Iterator[str]:
        description = self._description
        for one in description.requires:
            yield f"files.require({cpp_string(one.key)}, {_json(one.value)}, {_json(one.default)});"
        for kind, variable in self._variables.items():
            yield f"{self._unit.record(kind).cpp} {variable};"
            for field in filter(self._is_read, settings_of(kind)):
                default = "" if field.default is None else f", {_json(field.default)}"
                keys = ", ".join(map(cpp_string, field.keys))
                yield f"files.read({variable}.{identifier(field.name)}, {{{keys}}}{default});"
            yield ""
        yield "views::Description model;"
        yield from self._medium("model.image.", description.image)
        if description.video:
            yield from ("", "model.video.emplace();", *self._medium("model.video->", description.video))
        for name in ("positions", "token_types"):
            if function := getattr(description, name):
                yield f"model.{name} = {self._bound(function, 'settings')};"
        if description.special_tokens != "unless_written":
            yield f"model.special_tokens = views::SpecialTokens::{identifier(description.special_tokens).upper()};"

    def _bound(self, function: Any, settings: str) -> str:
        return f"views::with({settings}, {self._unit.add(function).name})"

    def _medium(self, place: str, medium: Medium) -> Iterator[str]:
        settings = self._variables.get(medium.settings, "settings")  # type: ignore[arg-type]
        yield f"{place}tag = {cpp_string(medium.tag)};"
        yield from self._inputs(f"{place}inputs", medium.inputs, settings)
        for link in medium.then:
            if isinstance(link, Part):
                yield from ("{", f"views::Part part{{{cpp_string(link.name)}, {cpp_string(link.takes)}, {{}}}};")
                yield from (*self._inputs("part.inputs", link.inputs, settings), f"{place}then.push_back(part);", "}")
            else:
                filler = f"{settings}.{identifier(link.filler)}" if link.filler else "{}"
                yield f"{place}then.push_back(views::Rows{{{self._bound(link.order, settings)}, {filler}}});"
        for name in ("prompt", "sample", *["grid"] * bool(self._description.positions)):
            if function := getattr(medium, name):
                yield f"{place}{name} = {self._bound(function, settings)};"
        if lengths := [one.frames for one in medium.inputs.values() if isinstance(one, Pixels) and one.frames]:
            yield f"{place}frames_per_call = {settings}.{identifier(lengths[0])};"

    def _inputs(self, place: str, inputs: Mapping[str, Input], settings: str) -> Iterator[str]:
        for name, given in inputs.items():
            target = f"{place}[{cpp_string(name)}]"
            if isinstance(given, Pixels):
                yield from ("{", "views::Pixels pixels;", *self._pixels(given, settings), f"{target} = pixels;", "}")
            elif isinstance(given, Attention):
                yield f"{target} = views::attention({self._bound(given.groups, settings)});"
            else:
                yield f"{target} = views::numbers({self._bound(given, settings)});"

    def _pixels(self, pixels: Pixels, settings: str) -> Iterator[str]:
        """By the names of its fields, so that the compiler reports one that views::Pixels lacks."""
        for field in fields(pixels):
            name, value = field.name, getattr(pixels, field.name)
            if value == field.default:
                continue
            if callable(value):
                text = self._bound(value, settings)
            elif field.default is None:  # it names a setting
                text = f"{settings}.{identifier(value)}"
            elif name == "resizing":
                text = f"views::Resizing::{identifier(value.upper())}"
            else:
                name, text = (identifier(value), "true") if name == "dtype" else (name, _json(value))
            yield f"pixels.{_RENAMED.get(name, name)} = {text};"
