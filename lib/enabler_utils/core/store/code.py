"""Which of our files a child has run. The child may be the user's own interpreter: standard library only."""

import hashlib
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Generic, NamedTuple

from enabler_utils.core.jobs.protocol import Reply, Request

PACKAGE = Path(__file__).absolute().parents[2]
Code = Mapping[str, str]  # the digest of each file, by a name such as `core/ir/graph.py`

_STARTED = time.time_ns()


class Made(NamedTuple, Generic[Reply]):
    value: Reply
    code: Code


@dataclass(frozen=True)
class Witnessed(Request[Made[Reply]]):
    """A request whose reply comes with the code that the child has loaded by then."""

    request: Request[Reply]

    @property
    def preloads(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.request.preloads

    def perform(self) -> Made[Reply]:
        value = self.request.perform()
        ours = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == PACKAGE.name]
        names = (Path(file).absolute().relative_to(PACKAGE).as_posix() for one in ours if (file := one.__file__))
        return Made(value, {name: _as_imported(name) for name in sorted(names)})


@cache
def _as_imported(name: str) -> str:
    """A file that was saved after this process began may no longer be what it imported."""
    content = _digest(name)
    return "edited" if _STARTED < (PACKAGE / name).stat().st_mtime_ns < time.time_ns() else content


def _digest(name: str) -> str:
    path = PACKAGE / name
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12] if path.is_file() else "absent"


def is_unchanged(code: Code | None) -> bool:
    """False for an entry that does not say what made it."""
    return code is not None and all(_digest(name) == content for name, content in code.items())


def package_code() -> Code:
    """For a result that this process works out itself, and that any of our files may have a part in."""
    files = (path for path in sorted(PACKAGE.rglob("*.*")) if path.suffix != ".pyc" and path.is_file())
    return {name: _digest(name) for name in (path.relative_to(PACKAGE).as_posix() for path in files)}
