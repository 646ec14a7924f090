"""Export a checkpoint to OpenVINO IR, once for each content, weight format and set of library versions."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from enabler_utils import storage
from enabler_utils.errors import BadInput, Blocked, suggestion
from enabler_utils.families.registry import family_of
from enabler_utils.jobs.folders import FolderJob, check_apart, is_current, make_folders
from enabler_utils.jobs.preloads import WITH_OPTIMUM
from enabler_utils.jobs.protocol import Request
from enabler_utils.model.environment import Environment
from enabler_utils.model.export.command import Names
from enabler_utils.model.export.room import Room, check_room
from enabler_utils.model.files import ModelFiles
from enabler_utils.model.source import ModelSource
from enabler_utils.model.source.validation import check_ir
from enabler_utils.model.support import optimum_families

WEIGHT_FORMATS = ("fp32", "fp16", "int8", "int4", "original")
_MARKER = "export.json"
NOTES = "export.notes"  # a record of the findings and the command
_LOADER = ("stored_weights.py", "widening.py")
TASKS = ("image-text-to-text",)


@dataclass(frozen=True)
class Export(Request[None]):
    preloads = WITH_OPTIMUM

    checkpoint: Path
    exporter: str | None  # the family whose own exporter to use
    weight_format: str
    task: str
    trust_remote_code: bool
    names: Names
    target: Path

    def perform(self) -> None:
        from enabler_utils.model.export.child import export

        export(self)


def exported_by_optimum(files: ModelFiles) -> bool:
    return not family_of(files.model_type).has("export")


def export_findings(folder: Path) -> tuple[str, ...]:
    """What was repaired in this export, or is lost in it, as sentences for the user."""
    return tuple(_notes(folder).get("findings", ()))


def export_warnings(folder: Path) -> tuple[str, ...]:
    """What the exporter's own libraries warned of, which would otherwise stay in the log."""
    return tuple(_notes(folder).get("warnings", ()))


def export_command(folder: Path) -> str | None:
    """The shell command that gives the same export."""
    return _notes(folder).get("command")


def _notes(folder: Path) -> dict[str, Any]:
    """Empty for a folder that is not our export, or that has been edited since."""
    with contextlib.suppress(storage.Corrupt, OSError, KeyError, AttributeError):
        record = storage.read_record(folder / _MARKER)
        if all(storage.file_digest(folder / name) == expected for name, expected in record["files"].items()):
            return storage.read_record(folder / NOTES)
    return {}


def export_model(
    source: ModelSource,
    target: Path,
    *,
    weight_format: str = "fp32",
    task: str = "image-text-to-text",
    environment: Environment,
    trust_remote_code: bool = False,
    log: Path,
) -> Path:
    """The model's IR folder: `target`, or the source itself if it is one."""
    for name, value, choices in (("weight_format", weight_format, WEIGHT_FORMATS), ("task", task, TASKS)):
        if value not in choices:
            raise BadInput(f"{name} cannot be {value!r}. {suggestion(str(value), choices)}")
    if source.kind == "ir":
        return source.folder
    job = export_job(source, target, weight_format, environment, task, trust_remote_code)
    if not is_current(job, _MARKER):
        check_room(source.files, weight_format, Room.at(target))
    online = trust_remote_code or weight_format == "int4"  # some recipes calibrate on a data set
    run_exports([job], environment, log, f"Exporting {source.name} to OpenVINO IR ({weight_format})", online)
    return target


def export_job(
    source: ModelSource,
    target: Path,
    weight_format: str,
    environment: Environment,
    task: str = TASKS[0],
    trust_remote_code: bool = False,
) -> FolderJob:
    check_apart(source.folder, target)
    model_type = source.files.model_type
    names = Names.of(source, weight_format)
    key: dict[str, Any] = {
        "source": source.fingerprint(),
        "weight_format": weight_format,
        "task": task,
        "versions": environment.versions(),
    }
    if weight_format in ("int8", "int4"):
        key["recipe_of"] = Path(names.model).name if Path(names.model).is_absolute() else names.model
    if weight_format == "original":
        key["loader"] = storage.files_digest(Path(__file__).parents[1] / name for name in _LOADER)
    particulars = {"trust_remote_code": trust_remote_code, "dynamo": os.environ.get("OPENVINO_DYNAMO_EXPORT")}
    key |= {name: value for name, value in particulars.items() if value}
    exporter = None if exported_by_optimum(source.files) else model_type
    if exporter:
        key["exporter"] = storage.files_digest(family_of(model_type).folder.glob("export/*.py"))
    elif model_type not in optimum_families():
        raise Blocked(
            f"optimum-intel {environment.versions()['optimum-intel']} cannot export the model type {model_type!r}. "
            f"Install a version that can, or give an exported IR folder. It exports: "
            f"{', '.join(sorted(optimum_families()))}."
        )
    request = partial(Export, source.folder, exporter, weight_format, task, trust_remote_code, names)
    return FolderJob(target.absolute(), key, request)


def run_exports(
    jobs: Sequence[FolderJob], environment: Environment, log: Path, label: str, online: bool = False
) -> None:
    """Run several exports in one child, which pays for the imports once."""

    def check(folder: Path) -> None:
        try:
            check_ir(ModelFiles(folder))
        except BadInput as error:
            raise Blocked(f"{label} left out files that are needed; see {log}. {error}") from error

    for job in jobs:
        if not (job.target / NOTES).exists():  # the first release repaired exports without a record
            (job.target / _MARKER).unlink(missing_ok=True)
    make_folders(jobs, _MARKER, environment.variables(online), log, label, check)
