"""The folder of a reproduction. It is meant to be sent, so it holds only what we wrote, and no path of this machine."""

import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from enabler_utils.core import storage
from enabler_utils.errors import BadInput
from enabler_utils.models.source.validation import describes_model, is_ir_file

MARKER = ".reproduction.json"
_OUR_RECORDS = ("twin.json", "export.json")
# Libraries note where they loaded a model from. Each pattern's first group stays, and the path after it goes.
_SOURCE_IN_JSON = re.compile(rb'("(?:\w*name_or_path|\w+_file|model_id|\w+_dir)":\s*")(?:/|[A-Za-z]:\\)(?:[^"\\]|\\.)*')
_SOURCE_IN_XML = re.compile(rb'(<(?:\w*name_or_path|\w+_file|model_id|\w+_dir) value=")(?:/|[A-Za-z]:\\)[^"]*')


def _files_in(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def check_target(folder: Path, models: Iterable[Path] = ()) -> list[Path]:
    """The files of an earlier reproduction there, which may go. Raises if the folder holds anything else."""
    for model in models:
        if folder.resolve().is_relative_to(model.resolve()):
            raise BadInput(f"{folder} lies inside the model's folder, which is never written to. Choose another.")
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise BadInput(f"{nearest} is a file. Give a new or empty folder for the reproduction.")
    present, written = _files_in(folder), {}
    with suppress(storage.Corrupt, KeyError):
        written = {**storage.read_sealed(folder / MARKER)["files"], MARKER: storage.file_digest(folder / MARKER)}
    for name in present:
        if name not in written or (folder / name).is_symlink() or storage.file_digest(folder / name) != written[name]:
            raise BadInput(
                f"{folder} holds {name}, which {'was edited' if name in written else 'is no part of a reproduction'} "
                "and is never overwritten. Give a new or empty folder."
            )
    return [folder / name for name in present]


def publish(staging: Path, folder: Path) -> None:
    """File by file, since a shell may stand in the folder."""
    names = _files_in(staging)
    storage.write_sealed(staging / MARKER, {"files": {name: storage.file_digest(staging / name) for name in names}})
    try:
        for path in sorted(check_target(folder), key=lambda path: path.name == MARKER):
            path.unlink()
            if path.parent != folder and not any(path.parent.iterdir()):
                path.parent.rmdir()
        for name in (MARKER, *names):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staging / name, folder / name)
    except OSError as error:
        raise BadInput(f"{folder} cannot be written to ({error.strerror}). Choose another folder.") from error


def copy_model(source: Path, target: Path) -> None:
    target.mkdir()
    for path in source.iterdir():
        is_needed = describes_model(path.name) or is_ir_file(path.name) or path.suffix == ".safetensors"
        if not is_needed or path.name in _OUR_RECORDS or not path.is_file():
            continue
        if path.suffix == ".xml" or path.name.endswith("config.json"):
            pattern = _SOURCE_IN_XML if path.suffix == ".xml" else _SOURCE_IN_JSON
            (target / path.name).write_bytes(pattern.sub(rb"\1", path.read_bytes()))
        else:
            shutil.copyfile(path, target / path.name)
