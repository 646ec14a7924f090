"""The corrected folder. It shares nothing with the original that an edit of either could reach."""

import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from enabler_utils.diagnosis.mend import Files
from enabler_utils.errors import BadInput, Blocked

_STAGING = ".repair.partial"
_CLONE = 0x40049409  # Linux's FICLONE


def check_target(target: Path, models: Iterable[Path], output_dir: Path) -> None:
    place = target.resolve()
    for model in models:
        if place.is_relative_to(model.resolve()):
            raise BadInput(f"{target} lies in the model's folder {model}, which is never written to. Choose another.")
    if output_dir.resolve().is_relative_to(place):
        raise BadInput(f"The results would go into {target} too. Give another folder for the repair or for the output.")
    if not (nearest := next(path for path in (place, *place.parents) if path.exists())).is_dir():
        raise BadInput(f"{nearest} is a file. Give a new or empty folder for the repair.")
    _check_empty(target)


def _check_empty(target: Path) -> None:
    if target.is_dir() and (held := next((path.name for path in target.iterdir() if path.name != _STAGING), None)):
        raise BadInput(f"{target} holds {held}, and is never overwritten. Give a new or empty folder for the repair.")


def _clone_or_copy(source: str, target: str) -> None:
    """A clone shares its blocks only until one side writes, which a link would not."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), Path(source).open("rb") as old, Path(target).open("wb") as new:
            fcntl.ioctl(new, _CLONE, old.fileno())
            return
    shutil.copyfile(source, target)


def write_copy(source: Path, files: Files, target: Path) -> None:
    """With `files` in the place of its own. Hidden entries, such as a download's cache, stay behind."""
    staging = target / _STAGING  # inside, since the folder may be a mount point or a shell's own
    try:
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        for path in (path for path in source.iterdir() if not path.name.startswith(".") and path.name not in files):
            if path.is_dir():
                shutil.copytree(path, staging / path.name, copy_function=_clone_or_copy)
            elif path.is_file():
                _clone_or_copy(str(path), str(staging / path.name))
        for name, content in files.items():
            if content is not None:
                (staging / name).write_bytes(content)
        _check_empty(target)
        for path in list(staging.iterdir()):
            path.rename(target / path.name)
    except OSError as error:
        raise Blocked(f"The repair cannot be written to {target}: {error}. Choose another folder.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
