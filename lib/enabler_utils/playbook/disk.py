"""The traces in an output folder by size, and their removal. A removed trace is simply computed again."""

import contextlib
import re
import time
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.errors import BadInput
from enabler_utils.storage import Corrupt, locked, read_record, read_sealed

_NAME = re.compile(r"[a-z][a-z-]*-[0-9a-f]{20}")  # a runner and a key
_FILES = ("tensors.safetensors", "trace.json")  # the record goes last, so that a cut removal can be repeated


@dataclass(frozen=True)
class StoredTrace:
    folder: Path
    probe: str
    size: int
    idle_days: float


def list_traces(output_dir: Path) -> list[StoredTrace]:
    """Those that we wrote, largest first. Other tools use the names `traces` and `trace.json` too."""
    found = []
    for record in output_dir.glob("**/traces/*/trace.json"):
        folder = record.parent
        if _NAME.fullmatch(folder.name) and not folder.is_symlink() and (probe := _probe_of(record)) is not None:
            size = sum(path.stat().st_size for name in _FILES if (path := folder / name).is_file())
            found.append(StoredTrace(folder, probe, size, (time.time() - folder.stat().st_mtime) / 86400))
    return sorted(found, key=lambda trace: -trace.size)


def _probe_of(record: Path) -> str | None:
    """None unless the record carries our checksum, or else lies in a workspace of ours."""
    with contextlib.suppress(Corrupt, BadInput, KeyError):
        try:
            return str(read_sealed(record)["probe"])
        except Corrupt:
            if read_record(record.parents[2] / "workspace.json").keys() >= {"model", "origin"}:
                return "(damaged)"
    return None


def remove_trace(trace: StoredTrace) -> None:
    """A file that someone else has put beside ours stays, and so does its folder."""
    with locked(trace.folder):
        for name in _FILES:
            (trace.folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            trace.folder.rmdir()
