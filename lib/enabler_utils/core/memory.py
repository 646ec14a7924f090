"""The memory that this process may use: the machine's, within the limit of its container."""

import contextlib
import math
from pathlib import Path

import psutil

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def _container_limit() -> float:
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            return int(path.read_text())
    return math.inf


def total_memory() -> float:
    """In bytes, with swap."""
    return min(psutil.virtual_memory().total, _container_limit()) + psutil.swap_memory().total


def free_memory() -> float:
    """In bytes. A limit on the address space, as `ulimit -v` sets, counts too."""
    limits = [psutil.virtual_memory().available, _container_limit()]
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap)
    return min(limits)
