"""What an IR cannot show of the checkpoint that it came from. Our own exports keep a note of it."""

from contextlib import suppress
from pathlib import Path

from enabler_utils.core import storage
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.twin import twin_origin
from enabler_utils.verdict.audit.findings import ADAPTER, Audit

_NOTE = ".origin.json"  # hidden, so that it is no part of the export's content
_EXAMPLE_MARKER = ".example.json"


def has_random_weights(files: ModelFiles) -> bool:
    """As far as it is known: an example, a twin, or our export of either."""
    is_built = twin_origin(files.folder) is not None or (files.folder / _EXAMPLE_MARKER).is_file()
    return is_built or noted_origin(files).random_weights


def note_origin(export: ModelFiles, audit: Audit) -> None:
    """Keeps the findings that are now built into the export's weights."""
    findings = tuple(finding for finding in audit.findings if finding.cause != "ignored_setting")
    kept = Audit(findings, random_weights=audit.random_weights)
    if kept != noted_origin(export):
        record = {"weights": _weights(export.folder), "audit": ADAPTER.dump_python(kept, mode="json")}
        storage.write_sealed(export.folder / _NOTE, record)


def noted_origin(export: ModelFiles) -> Audit:
    with suppress(storage.Corrupt, KeyError, ValueError):
        record = storage.read_sealed(export.folder / _NOTE)
        if record["weights"] == _weights(export.folder):
            return ADAPTER.validate_python(record["audit"])
    return Audit()


def _weights(folder: Path) -> str:
    return storage.files_digest(folder.glob("openvino_*_model.bin"))
