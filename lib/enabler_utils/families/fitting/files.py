"""The parent's side of a fit: running it, and keeping its file in a workspace."""

import textwrap
from pathlib import Path

from enabler_utils.core.storage import (
    file_digest,
    files_digest,
    locked,
    read_record,
    write_atomically,
    write_record,
)
from enabler_utils.core.store.code import Made, is_unchanged
from enabler_utils.core.store.values import in_child
from enabler_utils.families.fitting.request import Fit, FitFamily
from enabler_utils.models.environment import Environment
from enabler_utils.models.files import ModelFiles

FITTED_FILE = "family.py"


def fit_in_child(files: ModelFiles, environment: Environment, trusted: bool, log: Path) -> Made[Fit]:
    request, label = FitFamily(files.folder, trusted), "Fitting blocks to the reference's processor"
    return in_child(request, log, label, environment.variables(trusted))


def with_header(fit: Fit) -> str:
    printable = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in fit.findings.lines())
    lines = (textwrap.fill(line, 118, initial_indent="# ", subsequent_indent="#     ") for line in printable)
    about = '"""A family for the prototype. Pass this file as `family_file`. Any method can be overridden."""'
    return "\n".join([about, "", *lines, "", fit.code])


def fitted_file(files: ModelFiles, environment: Environment, trusted: bool, workspace: Path) -> Path:
    """Fitted anew when the model's description or our blocks change, unless the user has edited it."""
    path, record = workspace / FITTED_FILE, workspace / "family.json"
    described = [*files.folder.glob("*.json"), *files.folder.glob("*.jinja"), *files.ir_parts.values()]
    key = files_digest(described)
    with locked(workspace / "family.lock"):
        known = read_record(record) if record.is_file() else {}
        is_current = known.get("key") == key and is_unchanged(known.get("code"))
        if not path.is_file() or (known.get("file") == file_digest(path) and not is_current):
            fit, code = fit_in_child(files, environment, trusted, workspace / "logs" / "fit.log")
            write_atomically(path, with_header(fit))
            write_record(
                record, {"key": key, "code": code, "file": file_digest(path), "open": fit.findings.unexplained}
            )
    return path


def fit_remarks(path: Path) -> list[str]:
    """What a report must say of a family that nobody wrote."""
    known = read_record(record) if (record := path.with_suffix(".json")).is_file() else {}
    if known.get("file") != file_digest(path):
        return [f"The prototype runs your edit of {path}. Delete that file to have the family worked out again."]
    return [
        f"No family ships for this model, so one was worked out from its processor: {path}. You may edit it.",
        *(f"The fit of the family left this unexplained: {item}" for item in known["open"]),
    ]
