"""The C++ struct of settings. It gets a field for each key that the generated code reads, and no other."""

import re
from dataclasses import dataclass
from typing import Any

from enabler_utils.blocks.settings import CONFIG, Key, MissingSetting, Settings, at_path, side_keys
from enabler_utils.errors import BadInput

_COLOURS = ("image_mean", "image_std")
_SHORTENED = {"config.vision_config.": "vision_", "config.text_config.": "text_", CONFIG: ""}


def identifier(text: str) -> str:
    name = "_".join(re.findall(r"[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() else f"value_{name}"


def _number(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "1.0 / 255" if value == 1 / 255 else str(int(value)) if isinstance(value, int) else repr(float(value))


@dataclass(frozen=True)
class Field:
    key: str
    name: str
    example: Any  # this model's value, which gives the type
    default: Any
    is_optional: bool

    @property
    def source(self) -> str:
        return "model" if self.key.startswith(CONFIG) else "processor"

    @property
    def path(self) -> str:
        return self.key.removeprefix(CONFIG)

    @property
    def reader(self) -> str:
        return "read_mean_std_params" if self.key in _COLOURS else "read_json_param"

    @property
    def type(self) -> str:
        if self.key in _COLOURS:
            return "std::array<float, 3>"
        if isinstance(self.example, list):
            return "std::vector<std::array<size_t, 2>>" if isinstance(self.example[0], list) else "std::vector<float>"
        is_real = isinstance(self.example, float) or self.key == "rescale_factor"
        return "bool" if isinstance(self.example, bool) else "double" if is_real else "size_t"

    @property
    def initializer(self) -> str:
        if self.key in _COLOURS:
            values = self.default if isinstance(self.default, list | tuple) else [self.default] * 3
            return f"{{{', '.join(f'{float(value)!r}f' for value in values)}}}"
        if isinstance(self.example, list):
            return "" if self.default is None else " = " + _braced(self.default)
        return f" = {_number(type(self.example)() if self.default is None else self.default)}"

    @property
    def is_required(self) -> bool:
        return self.default is None and not self.is_optional and self.type not in ("bool", "double")

    @property
    def is_set(self) -> str:
        return f"!config.{self.name}.empty()" if isinstance(self.example, list) else f"config.{self.name} > 0"

    @property
    def complaint(self) -> str:
        return f"{'config' if self.source == 'model' else 'preprocessor_config'}.json must give {self.path}"


def _braced(value: Any) -> str:
    return f"{{{', '.join(map(_braced, value))}}}" if isinstance(value, list | tuple) else _number(value)


class ConfigStruct:
    def __init__(self, read: Settings, defaults: dict[str, Any]) -> None:
        self._read, self._defaults = read, defaults
        self._fields: dict[str, Field] = {}

    @property
    def fields(self) -> list[Field]:
        return sorted(self._fields.values(), key=lambda field: (field.source, field.path))

    def setting(self, key: Key, optional: object = False, default: Any = None) -> str:
        """The C++ expression for a key."""
        if not isinstance(key, str):
            return _number(key)
        if key not in self._fields:
            if (example := self._read.get(key)) is None and default is None and not optional:
                raise BadInput(f"The port cannot be written: {MissingSetting(key)}.")
            if default is None:
                default = self._defaults.get(key) if key.startswith(CONFIG) else at_path(self._defaults, key)
            self._fields[key] = Field(key, self._name(key), 0 if example is None else example, default, bool(optional))
        return f"config.{self._fields[key].name}"

    def sides(self, key: str, optional: bool = False) -> str:
        return f"{{{', '.join(self.setting(side, optional) for side in side_keys(key))}}}"

    def _name(self, key: str) -> str:
        short = next((new + key.removeprefix(old) for old, new in _SHORTENED.items() if key.startswith(old)), key)
        taken = {field.name for field in self._fields.values()}
        return next(name for name in (identifier(short), identifier(key), identifier(key) + "_") if name not in taken)
