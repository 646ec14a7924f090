"""Reads the `TENSOR_RULES` of a family file. That runs the file, and so is done in a child."""

from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.storage import log_file
from enabler_utils.core.store.values import FACTS, in_child, place_of, remembered
from enabler_utils.errors import BadInput
from enabler_utils.models.registry import family_of
from enabler_utils.models.traits import TensorRule
from enabler_utils.prototype.family_files import run_file
from enabler_utils.runners.identity import family_digest

_NAME = "TENSOR_RULES"


@dataclass(frozen=True)
class _ReadRules(Request[tuple[TensorRule, ...]]):
    family_file: Path

    def perform(self) -> tuple[TensorRule, ...]:
        rules = getattr(run_file(self.family_file), _NAME, ())
        if not isinstance(rules, list | tuple) or not all(isinstance(rule, TensorRule) for rule in rules):
            raise BadInput(f"{_NAME} in the family file {self.family_file} must be a list of TensorRule.")
        return tuple(rules)


def has_tensor_rules(family_file: Path | None) -> bool:
    return bool(family_file and family_file.is_file() and _NAME.encode() in family_file.read_bytes())


def tensor_rules(model_type: str, family_file: Path, workspace: Path) -> tuple[TensorRule, ...]:
    """The file's, and then those of the family that ships."""
    shipped = family_of(model_type).tensors
    if not has_tensor_rules(family_file):
        return shipped
    place = place_of(workspace, FACTS, "tensor-rules", family_digest(family_file))
    request, log = _ReadRules(family_file.absolute()), log_file(workspace, "tensor-rules")
    return remembered(place, tuple[TensorRule, ...], lambda: in_child(request, log, f"Reading {_NAME}")) + shipped
