"""A port that ships in a family's folder `port/`.

Its files go to the family's folder in GenAI. What it changes in GenAI's engine lies in `port/shared/`: new sources,
their tests in `tests/`, and `edits.toml`, which changes the shared sources by anchors. That is a patch of its own.
"""

import tomllib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from enabler_utils.core.store.edits import write_editable
from enabler_utils.errors import BadInput
from enabler_utils.models.registry import family_of
from enabler_utils.port.anchors import Edit, read_edits
from enabler_utils.port.changes import Change, patch_bytes, uses_crlf
from enabler_utils.port.checkout import SOURCES, VLM_SOURCES
from enabler_utils.port.family import CppFamily
from enabler_utils.port.patch import Draft

ENGINE_PATCH = "genai-engine.patch"


def shipped_paths(family: CppFamily) -> list[str]:
    """Every file of the checkout that the port adds or changes, the wiring aside."""
    return sorted({*_sources(family), *(edit.file for edit in shipped_edits(family))})


def add_shipped_support(draft: Draft, family: CppFamily) -> None:
    """Draft all that the port's `classes.hpp` and `classes.cpp` need. A missing anchor raises."""
    for path, source in _sources(family).items():
        if path in family.paths:
            continue
        text = draft.checkout.formatted(path, source.read_text(encoding="utf-8"))
        if draft.get(path) is None:
            draft[path] = text
        elif draft[path] != text:
            draft.notes.append(f"{path} differs from the shipped one, and is kept. To replace it, delete it.")
    draft.edit(shipped_edits(family))


def without_engine(family: CppFamily, changes: list[Change], folder: Path, notes: list[str]) -> list[Change]:
    """Writes the changes to the engine as a patch that goes first, and returns those that follow it."""
    if not (edits := shipped_edits(family)):
        return changes
    own = {path for path in _sources(family) if not path.startswith(VLM_SOURCES)}
    between = [change.after if change.path in own else _edited(change, edits) for change in changes]
    first = [replace(one, after=text) for one, text in zip(changes, between, strict=True) if text != one.before]
    write_editable(folder / ENGINE_PATCH, patch_bytes(first) or None)
    if first:
        notes.append(f"The changes to GenAI's engine, with their tests, are in {ENGINE_PATCH}. It goes first.")
    return [replace(one, before=text) for one, text in zip(changes, between, strict=True) if text != one.after]


def _edited(change: Change, edits: list[Edit]) -> str | None:
    """A file as it was, with only those of the edits that it has now."""
    if change.before is None or change.after is None:
        return change.before
    text, now = change.before.replace("\r\n", "\n"), change.after.replace("\r\n", "\n")
    for edit in (edit for edit in edits if edit.file == change.path):
        with suppress(BadInput):
            text = edit.applied_to(text) if edit.applied_to(now) == now else text
    return text.replace("\n", "\r\n") if uses_crlf(change.before) else text


def shipped_edits(family: CppFamily) -> list[Edit]:
    folder = shipped_folder(family)
    if folder is None or not (listing := folder / "shared" / "edits.toml").is_file():
        return []
    return read_edits(tomllib.loads(listing.read_text(encoding="utf-8"))["edit"])


def shipped_folder(family: CppFamily) -> Path | None:
    home = family_of(family.name)
    return folder if home.port and (folder := home.folder / "port").is_dir() else None


def _sources(family: CppFamily) -> dict[str, Path]:
    if (folder := shipped_folder(family)) is None:
        return {}
    targets = {folder: f"{VLM_SOURCES}/{family.name}", folder / "shared": SOURCES, folder / "shared/tests": "tests/cpp"}
    return {f"{to}/{file.name}": file for origin, to in targets.items() for file in sorted(origin.glob("*.[ch]pp"))}
