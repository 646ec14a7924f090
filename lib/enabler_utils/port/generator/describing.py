"""A description as the C++ function `describe`, which binds the translated functions to a model's settings."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from typing import Any

from enabler_utils.blocks import Attention, Description, Medium, Part, Pixels
from enabler_utils.blocks.description import Input, Setting, settings_of
from enabler_utils.port.translate import Unit
from enabler_utils.port.translate.text import cpp_string, identifier

LOCAL_NAMES = ("config", "describe", "files", "model", "settings", "video_settings", "Json")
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
    def __init__(self, unit: Unit, description: Description, config_fields: Mapping[str, str]) -> None:
        """`config_fields` are the members of the checkout's ProcessorConfig, by the key that each is read from."""
        self._unit, self._description, self._config_fields = unit, description, config_fields
        video = description.video and description.video.settings
        self._variables = {video: "video_settings"} if video else {}
        self._variables[description.image.settings or description.settings] = "settings"
        self._types = {kind: unit.record(kind).cpp for kind in self._variables}

    def statements(self, is_read: Callable[[Setting], bool]) -> Iterator[str]:
        description = self._description
        bindings = ["views::Description model;", *self._medium("model.image.", description.image)]
        if description.video:
            bindings += ["", "model.video.emplace();", *self._medium("model.video->", description.video)]
        for name in ("positions", "token_types", "before_expansion", "after_expansion"):
            if function := getattr(description, name, None):
                bindings.append(f"model.{name} = {self._bound(function, 'settings')};")
        for one in description.requires:
            yield f"files.require({cpp_string(one.key)}, {_json(one.value)}, {_json(one.default)});"
        yield from [""] * bool(description.requires)
        yield from self._reading({kind: list(filter(is_read, settings_of(kind))) for kind in self._variables})
        yield from bindings
        if description.special_tokens != "unless_written":
            yield f"model.special_tokens = views::SpecialTokens::{identifier(description.special_tokens).upper()};"

    def _reading(self, settings: dict[type, list[Setting]]) -> Iterator[str]:
        held = {one.keys[0]: one.default for listed in settings.values() for one in listed if self._is_held(one)}
        if held:
            defaults = ", ".join(f"{{{cpp_string(key)}, {_json(default)}}}" for key, default in held.items())
            yield f"const ProcessorConfig config = views::processor_config(files, {{{defaults}}});"
        for kind, listed in settings.items():
            yield f"{self._types[kind]} {self._variables[kind]};"
            for one in sorted(listed, key=self._is_held, reverse=True):
                target = f"{self._variables[kind]}.{identifier(one.name)}"
                if self._is_held(one) and held[one.keys[0]] == one.default:
                    member = f"config.{self._config_fields[one.keys[0]]}"
                    yield target + (
                        f" = {member};" if one.type is int else f".assign({member}.begin(), {member}.end());"
                    )
                else:
                    default = "" if one.default is None else f", {_json(one.default)}"
                    yield f"files.read({target}, {{{', '.join(map(cpp_string, one.keys))}}}{default});"
            yield ""

    def _is_held(self, setting: Setting) -> bool:
        """ProcessorConfig has means as floats. They are exact for pixels, but not for a function's arithmetic."""
        if setting.keys[1:] or setting.keys[0] not in self._config_fields:
            return False
        if not setting.keys[0].endswith(("_mean", "_std")):
            return setting.type is int
        code = "\n".join(one.code for one in self._unit.definitions)
        return setting.type == list[float] and not re.search(rf"\.{identifier(setting.name)}\b", code)

    def _bound(self, function: Any, settings: str) -> str:
        return f"views::with({settings}, {self._unit.add(function).name})"

    def _medium(self, place: str, medium: Medium) -> Iterator[str]:
        settings = self._variables.get(medium.settings, "settings")  # type: ignore[arg-type]
        yield f"{place}tag = {cpp_string(medium.tag)};"
        for name in ("prompt", "sample", *["grid"] * bool(self._description.positions)):
            if function := getattr(medium, name):
                yield f"{place}{name} = {self._bound(function, settings)};"
        if lengths := [one.frames for one in medium.inputs.values() if isinstance(one, Pixels) and one.frames]:
            yield f"{place}frames_per_call = {settings}.{identifier(lengths[0])};"
        grids = {"view_grids": medium.view_grids} if medium.view_grids else {}  # by which the others are cut
        yield from self._inputs(f"{place}inputs", {**medium.inputs, **grids}, settings)
        for link in medium.then:
            if isinstance(link, Part):
                part = self._unit.name(link.name, object())
                yield f"views::Part {part}{{{cpp_string(link.name)}, {cpp_string(link.takes)}, {{}}}};"
                yield from (*self._inputs(f"{part}.inputs", link.inputs, settings), f"{place}then.push_back({part});")
            else:
                filler = f"{settings}.{identifier(link.filler)}" if link.filler else "{}"
                yield f"{place}then.push_back(views::Rows{{{self._bound(link.order, settings)}, {filler}}});"

    def _inputs(self, place: str, inputs: Mapping[str, Input], settings: str) -> Iterator[str]:
        for name, given in inputs.items():
            target = f"{place}[{cpp_string(name)}]"
            if isinstance(given, Pixels):
                yield from ("", *self._pixels(target, given, settings), "")
            elif isinstance(given, Attention):
                yield f"{target} = views::attention({self._bound(given.groups, settings)});"
            else:
                yield f"{target} = views::numbers({self._bound(given, settings)});"

    def _pixels(self, target: str, pixels: Pixels, settings: str) -> Iterator[str]:
        """By the names of its fields, so that the compiler reports one that views::Pixels lacks."""
        wanted = "video_" * ("video->" in target) + ("mask" if pixels.mask else "pixels")
        variable = self._unit.name(wanted, object())
        yield f"views::Pixels {variable};"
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
            yield f"{variable}.{_RENAMED.get(name, name)} = {text};"
        yield f"{target} = {variable};"
