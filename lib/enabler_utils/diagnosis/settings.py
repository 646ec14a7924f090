"""Where the configuration files of the two folders differ."""

from collections.abc import Mapping
from typing import Any

Changes = dict[str, tuple[Any, Any]]  # by dotted key: the reference's value and the candidate's
_BOOKKEEPING = ("transformers_version", "_name_or_path", "_from_model_config", "processor_class", "_processor_type")


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def changed_settings(reference: Mapping[str, Any], candidate: Mapping[str, Any]) -> Changes:
    theirs, ours = flatten(reference), flatten(candidate)
    keys = sorted(key for key in theirs | ours if not key.endswith(_BOOKKEEPING))
    return {key: (theirs.get(key), ours.get(key)) for key in keys if theirs.get(key) != ours.get(key)}


def describe_changes(file: str, changes: Changes) -> str:
    def show(value: Any) -> str:
        return "unset" if value is None else f"{value!r:.80}"

    listed = [f"{key} is {show(ours)} against {show(theirs)}" for key, (theirs, ours) in changes.items()]
    return f"in the candidate's {file}, " + ", ".join(listed[:5]) + (" and more" if listed[5:] else "")
