"""A port that ships in a family's folder `port/`.

Its files go to the family's folder in GenAI. Those in `port/shared/` go beside GenAI's shared sources, which
`port/shared/edits.toml` changes by anchors.
"""

import tomllib
from dataclasses import replace
from pathlib import Path, PurePosixPath

from enabler_utils.models.registry import family_of
from enabler_utils.port.anchors import Edit
from enabler_utils.port.checkout import VLM_SOURCES
from enabler_utils.port.family import CppFamily
from enabler_utils.port.patch import Draft

SOURCES = str(PurePosixPath(VLM_SOURCES).parent)


def shipped_paths(family: CppFamily) -> list[str]:
    """Every file of the checkout that the port adds or changes, the wiring aside."""
    return sorted({*_sources(family), *(edit.file for edit in shipped_edits(family))})


def add_shipped_support(draft: Draft, family: CppFamily) -> None:
    """Draft all that the port's `classes.hpp` and `classes.cpp` need. A missing anchor raises."""
    for path, source in _sources(family).items():
        if path in family.paths:
            continue
        text = source.read_text(encoding="utf-8")
        if draft.get(path) is None:
            draft[path] = text
        elif draft[path] != text:
            draft.notes.append(f"{path} differs from the shipped one, and is kept. To replace it, delete it.")
    for edit in shipped_edits(family):
        draft[edit.file] = edit.applied_to(draft[edit.file])


def shipped_edits(family: CppFamily) -> list[Edit]:
    folder = shipped_folder(family)
    if folder is None or not (listing := folder / "shared" / "edits.toml").is_file():
        return []
    edits = [Edit(**entry) for entry in tomllib.loads(listing.read_text(encoding="utf-8"))["edit"]]
    return [replace(edit, file=f"{SOURCES}/{edit.file}") for edit in edits]


def shipped_folder(family: CppFamily) -> Path | None:
    home = family_of(family.name)
    return folder if home.port and (folder := home.folder / "port").is_dir() else None


def _sources(family: CppFamily) -> dict[str, Path]:
    if (folder := shipped_folder(family)) is None:
        return {}
    targets = {folder: f"{VLM_SOURCES}/{family.name}", folder / "shared": SOURCES}
    return {f"{to}/{file.name}": file for origin, to in targets.items() for file in sorted(origin.glob("*.[ch]pp"))}
