"""Parameter files in YAML or JSON, however an editor saved them."""

import json
from pathlib import Path
from typing import Any

import yaml

from enabler_utils.errors import BadInput
from enabler_utils.playbook.parameters import PATHS, as_list, as_path, check_names, is_unset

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
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MB")
        values = _parse(content.decode(json.detect_encoding(content)), path.suffix.lower() == ".json")
    except OSError as error:
        raise BadInput(f"The parameter file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is neither UTF-8 nor UTF-16 (see byte {error.start}). Save it as UTF-8.") from None
    except RecursionError:
        raise BadInput(f"{path} is nested deeper than the limit of {MAX_NESTING} levels.") from None
    except (yaml.YAMLError, ValueError) as error:
        advice = " It holds a no-break space, which is no separator." if "\xa0".encode() in content else ""
        raise BadInput(f"{path} is not a valid parameter file: {_reason(error)}{advice}") from None
    if not isinstance(values := values or {}, dict):
        raise BadInput(f"{path} must hold `name: value` lines, or a JSON object.")
    check_names(values, f" in {path}")
    return {name: _anchored(name, value, path.absolute().parent) for name, value in values.items()}


def _reason(error: Exception) -> str:
    reason = str(error)
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        reason = f"line {error.problem_mark.line + 1}: {error.problem}"
    if "escape" in reason:
        reason += ". In double quotes a backslash must be doubled; or write paths with /"
    return reason + (". Indent with spaces, not tabs." if "\\t" in reason else ".")


def _anchored(name: str, value: Any, base: Path) -> Any:
    try:
        if name == "images" and isinstance(images := as_list(value), list):
            return [as_path(image, base) for image in images]
        if name in PATHS and not is_unset(value):
            return as_path(value, base)
        if (
            name == "model_id"
            and isinstance(value, str)
            and value.strip()
            and (folder := as_path(value, base)).is_dir()
        ):
            return str(folder)
    except (ValueError, OSError) as error:
        raise BadInput(f"The parameter {name} cannot be used: {error}.") from None
    return value
