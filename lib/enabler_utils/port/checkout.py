"""A git checkout of openvino.genai. Nothing here writes to it."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.storage import digest, file_digest
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.port.changes import Change, decode, encode, uses_crlf

SOURCES = "src/cpp/src"
VLM_SOURCES = f"{SOURCES}/visual_language"
TYPE_NAMES = f"{VLM_SOURCES}/vlm_config.cpp"
TYPE_NAME_ENTRY = re.compile(r'^[ \t]*\{\s*"((?:[^"\\\n]|\\.)*)"\s*,\s*VLMModelType::(\w+)\s*\}', re.MULTILINE)

_MAIN_BRANCHES = (("upstream/master", "origin/HEAD", "origin/master", "origin/main"), ("master", "main"))


def missing_anchor(path: str, anchor: str) -> BadInput:
    return BadInput(
        f"The checkout's layout has moved: {path} lacks {anchor}. Nothing was changed. "
        "Use a checkout that has it, or make this edit by hand."
    )


@dataclass(frozen=True)
class Checkout:
    root: Path

    @classmethod
    def open(cls, path: str | Path) -> "Checkout":
        checkout = cls(Path(path).expanduser().resolve())
        fix = "Set genai_checkout to the top folder of a git clone of openvino.genai."
        if not checkout.root.is_dir():
            raise BadInput(f"genai_checkout {str(path)!r} is not a folder. {fix}")
        if not (checkout.root / VLM_SOURCES).is_dir():
            raise BadInput(f"genai_checkout {str(path)!r} has no {VLM_SOURCES}. {fix}")
        if prefix := checkout.git("rev-parse", "--show-prefix").strip():
            raise BadInput(f"genai_checkout {str(path)!r} is the folder {prefix} of another repository. {fix}")
        if not checkout.try_git("rev-parse", "--verify", "--quiet", "HEAD"):
            raise BadInput(f"genai_checkout {str(path)!r} has no commit. {fix}")
        return checkout

    def git(self, *arguments: str) -> str:
        # Inside a git hook, these would point at another repository.
        env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
        try:
            done = subprocess.run(["git", "-C", str(self.root), *arguments], capture_output=True, env=env, check=False)
        except FileNotFoundError:
            raise Blocked("git is needed to work on genai_checkout. Install it, and put it on PATH.") from None
        if done.returncode:
            reason = done.stderr.decode("utf-8", "replace").strip()
            raise BadInput(f"genai_checkout {self.root} is not a usable git clone: git {arguments[0]} says: {reason}")
        return decode(done.stdout)

    def try_git(self, *arguments: str) -> str | None:
        """Git's answer, or None where it refuses."""
        try:
            return self.git(*arguments)
        except BadInput:
            return None

    @property
    def commit(self) -> str:
        return self.git("rev-parse", "HEAD").strip()

    @property
    def families(self) -> dict[str, str]:
        """Each `model_type` that the working tree knows, with its `VLMModelType`."""
        families = dict(TYPE_NAME_ENTRY.findall(self.read(TYPE_NAMES) or ""))
        if not families:
            raise missing_anchor(TYPE_NAMES, 'the map of {"model_type", VLMModelType::NAME} entries')
        return families

    @property
    def upstream_families(self) -> dict[str, str]:
        """Those that GenAI had before the user's branch began."""
        names = self.try_git("cat-file", "blob", f"{self.branch_point()}:{TYPE_NAMES}")
        return dict(TYPE_NAME_ENTRY.findall(names or ""))

    def read(self, path: str) -> str | None:
        file = self.root / path
        return decode(file.read_bytes()) if file.is_file() else None

    @property
    def why_unformatted(self) -> list[str]:
        lacks_it = (self.root / ".clang-format").is_file() and not shutil.which("clang-format")
        return ["clang-format is not on PATH, so the C++ is not in GenAI's style. Install it, and rerun."] * lacks_it

    def formatted(self, path: str, source: str) -> str:
        """C++ in the checkout's own style."""
        if not ((self.root / ".clang-format").is_file() and shutil.which("clang-format")):
            return source
        command = ["clang-format", "--style=file", f"--assume-filename={self.root / path}"]
        for _ in range(3):  # a line that it breaks can change how it aligns the next
            done = subprocess.run(command, input=encode(source), capture_output=True, check=False)
            if done.returncode:
                raise Blocked(f"clang-format fails on {path}: {decode(done.stderr).strip()[:300]}")
            if source == (source := decode(done.stdout)):
                break
        return source

    def branch_point(self) -> str:
        """The commit from which a pull request would start, so that committed work is reviewed too."""
        for branches in _MAIN_BRANCHES:
            bases = [base.strip() for branch in branches if (base := self.try_git("merge-base", "HEAD", branch))]
            if bases:
                return min(bases, key=lambda base: int(self.git("rev-list", "--count", f"{base}..HEAD")))
        return self.commit

    def changed_paths(self, since: str = "HEAD", under: Sequence[str] = (".",)) -> list[str]:
        """Files that differ from a commit, new ones included and ignored ones not."""
        tracked = self.git(
            "diff", "--name-only", "--no-renames", "--ignore-submodules=dirty", "-z", since, "--", *under
        )
        new = self.git("ls-files", "--others", "--exclude-standard", "-z", "--", *under)
        return sorted(set(filter(None, (tracked + new).split("\0"))))

    def change(self, path: str, since: str = "HEAD") -> Change:
        before, after = self.try_git("cat-file", "blob", f"{since}:{path}"), self.read(path)
        if before and after and uses_crlf(after) and "\r" not in before:  # converted on checkout, as on Windows
            before = before.replace("\n", "\r\n")
        return Change(path, before, after)

    def fingerprint(self, under: str = ".") -> str:
        """A digest of the commit and of all uncommitted content below a folder."""
        files = {path: self.root / path for path in self.changed_paths(under=[under])}
        return digest([self.commit, {path: file.is_file() and file_digest(file) for path, file in files.items()}])
