"""The state of an installed library: its version, and whatever has been changed since it was installed."""

import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from enabler_utils.core.storage import digest, file_digest

ABSENT = "not installed"
# The libraries whose Python source people edit to enable a model, and the package that each fills.
_PACKAGES = {
    "optimum-intel": "optimum",
    "optimum": "optimum",
    "transformers": "transformers",
    "nncf": "nncf",
    "timm": "timm",
    "openvino-tokenizers": "openvino_tokenizers",
}


class _Install(NamedTuple):
    version: str
    folder: Path | None = None  # the site-packages that holds it
    finished_ns: int = 0
    checkout: Path | None = None  # that of an editable install


def library_state(name: str, python_path: Sequence[Path] = ()) -> str:
    """Such as `2.2.0`, or `2.2.0+edited.1a2b3c4d`, as a child that searches `python_path` first would import it."""
    version = _install(name, python_path).version
    edits = _edits(_PACKAGES[name], python_path) if name in _PACKAGES else []
    return version + (f"+edited.{digest(edits)[:8]}" if edits else "")


def _edits(package: str, python_path: Sequence[Path]) -> list[tuple[str, str]]:
    """The digest of each source file that is not as an installer left it: all of a checkout's, and any newer one."""
    installs = [_install(name, python_path) for name, filled in _PACKAGES.items() if filled == package]
    spec = PathFinder.find_spec(package, list(map(str, python_path))) or importlib.util.find_spec(package)
    roots = set(map(Path, (spec and spec.submodule_search_locations) or []))
    # A running kernel does not see an editable install that was made after it started. Its children do.
    roots |= {found.checkout / layout / package for found in installs if found.checkout for layout in ("", "src")}
    edits = []
    for root in filter(Path.is_dir, roots):
        finished = max((found.finished_ns for found in installs if found.folder == root.parent), default=-1)
        edited = (Path(entry) for entry in _sources(str(root)) if entry.stat().st_mtime_ns > finished)
        edits += [(path.relative_to(root).as_posix(), file_digest(path)) for path in edited]
    return sorted(edits)


def _sources(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:  # several times quicker than Path.rglob, and every trace waits for it
        for entry in entries:
            if entry.name.endswith(".py") and entry.is_file():
                yield entry
            elif entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
                yield from _sources(entry.path)


def _install(name: str, python_path: Sequence[Path]) -> _Install:
    search = (*map(str, python_path), *sys.path)
    # These times change when a package is installed or removed, even under a kernel that keeps running.
    times = (Path(entry).stat().st_mtime_ns for entry in search if entry.endswith("-packages") and Path(entry).is_dir())
    return _read_install(name, search, tuple(times))


@cache
def _read_install(name: str, search: tuple[str, ...], _times: tuple[int, ...]) -> _Install:
    found = next(iter(metadata.distributions(name=name, path=list(search))), None)
    if found is None:
        return _Install(ABSENT)
    origin = json.loads(found.read_text("direct_url.json") or "{}")
    # An install from git, a folder or an archive keeps its version from one content to the next.
    editable = origin.get("dir_info", {}).get("editable")
    contents = found.read_text("RECORD") or ""
    version = found.version + (f"+{digest(contents)[:8]}" if origin and not editable else "")
    folder = Path(str(found.locate_file("")))
    record = next((line.partition(",")[0] for line in contents.splitlines() if ".dist-info/RECORD," in line), "")
    finished = (folder / record).stat().st_mtime_ns if record else -1  # the last file that an installer writes
    return _Install(version, folder, finished, Path(url2pathname(urlsplit(origin["url"]).path)) if editable else None)
