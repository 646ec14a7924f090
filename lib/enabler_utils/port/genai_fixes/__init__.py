"""Fixes for faults of GenAI itself. Each TOML file here holds one: when it fits, its edits and its regression test."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from enabler_utils.errors import BadInput
from enabler_utils.port.anchors import Edit, read_edits
from enabler_utils.port.checkout import SOURCES, Checkout
from enabler_utils.port.patch import Draft, Patch

TESTS = "tests/python_tests/test_vlm_regressions.py"
_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Fix:
    name: str
    title: str
    shows_as: Sequence[str]  # each a cause, or "stage/cause"
    edits: Sequence[Edit]
    test: str
    families: Sequence[str]  # none for a fix of shared code
    new_files: Mapping[str, str]

    @property
    def causes(self) -> list[str]:
        return [form.rpartition("/")[2] for form in self.shows_as]

    @property
    def paths(self) -> list[str]:
        return [*(edit.file for edit in self.edits), *self.new_files, TESTS]

    def may_mend(self, model_type: str, stage: str, cause: str) -> bool:
        is_seen = cause in self.shows_as or f"{stage}/{cause}" in self.shows_as
        return is_seen and (not self.families or model_type in self.families)

    def add_to(self, draft: Draft) -> None:
        """All of it, or nothing if an anchor is missing."""
        texts = {path: text for path, text in self.new_files.items() if draft.get(path) is None}
        for edit in self.edits:
            texts[edit.file] = edit.applied_to(texts.get(edit.file) or draft[edit.file])
        if all(draft.get(path) == text for path, text in texts.items()) and self.test not in (draft.get(TESTS) or ""):
            raise BadInput("The checkout has this change already. Compare with a build of it, by genai_build.")
        tests = draft.get(TESTS) or (_FOLDER / "test_head.py.txt").read_text(encoding="utf-8")
        for path, text in {**texts, TESTS: tests if self.test in tests else f"{tests}\n\n{self.test}"}.items():
            draft[path] = text


@cache
def all_fixes() -> tuple[Fix, ...]:
    def read(path: Path) -> Fix:
        said = tomllib.loads(path.read_text(encoding="utf-8"))
        edits = read_edits(said["edit"])
        new_files = {f"{SOURCES}/{name}": text for name, text in said.get("new_files", {}).items()}
        return Fix(path.stem, said["title"], said["shows_as"], edits, said["test"], said.get("families", ()), new_files)

    return tuple(map(read, sorted(_FOLDER.glob("*.toml"))))


def write_patch(checkout: Checkout, fixes: Sequence[Fix], target: Path, *, apply: bool) -> tuple[Patch, list[Fix]]:
    """With the fixes that it holds. One that does not fit the checkout is among its problems."""
    draft, drafted, problems = Draft(checkout), [], []
    for fix in fixes:
        try:
            fix.add_to(draft)
            drafted.append(fix)
        except BadInput as error:
            problems.append(f"{fix.name}: {error}")
    concerned = [path for fix in drafted for path in fix.paths] or [TESTS]
    return draft.finish(target, concerned, apply=apply, problems=problems), drafted
