"""What users write or change among our files is never deleted."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from enabler_utils.core.progress import announce
from enabler_utils.core.storage import (
    Corrupt,
    file_digest,
    locked,
    read_record,
    read_sealed,
    write_atomically,
    write_record,
)
from enabler_utils.errors import BadInput

_WRITTEN = ".written.json"


def listed_files(folder: Path, marker: str) -> dict[str, str]:
    """The digests of the files that we made, as the folder's marker has them."""
    with suppress(Corrupt, KeyError, TypeError, ValueError):
        return dict(read_record(folder / marker)["files"])
    return {}


def edits_in(folder: Path, marker: str) -> dict[str, str]:
    """Each name that is `changed`, `added` or `removed` since we made the folder."""
    made = listed_files(folder, marker)
    present = {path.name: path for path in folder.iterdir() if path.name != marker} if folder.is_dir() else {}
    edits = {name: "removed" for name in made if name not in present}
    for name, path in present.items():
        if name not in made:
            edits |= {} if is_sealed(path) else {name: "added"}
        elif not path.is_file() or file_digest(path) != made[name]:
            edits[name] = "changed"
    return dict(sorted(edits.items()))


def describe_edits(edits: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({how})" for name, how in edits.items())


def is_sealed(path: Path) -> bool:
    """Whether it is a record with our checksum, which nobody writes by hand."""
    with suppress(Corrupt, BadInput):
        return path.suffix == ".json" and read_sealed(path) is not None
    return False


def set_aside(original: Path, paths: list[Path]) -> None:
    """Moves these files of `original`, which is about to be made again, into a new folder beside it."""
    places = (original.with_name(f"{original.name}.kept-{number}") for number in count(1))
    kept = next(place for place in places if not place.exists())
    kept.mkdir()
    for path in paths:
        path.rename(kept / path.name)
    announce(f"{original} is made again. What was changed or added there is kept in {kept}")


def set_aside_from(original: Path) -> list[Path]:
    return sorted(path for path in original.parent.iterdir() if path.name.startswith(f"{original.name}.kept-"))


def write_editable(path: Path, text: str | bytes | None) -> None:
    """Writes a file that users may edit, or removes it for None. An edited one is set aside first."""
    record, content = path.with_name(_WRITTEN), text.encode("utf-8", "replace") if isinstance(text, str) else text
    with locked(record):
        written = listed_files(path.parent, _WRITTEN)
        if path.is_file() and file_digest(path) != written.get(path.name) and path.read_bytes() != content:
            set_aside(path, [path])
        if content is None:
            path.unlink(missing_ok=True)
        else:
            write_atomically(path, content)
            write_record(record, {"files": written | {path.name: file_digest(path)}})
