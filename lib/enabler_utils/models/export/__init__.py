"""Export a checkpoint to OpenVINO IR, once for each content, weight format and set of library versions."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from enabler_utils.core import storage
from enabler_utils.core.jobs.preloads import WITH_OPTIMUM, WITH_TRANSFORMERS
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.store.edits import edits_in
from enabler_utils.core.store.folders import FolderJob, check_apart, is_current, make_folders
from enabler_utils.errors import BadInput, Blocked, suggestion
from enabler_utils.models.environment import Environment
from enabler_utils.models.export.command import TASK, Names
from enabler_utils.models.export.room import Room, check_room
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import layout_of
from enabler_utils.models.registry import family_of
from enabler_utils.models.source import ModelSource
from enabler_utils.models.source.validation import check_ir
from enabler_utils.models.support import optimum_family

WEIGHT_FORMATS = ("fp32", "fp16", "int8", "int4", "original")
MARKER = "export.json"
NOTES = "export.notes"  # a record of the findings and the command


@dataclass(frozen=True)
class Export(Request[None]):
    preloads = WITH_OPTIMUM

    checkpoint: Path
    weight_format: str
    trust_remote_code: bool
    names: Names
    target: Path

    def perform(self) -> None:
        from enabler_utils.models.export.child import export

        export(self)


@dataclass(frozen=True)
class OwnExport(Export):
    """By the family's exporter, or else by the general one. optimum-intel would patch the reference of its proof."""

    preloads = WITH_TRANSFORMERS


def exported_by_optimum(files: ModelFiles) -> bool:
    """Of a checkpoint, whether optimum-intel can export it. Of an export, whether optimum-intel can run it."""
    if family_of(files.model_type).has("export") or layout_of(files.folder):
        return False
    return bool(optimum_family(files.model_type, files.config.get("transformers_version"), "auto_map" in files.config))


def export_facts(folder: Path) -> dict[str, str]:
    if not (layout := layout_of(folder)):
        command = export_command(folder)
        return {"To export it yourself": command} if command else {}
    worst = max(layout.proof.values(), default=float("nan"))
    return {
        "Exporter": "vlm-enabler's own",
        "Proven against PyTorch": f"before any compression, to {worst:.1g}, on {'; '.join(layout.proof)}",
        "Paged attention": "gives PyTorch's logits too"
        if layout.paged_attention
        else f"cannot be used, so the port must require SDPA: {layout.paged_attention_note}",
    } | ({"Video": f"cannot go through its vision model: {layout.video_note}"} if layout.video_note else {})


def export_findings(folder: Path) -> tuple[str, ...]:
    """What was repaired in this export, or is lost in it, as sentences for the user."""
    return tuple(_notes(folder).get("findings", ()))


def export_warnings(folder: Path) -> tuple[str, ...]:
    """What the exporter's own libraries warned of, which would otherwise stay in the log."""
    return tuple(_notes(folder).get("warnings", ()))


def export_command(folder: Path) -> str | None:
    """The shell command that gives the same export."""
    return _notes(folder).get("command")


def export_edits(folder: Path) -> dict[str, str]:
    """What the user has changed, added or removed in an export of ours."""
    return edits_in(folder, MARKER) if (folder / MARKER).is_file() else {}


def _notes(folder: Path) -> dict[str, Any]:
    """Empty for a folder that is not our export, or that has been edited since."""
    with contextlib.suppress(storage.Corrupt):
        if (folder / MARKER).is_file() and set(export_edits(folder).values()) <= {"added"}:
            return storage.read_record(folder / NOTES)
    return {}


def export_model(
    source: ModelSource,
    target: Path,
    *,
    weight_format: str = "fp32",
    task: str = TASK,
    environment: Environment,
    trust_remote_code: bool = False,
    log: Path,
    by_optimum: bool = True,
) -> Path:
    """The model's IR folder: `target`, or the source itself if it is one. `by_optimum` holds where that can do it."""
    for name, value, choices in (("weight_format", weight_format, WEIGHT_FORMATS), ("task", task, (TASK,))):
        if value not in choices:
            raise BadInput(f"{name} cannot be {value!r}. {suggestion(str(value), choices)}")
    if source.kind == "ir":
        return source.folder
    job = export_job(source, target, weight_format, environment, trust_remote_code, by_optimum)
    if not is_current(job, MARKER):
        check_room(source.files, weight_format, Room.at(job.target))
    online = trust_remote_code or weight_format == "int4"  # some recipes calibrate on a data set
    run_exports([job], environment, log, f"Exporting {source.name} to OpenVINO IR ({weight_format})", online)
    return target


def export_job(
    source: ModelSource,
    target: Path,
    weight_format: str,
    environment: Environment,
    trust_remote_code: bool = False,
    by_optimum: bool = True,
) -> FolderJob:
    check_apart(source.folder, target)
    names = Names.of(source, weight_format)
    key: dict[str, Any] = {
        "source": source.fingerprint(),
        "weight_format": weight_format,
        "task": TASK,
        "versions": environment.versions(),
    }
    if weight_format in ("int8", "int4"):
        key["recipe_of"] = Path(names.model).name if Path(names.model).is_absolute() else names.model
    particulars = {"trust_remote_code": trust_remote_code, "dynamo": os.environ.get("OPENVINO_DYNAMO_EXPORT")}
    key |= {name: value for name, value in particulars.items() if value}
    key |= {} if by_optimum else {"exporter": "enabler"}
    kind = Export if by_optimum and exported_by_optimum(source.files) else OwnExport
    request = partial(kind, source.folder, weight_format, trust_remote_code, names)
    return FolderJob(target.resolve(), key, request, _is_whole)


def _is_whole(folder: Path) -> bool:
    with contextlib.suppress(BadInput):
        check_ir(ModelFiles(folder))
        return True
    return False


def run_exports(
    jobs: Sequence[FolderJob], environment: Environment, log: Path, label: str, online: bool = False
) -> None:
    """Run several exports in one child, which pays for the imports once."""

    def check(folder: Path) -> None:
        try:
            check_ir(ModelFiles(folder))
        except BadInput as error:
            raise Blocked(f"{label} left out files that are needed; see {log}. {error}") from error

    for _, alike in groupby(jobs, lambda job: job.request(job.target).preloads):
        make_folders(list(alike), MARKER, environment.variables(online), log, label, check)
