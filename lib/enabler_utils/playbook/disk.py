"""The traces in an output folder by size, and their removal. A removed trace is simply computed again."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.storage import Corrupt, locked, read_record


@dataclass(frozen=True)
class StoredTrace:
    folder: Path
    probe: str
    size: int
    idle_days: float


def list_traces(output_dir: Path) -> list[StoredTrace]:
    """Largest first."""
    found = []
    for record in output_dir.glob("**/traces/*/trace.json"):
        folder = record.parent
        if folder.name.startswith("."):  # still being written
            continue
        try:
            probe = str(read_record(record).get("probe"))
        except Corrupt:
            probe = "(damaged)"
        size = sum(path.stat().st_size for path in folder.iterdir())
        found.append(StoredTrace(folder, probe, size, (time.time() - folder.stat().st_mtime) / 86400))
    return sorted(found, key=lambda trace: -trace.size)


def remove_trace(trace: StoredTrace) -> None:
    with locked(trace.folder):
        shutil.rmtree(trace.folder, ignore_errors=True)
