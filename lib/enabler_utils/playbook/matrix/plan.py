"""A matrix file, as the cells that it stands for. All that can be checked without a model is checked here."""

import itertools
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enabler_utils.core.storage import digest, safe_name
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source.validation import holds_ir
from enabler_utils.playbook.parameter_file import as_meant, read_as_written
from enabler_utils.playbook.parameters import (
    EXPLAINING,
    LISTS,
    ONLY_FOR_STEPS,
    Parameters,
    is_unset,
    parse_parameters,
    refuse_unread,
)
from enabler_utils.playbook.session import refuse_other_format
from enabler_utils.report.matrix_records import AXES

MAX_CELLS = 1000
SURVEY = "survey"  # a value of `probes` that only a matrix knows
_WORDS = ("candidate", "weight_format")  # no value of these holds a comma
_NOT_FOR_A_SURVEY = (*LISTS, "conversation", "system_prompt", "max_new_tokens", "max_video_frames")
_NOT_FOR_CELLS = {
    "apply_patch": "Patch the checkout with `enabler run`.",
    **dict.fromkeys(ONLY_FOR_STEPS, "Drop it."),
    **dict.fromkeys(EXPLAINING, "Run `enabler evaluate` with it on the cell in question."),
    "build_command": "Build first, and give the result as genai_build.",
    "both_back_ends": "List both as candidates: [genai, genai-sdpa].",
    "deployment_defaults": "Name a dataset, and each cell runs as it would be deployed.",
}


@dataclass(frozen=True)
class Cell:
    labels: dict[str, str]  # the axes that the file sets, as it writes them
    values: dict[str, Any]  # all parameters, with absolute paths
    survey: bool

    @property
    def parameters(self) -> Parameters:
        return parse_parameters(self.values)

    @property
    def id(self) -> str:
        """The same from run to run, wherever the file lies and whichever other cells it has."""
        return f"{safe_name(Path(self.labels['model_id']).name)[:40]}-{digest(self.labels)[:8]}"


def read_matrix(path: Path, output_dir: Path | None = None) -> list[Cell]:
    written, base = read_as_written(path), path.absolute().parent
    for name, value in written.items():
        if isinstance(value, list) and name not in (*AXES, *LISTS):
            raise BadInput(f"{name} cannot be a list in {path}. Only these can: {', '.join(AXES)}.")
    survey = written.get("probes") == SURVEY
    shared = {name: as_meant(name, value, base) for name, value in written.items() if name not in AXES}
    shared |= {"output_dir": Path(output_dir or shared.get("output_dir") or "outputs").absolute()}
    shared |= {"probes": None} if survey else {}
    axes = {name: _choices(name, written[name], path) for name in AXES if name in written}
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise BadInput(f"{path} has {count:,} cells, over the limit of {MAX_CELLS:,}. Split it into several files.")

    cells = []
    for combination in itertools.product(*axes.values()):
        chosen = {name: value for name, value in zip(axes, combination, strict=True) if _label(name, value)}
        values = shared | {name: _located(name, value, base) for name, value in chosen.items()}
        cells.append(Cell({name: _label(name, value) for name, value in chosen.items()}, values, survey))
        try:
            parameters = cells[-1].parameters
            folder = Path(parameters.model_id, parameters.subfolder)
            if "weight_format" in cells[-1].labels and folder.is_dir() and holds_ir(folder) and not parameters.twin:
                refuse_other_format(ModelFiles(folder), parameters.weight_format)
        except BadInput as error:
            where = ", ".join(cells[-1].labels.values())
            raise BadInput(f"{error} (In the cell {where}.)" if count > 1 and where else str(error)) from None
    for name, advice in _NOT_FOR_CELLS.items():
        if name in parameters.chosen:
            raise BadInput(f"A matrix does not take {name}. {advice}")
    if parameters.dataset and (survey or parameters.probes == "full"):
        raise BadInput("With a dataset, each cell is evaluated on it and runs no probes. Drop probes or the dataset.")
    if survey and (unread := [name for name in parameters.chosen if name in _NOT_FOR_A_SURVEY]):
        raise BadInput(f"The survey has probes of its own, and would not use {', '.join(unread)}. Drop one of them.")
    for cell in cells:
        refuse_unread(cell.parameters, "evaluate" if parameters.dataset else "run")
    return cells


def _choices(name: str, value: Any, path: Path) -> list[Any]:
    if name in _WORDS and isinstance(value, str) and "," in value:
        raise BadInput(f"A list needs brackets in {path}: write `{name}: [{value}]`.")
    choices = value if isinstance(value, list) else [value]
    if not choices:
        raise BadInput(f"{name} is an empty list in {path}, which leaves no cell. Give a value, or remove it.")
    labels = [_label(name, value) for value in choices]
    for label in labels:
        if labels.count(label) > 1:
            raise BadInput(f"{name} lists {label or 'the default'} twice in {path}. Keep one.")
    return choices


def _label(name: str, value: Any) -> str:
    """Empty for the default, which an empty SchedulerConfig is not."""
    if is_unset(value) or (value == {} and name != "scheduler_config"):
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)


def _located(name: str, value: Any, base: Path) -> Any:
    """A worker has another working folder."""
    meant = as_meant(name, value, base)
    is_folder = name == "model_id" and isinstance(meant, str) and Path(meant).is_dir()
    return str(Path(meant).absolute()) if is_folder else meant
