"""A worker's folder for temporary files."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder, locked while in use. Those that a killed run left behind are removed."""
    parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(parent / "claim.lock"):
        for old in [path for path in parent.iterdir() if path.is_dir()]:
            with contextlib.suppress(OSError):  # which includes the time-out of a lock that is held
                filelock.FileLock(old / "in-use.lock", timeout=0).acquire().lock.release()
                shutil.rmtree(old, ignore_errors=True)
        scratch = Path(tempfile.mkdtemp(dir=parent)).absolute()
        lock = filelock.FileLock(scratch / "in-use.lock", thread_local=False)
        lock.acquire()
    try:
        yield scratch
    finally:
        lock.release()
        shutil.rmtree(scratch, ignore_errors=True)
