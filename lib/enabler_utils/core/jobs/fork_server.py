"""Run as a script: offers multiprocessing's fork server, with libraries preloaded, on a socket, until our stdin closes.

A command cannot hold that server itself. It would have only one, with its own variables, and each child would run the
user's script again. This file imports none of our other code, so each child reads that anew.
"""

import atexit
import contextlib
import gc
import importlib
import multiprocessing
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import recv_handle
from pathlib import Path

_IDLE_SECONDS = 600
_CLOCK_SLACK_NS = 50_000_000  # file times come from a coarse clock


def _read_by_imports() -> Iterator[str]:
    yield from (str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values()))
    yield from (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().split("\n") if ".so" in line)
    for entry in filter(os.path.exists, sys.path):  # an install changes the folder
        yield from (entry, *map(str, Path(entry).glob("*.pth")))
    for root in getattr(sys.modules.get("transformers"), "__path__", ()):  # it also scans the files it does not load
        for folder, _, names in os.walk(root):
            yield from (f"{folder}/{name}" for name in names if name.endswith(".py"))


def _changed_since(started: int) -> bool:
    paths = {path for path in _read_by_imports() if path.startswith("/") and path != __file__}
    try:
        return any(started < os.stat(path).st_ctime_ns <= time.time_ns() for path in paths)  # noqa: PTH116 (quicker)
    except OSError:
        return True


def _run_script(client: Connection, address: Path, modules: list[str], started: int) -> None:
    """In the forked child. It declines by ending before it has sent its process id."""
    gc.freeze()  # a collection would copy every page that it shares with the server
    if _changed_since(started):
        return address.unlink(missing_ok=True)
    # A thread that did not stop for the fork may hold a lock that we would wait for.
    if set(modules) - set(sys.modules) or len(list(Path(f"/proc/{os.getppid()}/task").iterdir())) > 1:
        return None
    os.setsid()
    sys.argv, folder, variables = client.recv()
    for number in range(3):
        os.dup2(stream := recv_handle(client), number)
        os.close(stream)
    os.chdir(folder)
    os.environ.update(variables)
    with client:
        client.send(("pid", os.getpid()))
    importlib.invalidate_caches()
    multiprocessing.set_start_method(None, force=True)  # as in a new interpreter
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # by which libraries remove their temporary files


def _serve(listener: socket.socket, address: Path, modules: list[str]) -> None:
    """Until it is idle, or a client has removed its address. Each client is told the exit status of its child."""
    started, inode, used = time.time_ns() - _CLOCK_SLACK_NS, address.stat().st_ino, time.monotonic()
    tempfile.tempdir = str(address.parent)
    forkserver.set_forkserver_preload(modules)
    forkserver.ensure_running()
    os.chdir("/")  # the working folder may be removed
    running: dict[int, tuple[BaseProcess, Connection]] = {}

    def is_wanted() -> bool:
        with contextlib.suppress(OSError):
            return address.stat().st_ino == inode and time.monotonic() - used < _IDLE_SECONDS
        return False

    while running or is_wanted():
        ready = wait([listener, *running], timeout=1)
        for child, client in [running.pop(sentinel) for sentinel in list(running) if sentinel in ready]:
            with client, contextlib.suppress(OSError):
                child.join()
                client.send(("status", child.exitcode))
        if listener in ready:
            client = Connection(listener.accept()[0].detach())
            arguments = client, address, modules, started
            child = multiprocessing.get_context("forkserver").Process(target=_run_script, args=arguments)
            child.start()
            running[child.sentinel], used = (child, client), time.monotonic()


if __name__ == "__main__" and os.fork() == 0:  # it must not go down with the tree of the process that started it
    os.setsid()
    try:
        listening, place = socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])
        watchdog = Path(__file__).with_name("watchdog.py")
        subprocess.Popen([sys.executable, "-S", watchdog, str(os.getpid()), place.parent])  # it reads our stdin
        _serve(listening, place, sys.argv[3:])
    finally:
        os.killpg(0, signal.SIGKILL)  # with the server and the watchdog, and without taking torch's modules apart
