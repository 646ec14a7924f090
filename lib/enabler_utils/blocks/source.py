"""Writes a description as Python source, and runs such source. Whatever comes from a model is a literal."""

import ast
import hashlib
import keyword
import linecache
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from enabler_utils.blocks.description import per_channel
from enabler_utils.blocks.settings import Key, at_path

TILES, GRID = "tiles = views(shown, settings)", "layout = grid(shown, settings)"
_WIDTH = 120
_OF_BLOCKS = (
    "Attention Description Grid Medium Part Pixels Required Rows Shown Unwritten View rules setting "
    "tile_columns tile_rows"
)


def literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        items = ", ".join(map(literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not abs(value) < float("inf"):
        return f"float({str(value)!r})"
    return repr(int(value) if isinstance(value, int) and not isinstance(value, bool) else value)  # of an enum too


def identifier(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "_", text)
    return name + "_" * keyword.iskeyword(name)


@dataclass
class Fields:
    """The settings that some functions read, which become the fields of a dataclass."""

    declared: dict[str, tuple[tuple[str, ...], str, Any]] = field(default_factory=dict)

    def name(self, keys: str | tuple[str, ...], kind: str = "int", default: Any = None) -> str:
        keys = (keys,) if isinstance(keys, str) else keys
        name = identifier(keys[-1].removeprefix("config.").replace("_config.", "."))
        while self.declared.get(name, (keys, kind))[:2] != (keys, kind):
            name += "_"
        self.declared[name] = keys, kind, default
        return name

    def used(self, source: str) -> dict[str, tuple[tuple[str, ...], str, Any]]:
        return {
            name: one for name, one in self.declared.items() if re.search(rf"settings\.{name}\b|=.{name}.[,)]", source)
        }

    def source(self, used_in: str) -> str:
        lines = [
            f"    {name}: {kind} = setting({literal(keys if keys[1:] else keys[0])}"
            + (")" if default is None else f", {literal(default)})")
            for name, (keys, kind, default) in self.used(used_in).items()
        ]
        return "@dataclass(frozen=True)\nclass Settings:\n" + "\n".join(lines or ["    pass"]) + "\n"


class Writer:
    """Collects the functions of a description by their names, and the settings that they read."""

    def __init__(self, defaults: Mapping[str, Any], fields: Fields | None = None) -> None:
        self._defaults, self.fields = defaults, fields or Fields()
        self.sources: dict[str, str] = {}
        self.keys: dict[str, tuple[Key, str]] = {}  # and the type, of each field

    def field(self, key: Key, kind: str = "int") -> str:
        default = self._defaults.get(key, at_path(self._defaults, key)) if isinstance(key, str) else key
        if kind == "list[float]" and default is not None:
            default = per_channel(default)
        name = self.fields.name(key if isinstance(key, str) else f"constant_{key}", kind, default)
        self.keys[name] = key, kind
        return name

    def read(self, key: Key, kind: str = "int") -> str:
        return f"settings.{self.field(key, kind)}" if isinstance(key, str) else literal(key)

    def listed(self, *keys: Key) -> str:
        return ", ".join(map(self.read, keys))

    def when(self, switch: str | None, *lines: str) -> list[str]:
        return [f"if {self.read(switch, 'bool')}:", *(f"    {line}" for line in lines)] if switch else list(lines)

    def define(self, name: str, result: str, *lines: str, takes: str = "shown: Shown") -> str:
        """In the place of any function of that name."""
        self.sources.pop(name := identifier(name), None)
        head = f"def {name}({takes}, settings: Settings) -> {result}:\n"
        self.sources[name] = head + "".join(f"    {line}\n" for line in lines)
        return name


def call(name: str, *arguments: str, **named: str | None) -> str:
    """Of sources. An argument that is None keeps its default."""
    return _listed(f"{name}(", [*arguments, *(f"{key}={one}" for key, one in named.items() if one is not None)], ")")


def mapping(items: Mapping[str, str]) -> str:
    return _listed("{", [f"{key!r}: {one}" for key, one in items.items()], "}")


def sequence(items: list[str]) -> str | None:
    return (_listed("(", items, ")") if items[1:] else f"({items[0]},)") if items else None


def _listed(opening: str, items: list[str], closing: str) -> str:
    line = opening + ", ".join(items) + closing
    if len(line) < _WIDTH - 36 and "\n" not in line:
        return line
    return opening + "\n" + "".join("    " + item.replace("\n", "\n    ") + ",\n" for item in items) + closing


def module_source(fields: Fields, *definitions: str) -> str:
    """With the settings and the imports that the definitions use."""
    body = "\n\n".join(definitions)
    body = f"{fields.source(body)}\n\n{body}"
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    names = [name for name in _OF_BLOCKS.split() if name in used]
    lines = [f"import {name}" for name in ("itertools", "math") if name in used]
    lines += [
        "from dataclasses import dataclass",
        *["", "import numpy as np"] * ("np" in used),
        "",
        f"from {__package__} import {', '.join(names)}",
    ]
    lines += ["from enabler_utils.prototype.described import DescribedEmbedder"] * ("DescribedEmbedder" in used)
    return "\n".join(lines) + f"\n\n\n{body}"


def run_source(source: str) -> ModuleType:
    """`inspect` can read the source of its functions."""
    module = ModuleType(f"enabler_described_{hashlib.sha256(source.encode()).hexdigest()[:16]}")
    name = module.__file__ = f"<{module.__name__}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    sys.modules[module.__name__] = module
    exec(compile(source, name, "exec"), vars(module))
    return module
