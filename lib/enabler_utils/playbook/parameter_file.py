"""Parameter files in YAML or JSON, however an editor saved them."""

import json
from pathlib import Path
from typing import Any

import yaml

from enabler_utils.errors import BadInput
from enabler_utils.playbook.parameters import PATH_LISTS, PATHS, PROMPTS, as_list, check_names, is_unset
from enabler_utils.probes.sources import as_path

MAX_FILE_BYTES = 4 * 2**20
MAX_NESTING = 20


def _unique(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} stands twice; keep one")
        mapping[key] = value
    return mapping


class _TextLoader(yaml.BaseLoader):
    """Builds no objects and guesses no types: the prompt `no` stays text, and each parameter knows its own type."""

    def construct_scalar(self, node: Any) -> Any:
        unquoted_null = node.style is None and node.value in ("", "~", "null", "Null", "NULL")
        return None if unquoted_null else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        return _unique([(str(key.value), self.construct_object(value, deep)) for key, value in node.value])


def _parse(text: str, is_json: bool) -> Any:
    if is_json:
        return json.loads(text, object_pairs_hook=_unique)
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            raise RecursionError
    return yaml.load(text, _TextLoader)


def read_parameter_file(path: Path) -> dict[str, Any]:
    """Paths in it are relative to the file."""
    return {name: as_meant(name, value, path.absolute().parent) for name, value in read_as_written(path).items()}


def read_as_written(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MB")
        values = _parse(content.decode(json.detect_encoding(content)), path.suffix.lower() == ".json")
    except OSError as error:
        raise BadInput(f"The parameter file {path} cannot be read: {error.strerror}.") from None
    except RecursionError:
        raise BadInput(f"{path} is nested deeper than the limit of {MAX_NESTING} levels.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{path} is not a valid parameter file: {error}") from None
    if not isinstance(values := values or {}, dict):
        raise BadInput(f"{path} must hold `name: value` lines, or a JSON object.")
    check_names(values, f" in {path}")
    return values


def as_meant(name: str, value: Any, base: Path) -> Any:
    if name in PROMPTS and isinstance(value, str) and value not in ("", "[]"):
        return [value]  # a file has real lists, so a text that looks like one is one prompt
    try:
        if name in PATH_LISTS and isinstance(images := as_list(value), list):
            return [as_path(image, base) for image in images]
        if name in PATHS and not is_unset(value):
            return as_path(value, base)
        is_path = name == "model_id" and isinstance(value, str) and value.strip() and "://" not in value
        if is_path and (folder := as_path(value, base)).is_dir():
            return str(folder)
    except (ValueError, OSError) as error:
        raise BadInput(f"The parameter {name} cannot be {str(value)[:200]!r}: {error}.") from None
    return value
