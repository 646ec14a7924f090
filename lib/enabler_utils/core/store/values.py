"""Entries that JSON can hold."""

import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from enabler_utils.core.jobs.connection import run_jobs
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.storage import Corrupt, digest, read_sealed, write_sealed
from enabler_utils.core.store.code import Made, Witnessed, is_unchanged
from enabler_utils.errors import Blocked

T = TypeVar("T")
TRACES, ANSWERS, FACTS, DERIVED = SHELVES = ("traces", "answers", "facts", "restored")  # folders of a workspace


def place_of(root: Path, shelf: str, name: str, key: object) -> Path:
    """`key` is all that the entry depends on, besides our code."""
    return root / shelf / f"{name}-{digest(key)}"


def remembered(place: Path, kind: Any, make: Callable[[], Made[T]], lasts: Callable[[T], object] = lambda _: True) -> T:
    """The stored value of the type `kind`, or else a new one. One that may have been bad luck must not last."""
    path, as_json = place.with_name(f"{place.name}.json"), TypeAdapter(kind)
    with suppress(Corrupt, KeyError, ValidationError):
        if is_unchanged((record := read_sealed(path))["code"]):
            touch(path)
            return as_json.validate_python(record["value"])
    value, code = make()
    if lasts(value):
        with suppress(Blocked):  # without the user's cache it is only slower
            write_sealed(path, {"value": as_json.dump_python(value), "code": dict(code)})
    return value


def in_child(
    request: Request[T], log: Path, label: str, env: Mapping[str, str] | None = None, timeout: float = math.inf
) -> Made[T]:
    return run_jobs([Witnessed(request)], log, label, env, timeout)[0]


def touch(entry: Path) -> None:
    """Pruning goes by last use."""
    with suppress(OSError):
        os.utime(entry)
