"""Folders that a child makes once, and that are kept current."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enabler_utils.core import storage
from enabler_utils.core.jobs.connection import run_jobs
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.store.code import Witnessed, is_unchanged
from enabler_utils.core.store.edits import edits_in, set_aside
from enabler_utils.errors import BadInput


@dataclass(frozen=True)
class FolderJob:
    target: Path
    key: dict[str, Any]  # all that the folder depends on; it is stored in the folder's marker
    request: Callable[[Path], Request[None]]  # given the folder to fill
    is_usable: Callable[[Path], bool] = lambda folder: False  # once its files were edited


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
        made = run_jobs([Witnessed(job.request(folder)) for job, folder in staged], log, label, env) if staged else []
        for (job, folder), (_, code) in zip(staged, made, strict=True):
            check(folder)
            digests = {path.name: storage.file_digest(path) for path in sorted(folder.iterdir()) if path.is_file()}
            storage.write_record(folder / marker, {**job.key, "files": digests, "code": dict(code)})
            if theirs := [name for name, how in edits_in(job.target, marker).items() if how != "removed"]:
                set_aside(job.target, [job.target / name for name in theirs])


def is_current(job: FolderJob, marker: str) -> bool:
    """A folder with the user's changes is theirs, so a change to our code does not outdate it."""
    with suppress(storage.Corrupt, OSError, KeyError):
        record = storage.read_record(job.target / marker)
        _, code = record.pop("files"), record.pop("code", None)
        if storage.digest(record) == storage.digest(job.key):
            is_changed = set(edits_in(job.target, marker).values()) - {"added"}
            return job.is_usable(job.target) if is_changed else is_unchanged(code)
    return False


def check_apart(model: Path, target: Path) -> None:
    """A model folder is never written to, nor replaced along with a folder that holds it."""
    model, target = model.resolve(), target.resolve()
    if target.is_relative_to(model) or model.is_relative_to(target):
        raise BadInput(f"{target} overlaps the model folder {model}, which is never written to. Choose another folder.")
