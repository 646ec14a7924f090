"""What the store holds below a folder, and its removal. A removed entry is simply made again."""

import contextlib
import re
import time
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.storage import Corrupt, locked, read_record
from enabler_utils.core.store.edits import edits_in, is_sealed, listed_files, set_aside
from enabler_utils.core.store.values import SHELVES
from enabler_utils.errors import BadInput

DERIVED_MARKER = "restored.json"
_NAME = re.compile(r"[\w.-]+-([0-9a-f]{20}|[0-9a-f]{8})(\.json)?")
_IN_AN_ENTRY = re.compile(r"tensors\.safetensors|trace\.json|[0-9a-f]{20}(\.npz|-layers-[0-9a-f]{20}\.json)")


@dataclass(frozen=True)
class Entry:
    path: Path
    files: tuple[Path, ...]  # those that are ours. Its record goes last, so that a cut removal can be repeated
    size: int
    idle_days: float


def list_entries(root: Path) -> list[Entry]:
    """Largest first. Other tools use folders of these names too, so only what is provably ours is listed."""
    found = []
    for path in (path for shelf in SHELVES for path in root.glob(f"**/{shelf}/*")):
        files = _files_of(path) if _NAME.fullmatch(path.name) and not path.is_symlink() else []
        if files and (_is_workspace(path.parents[1]) or is_sealed(files[-1])):
            size = sum(file.lstat().st_size for file in files)
            found.append(Entry(path, tuple(files), size, (time.time() - path.stat().st_mtime) / 86400))
    return sorted(found, key=lambda entry: -entry.size)


def _files_of(entry: Path) -> list[Path]:
    if entry.is_file():
        return [entry]
    for marker in (DERIVED_MARKER, "export.json"):
        if made := listed_files(entry, marker):
            ours = (path for path in entry.iterdir() if path.name in made)
            edits = edits_in(entry, marker)
            return [*(path for path in ours if path.is_symlink() or path.name not in edits), entry / marker]
    return sorted(path for path in entry.iterdir() if _IN_AN_ENTRY.fullmatch(path.name))


def keep_foreign_files(trace: Path) -> None:
    """Before its folder is replaced."""
    if trace.is_dir() and (foreign := [path for path in trace.iterdir() if not _IN_AN_ENTRY.fullmatch(path.name)]):
        set_aside(trace, foreign)


def _is_workspace(folder: Path) -> bool:
    with contextlib.suppress(Corrupt, BadInput):
        return read_record(folder / "workspace.json").keys() >= {"model", "origin"}
    return False


def remove_entry(entry: Entry) -> None:
    """A file that someone else has put beside ours stays, and so does its folder."""
    with locked(entry.path):
        for file in entry.files:
            file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            entry.path.rmdir()
