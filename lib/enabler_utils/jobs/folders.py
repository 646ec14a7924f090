"""Folders that a child makes once, and that are kept current."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enabler_utils import storage
from enabler_utils.errors import BadInput
from enabler_utils.jobs.connection import run_jobs
from enabler_utils.jobs.protocol import Request


@dataclass(frozen=True)
class FolderJob:
    target: Path
    key: dict[str, Any]  # all that the folder depends on; it is stored in the folder's marker
    request: Callable[[Path], Request[None]]  # given the folder to fill


def make_folders(
    jobs: Sequence[FolderJob],
    marker: str,
    env: Mapping[str, str] | None,
    log: Path,
    label: str,
    check: Callable[[Path], None] = lambda folder: None,
) -> None:
    """Make, in one child, each job's folder that is absent, stale or damaged. `check` may refuse a new one."""
    stale = sorted((job for job in jobs if not is_current(job, marker)), key=lambda job: job.target)
    with ExitStack() as stack:
        for job in stale:
            stack.enter_context(storage.locked(job.target))
        # Whoever held a lock may have made the folder meanwhile.
        staged = [
            (job, stack.enter_context(storage.staged_folder(job.target)))
            for job in stale
            if not is_current(job, marker)
        ]
        if staged:
            run_jobs([job.request(folder) for job, folder in staged], log, label, env)
        for job, folder in staged:
            check(folder)
            digests = {path.name: storage.file_digest(path) for path in sorted(folder.iterdir()) if path.is_file()}
            storage.write_record(folder / marker, {**job.key, "files": digests})


def is_current(job: FolderJob, marker: str) -> bool:
    try:
        record = storage.read_record(job.target / marker)
        digests = record.pop("files")
        return storage.digest(record) == storage.digest(job.key) and all(
            storage.file_digest(job.target / name) == expected for name, expected in digests.items()
        )
    except (storage.Corrupt, OSError, KeyError, AttributeError):
        return False


def check_apart(model: Path, target: Path) -> None:
    """A model folder is never written to, nor replaced along with a folder that holds it."""
    model, target = model.resolve(), target.resolve()
    if target.is_relative_to(model) or model.is_relative_to(target):
        raise BadInput(f"{target} overlaps the model folder {model}, which is never written to. Choose another folder.")
