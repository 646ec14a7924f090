"""Run as a script: import libraries once, then fork a fresh process for each script that a client wants run.

It imports none of our other code, so each child reads that anew. Standard input is the socket to listen on.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

LIFELINE = "lifeline"  # a named pipe that the owner of the servers holds open
STALE = b"stale\n"
_INHERITED = "printed_by_imports"  # a global of the script, which may be a server that adds more libraries
_IDLE_SECONDS = 600
_CLOCK_SLACK_NS = 50_000_000  # file times come from a coarse clock
# transformers reads the names in all its files when it is imported, and not only in those that it loads.
_SCANNED = ("transformers",)


def _state(path: str) -> object:
    try:
        if path.endswith(os.sep):
            return set(os.listdir(path)) - {"__pycache__"}  # noqa: PTH208 (every child waits for thousands of these)
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _loaded_files(search_path: Iterable[str]) -> set[str]:
    """What the imports have read. A folder ends in a slash, and stands for the names in it."""
    namespaces = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    files = {file for namespace in namespaces if isinstance(file := namespace.get("__file__"), str)}
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    files |= {file for file in mapped if ".so" in file}
    for entry in search_path:
        files |= {entry + os.sep, *map(str, Path(entry).glob("*.pth"))}
    for root in (root for name in _SCANNED for root in getattr(sys.modules.get(name), "__path__", ())):
        for folder, _, names in os.walk(root):
            if not folder.endswith("__pycache__"):
                files |= {folder + os.sep, *(folder + os.sep + name for name in names)}
    return {file for file in files if file.startswith(os.sep)}


def _can_fork() -> bool:
    """A thread that does not stop for a fork, as OpenBLAS's do, may hold a lock that the child would wait for."""
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    return len(list(Path("/proc/self/task").iterdir())) == 1


def _run_script(order: dict[str, Any], printed: bytes) -> NoReturn:
    status = 1
    try:
        os.write(2, printed)
        os.chdir(order["cwd"])
        os.environ.update(order["variables"])
        importlib.invalidate_caches()
        gc.enable()
        sys.argv = order["argv"]
        runpy.run_path(sys.argv[0], {_INHERITED: printed}, run_name="__main__")
        status = 0
    except SystemExit as ended:
        status = ended.code if isinstance(ended.code, int) else int(ended.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(BaseException):
            atexit._run_exitfuncs()
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)  # taking torch's modules apart would cost another second


def _supervise(client: socket.socket, printed: bytes) -> NoReturn:
    """Start the child, and tell the client its id and then its exit status. So the server can end at any time."""
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _, streams, _, _ = socket.recv_fds(client, 1, 3)
        with client.makefile("rb") as lines:
            order = json.loads(lines.readline())
        if (pid := os.fork()) == 0:
            os.setsid()
            client.sendall(b"%d\n" % os.getpid())
            client.close()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            _run_script(order, printed)
        for stream in streams:
            os.close(stream)
        client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _import(modules: list[str], inherited: bytes) -> bytes:
    """Returns what they print, which belongs in the log of each child."""
    printed, output = os.pipe2(os.O_NONBLOCK)
    for number in (1, 2):
        os.dup2(output, number)
    os.close(output)
    gc.disable()  # a sixth of the time would go on looking for garbage among what stays
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    with contextlib.suppress(BlockingIOError):
        return inherited + os.read(printed, 1 << 16)
    return inherited


def _serve(address: Path, listener: socket.socket, modules: list[str]) -> None:
    started, search_path, inode = time.time_ns() - _CLOCK_SLACK_NS, list(sys.path), address.stat().st_ino
    printed = _import(modules, globals().get(_INHERITED, b""))
    loaded = {path: _state(path) for path in _loaded_files(search_path)}
    changes = [state[-1] for state in loaded.values() if isinstance(state, tuple)]
    edited_meanwhile = any(started < changed < time.time_ns() for changed in changes)
    usable, used = _can_fork(), time.monotonic()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(1)
    while time.monotonic() - used < _IDLE_SECONDS:
        try:
            client, _ = listener.accept()
        except TimeoutError:
            if not address.exists() or address.stat().st_ino != inode:
                return  # a client has retired or replaced it
            continue
        with client:
            used = time.monotonic()
            if edited_meanwhile or any(_state(path) != state for path, state in loaded.items()):
                listener.close()
                with contextlib.suppress(OSError):
                    client.sendall(STALE)
                return
            if usable and os.fork() == 0:
                listener.close()
                _supervise(client, printed)


def main() -> None:
    address, modules = Path(sys.argv[1]), sys.argv[2:]
    if os.fork():  # it serves more than the process that started it, so it must not go down with that one's children
        return
    os.setsid()
    try:
        listener = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        lifeline = os.open(address.with_name(LIFELINE), os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(lifeline, True)
        script = Path(__file__).with_name("watchdog.py")
        command = [sys.executable, "-S", *map(str, (script, os.getpid(), address.parent))]
        watchdog = subprocess.Popen(command, stdin=lifeline, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        os.close(lifeline)
        try:
            _serve(address, listener, modules)
        finally:
            watchdog.kill()
    finally:
        os._exit(0)  # its clients then start a plain child, whose log shows what went wrong


if __name__ == "__main__":
    main()
