"""Time and peak memory of all that this process starts. Linux only."""

import contextlib
import ctypes
import os
import resource
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

_ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER: a fork server leaves its parent, and must still be counted
GB = 1e9


@dataclass
class Measured:
    seconds: float = 0
    cpu: float = 0  # seconds, of the commands that `run` ran
    peak: int = 0  # bytes resident in all processes together, a shared page counted once
    largest: int = 0  # in any one of them
    private: int = 0  # the peak without mapped files, which the system can drop
    log: str = ""


def _memory(process):
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()[1:]
        return {name: 1024 * int(size) for name, size, _ in map(str.split, lines)}
    return {}


def adopt_orphans():
    ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)


@contextlib.contextmanager
def measuring(memory=True):
    """Reading the memory takes a share of a core, and more from a run with more processes."""
    adopt_orphans()
    measured, done = Measured(), threading.Event()

    def sample():
        while memory and not done.wait(0.3):
            sizes = list(filter(None, map(_memory, psutil.Process().children(recursive=True))))
            measured.peak = max(measured.peak, sum(size["Pss:"] for size in sizes))
            measured.private = max(measured.private, sum(size["Pss_Anon:"] for size in sizes))
            measured.largest = max([measured.largest, *(size["Rss:"] for size in sizes)])

    sampler, started = threading.Thread(target=sample), time.perf_counter()
    sampler.start()
    try:
        yield measured
    finally:
        measured.seconds = time.perf_counter() - started
        done.set()
        sampler.join()


def _cpu_of_ended_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def run(*command, statuses=(0,), echo=False, memory=True, **variables):
    """As from a new shell: with fork servers of its own, and with Python's cache of compiled files."""
    fresh = {
        name: v for name, v in os.environ.items() if name not in ("PYTHONDONTWRITEBYTECODE", "ENABLER_FORK_SERVERS")
    }
    earlier, cpu, started = set(psutil.Process().children(recursive=True)), _cpu_of_ended_children(), time.monotonic()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    words = list(map(str, command))
    with measuring(memory) as measured, subprocess.Popen(words, env=fresh | variables, **streams) as child:
        for line in child.stdout:
            measured.log += line
            if echo:
                held = f"{measured.private / GB:5.1f} GB " * memory
                print(f"{time.monotonic() - started:6.1f} s {held} {line}", end="", flush=True)
    while left := set(psutil.Process().children()) - earlier:
        if psutil.wait_procs(left, 5)[1]:
            break
    measured.cpu = _cpu_of_ended_children() - cpu
    if child.returncode not in statuses:
        sys.exit(f"{command} failed:\n{measured.log[-2000:]}")
    return measured


def run_module(module, *arguments, **options):
    return run(sys.executable, "-m", module, *arguments, **options)


def size_of(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return sum(path.stat().st_size for path in files)


def show(what, ours, baseline, unit):
    print(f"{what}: {ours / baseline:.2f}x ({ours:.1f} {unit} against {baseline:.1f} {unit})", flush=True)
