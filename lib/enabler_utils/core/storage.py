"""Files that are whole or absent, never half written, and the digests that tell when they have changed."""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from enabler_utils.core.progress import announce
from enabler_utils.errors import BadInput, Blocked

FORMAT_VERSION = 2
LOGS_VARIABLE = "ENABLER_LOGS"
_HASH_AGAIN_BELOW_BYTES = 1 << 20
_SETTLED_SECONDS = 2  # a file younger than the coarsest file-system clock can change without its times changing


class Corrupt(Exception):
    """A stored file is damaged. Callers make it again."""


def cache_dir() -> Path:
    """The folder of what all runs share: side environments and digests."""
    return Path(os.environ.get("ENABLER_CACHE") or platformdirs.user_cache_dir("vlm-enabler")).absolute()


def log_file(workspace: Path, name: str) -> Path:
    """In the model's folder, unless this process shares that with others and was given a folder of its own."""
    return Path(os.environ.get(LOGS_VARIABLE) or workspace / "logs") / f"{name}.log"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain a failure to write into the cache, which is a folder that the user has never named."""
    try:
        yield
    except OSError as error:
        if not path.absolute().is_relative_to(cache_dir()):
            raise
        raise Blocked(
            f"The cache {cache_dir()} cannot be written to ({error.strerror}). "
            "Set ENABLER_CACHE to a folder that you can write to and that has room."
        ) from error


def safe_name(text: str) -> str:
    """One path component made from untrusted text."""
    name = re.sub(r"[^\w.-]+", "_", text).strip(".")[:80] or "_"
    return f"_{name}" if re.fullmatch(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name) else name


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")  # process ids repeat from host to host
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content.encode("utf-8", "replace") if isinstance(content, str) else content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format_version": FORMAT_VERSION, **record}, indent=1, default=str) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    """What `write_record` stored. Raises `Corrupt` for a missing or damaged file, `BadInput` for a newer format."""
    try:
        record = json.loads(path.read_bytes())
        version = int(record.pop("format_version"))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Corrupt(f"{path} cannot be read: {error}") from error
    if version > FORMAT_VERSION:
        raise BadInput(
            f"{path} has format version {version}, and this vlm-enabler reads up to {FORMAT_VERSION}. "
            "Upgrade vlm-enabler, or choose another output folder."
        )
    return record


def write_sealed(path: Path, record: dict[str, Any]) -> None:
    """A record with a checksum, for those that a verdict rests on."""
    plain = json.loads(json.dumps(record, default=str))
    write_record(path, {**plain, "checksum": digest(plain)})


def read_sealed(path: Path) -> dict[str, Any]:
    record = read_record(path)
    if record.pop("checksum", None) != digest(record):
        raise Corrupt(f"{path} does not have its recorded checksum")
    return record


@contextmanager
def staged_folder(final: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `final` only if the block finishes. Callers hold a lock on `final`."""
    staging = final.with_name(f".{final.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    with writing(staging):
        staging.mkdir(parents=True)
    try:
        yield staging
        if final.exists():
            # Renamed first: a kill halfway through the removal must not leave a folder that looks finished.
            old = final.with_name(f".{final.name}.old")
            shutil.rmtree(old, ignore_errors=True)
            shutil.rmtree(final.rename(old), ignore_errors=True)
        staging.rename(final)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes away from `path`. The system frees the lock if its holder is killed."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path.absolute().with_name(f".{path.name}.lock"), is_singleton=True)
        try:
            lock.acquire(timeout=0.2)
        except filelock.Timeout:
            announce(f"Waiting for another run that is using {path}")
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def digest(value: Any) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    """SHA-256 of the content. That of a large file is remembered until its size, inode or either time changes."""
    status = path.stat()
    if status.st_size < _HASH_AGAIN_BELOW_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    identity = (path.resolve(), status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    memo = cache_dir() / "digests" / digest(identity)
    with suppress(OSError):
        if len(known := memo.read_text()) == 64:
            return known
    settled = time.time() - max(status.st_mtime, status.st_ctime) > _SETTLED_SECONDS
    with path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    if settled:
        with suppress(Blocked):  # without the cache it is only slower
            write_atomically(memo, content)
    return content


def files_digest(paths: Iterable[Path]) -> str:
    """One digest of the names and contents of several files, wherever they lie."""
    return digest(sorted((path.name, file_digest(path)) for path in paths))
