"""Wall time and peak memory of whatever this process's children do."""

import contextlib
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import psutil


@dataclass
class Measured:
    seconds: float = 0
    peak: int = 0  # bytes resident in all children together
    largest: int = 0  # in any one of them
    log: str = ""


@contextlib.contextmanager
def measuring():
    measured, done = Measured(), threading.Event()

    def sample():
        while not done.wait(0.2):
            with contextlib.suppress(psutil.Error):
                sizes = [child.memory_info().rss for child in psutil.Process().children(recursive=True)]
                measured.peak, measured.largest = max(measured.peak, sum(sizes)), max([measured.largest, *sizes])

    sampler, started = threading.Thread(target=sample), time.perf_counter()
    sampler.start()
    try:
        yield measured
    finally:
        measured.seconds = time.perf_counter() - started
        done.set()
        sampler.join()


def run_module(module, *arguments):
    with measuring() as measured:
        done = subprocess.run([sys.executable, "-m", module, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{module} failed:\n{done.stderr[-2000:]}")
    measured.log = done.stderr
    return measured


def show(what, ours, baseline, unit):
    print(f"{what}: {ours / baseline:.2f}x ({ours:.1f} {unit} against {baseline:.1f} {unit})", flush=True)
