"""Children that are forked from a server which has imported their libraries. On Linux only: macOS cannot fork torch.

There is a server for each interpreter, environment and set of libraries. They listen on sockets in a private folder,
which a command shares with its descendants, and they end with that command. A child that cannot be forked is started
as any other.
"""

import atexit
import contextlib
import hashlib
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from enabler_utils.core.jobs.fork_server import LIFELINE, STALE
from enabler_utils.core.jobs.preloads import Preloads

SERVERS_VARIABLE = "ENABLER_FORK_SERVERS"  # their folder, or "off"
_SERVER = Path(__file__).absolute().with_name("fork_server.py")
_MOST_SERVERS = 6
# These differ between a shell, a kernel and a test, and no preloaded library needs them. A server starts without
# them, and its child gets them. Any other variable that differs makes another server.
_PASSED_ON_PREFIXES = ("ENABLER_", "JPY_", "JUPYTER_", "PYDEVD_", "PYTEST_")
_PASSED_ON = {
    *("_", "SHLVL", "PWD", "OLDPWD"),
    *("TERM", "CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR", "PAGER", "GIT_PAGER", "MPLBACKEND"),
}


class Forked:
    """As much of a `Popen` as we use. Its server reports the process id, and later the exit status."""

    def __init__(self, server: socket.socket, streams: Sequence[int], pid: int) -> None:
        self._server, self.pid = server, pid
        self.stdin = os.fdopen(streams[0], "wb")
        self.stdout, self.stderr = os.fdopen(streams[1], "rb"), os.fdopen(streams[2], "rb")
        self.returncode: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not _has_news(self._server, timeout):
                raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
            with self._server:
                self.returncode = int(_line(self._server) or -9)  # no line: its supervisor was killed
        return self.returncode

    def poll(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode


class _Stale(Exception):
    """A library has changed since the server imported it."""


def _has_news(server: socket.socket, seconds: float | None) -> bool:
    poller = select.poll()
    poller.register(server, select.POLLIN)
    return bool(poller.poll(None if seconds is None else seconds * 1000))


def _line(server: socket.socket) -> bytes:
    line = b""
    with contextlib.suppress(ConnectionError):
        while not line.endswith(b"\n") and (byte := server.recv(1)):
            line += byte
    return line


def shared_servers() -> dict[str, str]:
    """The variable by which a descendant uses the same servers as this process."""
    inherited = os.environ.get(SERVERS_VARIABLE, "")
    if sys.platform == "linux" and inherited != "off":
        with contextlib.suppress(OSError):
            if inherited and _is_in_use(Path(inherited)):
                return {SERVERS_VARIABLE: inherited}
            if not _is_in_use(_own_folder()):  # something has cleaned the temporary folder
                _own_folder.cache_clear()
            return {SERVERS_VARIABLE: str(_own_folder())}
    return {SERVERS_VARIABLE: "off"}


@cache
def _own_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="enabler-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.mkfifo(folder / LIFELINE)
    os.open(folder / LIFELINE, os.O_RDWR)  # the system closes it when this process ends, however that happens
    return folder


def _is_in_use(folder: Path) -> bool:
    """Whether it is private to this user, and its owner still runs."""
    try:
        status = folder.lstat()
        with os.fdopen(os.open(folder / LIFELINE, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as lifeline:
            return status.st_uid == os.getuid() and not status.st_mode & 0o077 and lifeline.read(1) is None
    except OSError:
        return False


def fork(
    command: Sequence[str], env: Mapping[str, str], preloads: Preloads, waiting: Callable[[], None]
) -> Forked | None:
    """Run `python script arguments` with three pipes. None if it cannot be forked."""
    if preloads and (folder := shared_servers()[SERVERS_VARIABLE]) != "off":
        with contextlib.suppress(OSError, _Stale):
            return _fork(Path(folder), command, env, preloads, waiting)
    return None


def _fork(
    folder: Path,
    command: Sequence[str],
    env: Mapping[str, str],
    preloads: Preloads,
    waiting: Callable[[], None],
    stdin: socket.socket | None = None,
) -> Forked:
    passed = {name: value for name, value in env.items() if name in _PASSED_ON or name.startswith(_PASSED_ON_PREFIXES)}
    fixed = {name: value for name, value in env.items() if name not in passed}
    address = folder / f"{_key(command[0], fixed, preloads)}.socket"
    order = json.dumps({"argv": command[1:], "cwd": str(Path.cwd()), "variables": passed}).encode() + b"\n"

    def start_server(listener: socket.socket) -> None:
        server = [command[0], str(_SERVER), str(address), *preloads[-1]]
        if len(preloads) == 1:
            pipe = subprocess.PIPE
            starter: Forked | subprocess.Popen[bytes]
            starter = subprocess.Popen(server, stdin=listener.fileno(), stdout=pipe, stderr=pipe, env=fixed)
        else:
            starter = _fork(folder, server, fixed, preloads[:-1], waiting, listener)
        starter.wait()  # it leaves the server behind at once
        for stream in filter(None, (starter.stdin, starter.stdout, starter.stderr)):
            stream.close()

    with contextlib.suppress(_Stale):
        return _order(_connect(address, start_server), order, waiting, stdin)
    return _order(_connect(address, start_server), order, waiting, stdin)


def _key(python: str, env: Mapping[str, str], preloads: Preloads) -> str:
    """All that a child would have inherited from us, and now inherits from its server."""
    status = Path("/proc/self/status").read_text().splitlines()
    inherited = [line for line in status if line.startswith(("Umask", "Uid", "Gid", "Cpus_allowed:"))]
    inherited += [Path("/proc/self/limits").read_text(), str(os.nice(0))]
    searched = (env.get(name, "") for name in ("PYTHONPATH", "LD_LIBRARY_PATH"))
    folders = [str(Path(entry).absolute()) for path in searched if path for entry in path.split(os.pathsep)]
    key = json.dumps([python, str(_SERVER), sorted(env.items()), preloads, inherited, folders])
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def _connect(address: Path, start_server: Callable[[socket.socket], None]) -> socket.socket:
    with contextlib.ExitStack() as always, contextlib.ExitStack() as unless_connected:
        # The name of a socket holds 107 bytes, and a temporary folder can be deeper than that.
        always.callback(os.close, folder := os.open(address.parent, os.O_PATH))
        name = f"/proc/self/fd/{folder}/{address.name}"
        server = unless_connected.enter_context(socket.socket(socket.AF_UNIX))
        try:
            server.connect(name)
            os.utime(address)
        except (FileNotFoundError, ConnectionRefusedError):
            address.unlink(missing_ok=True)
            by_use = sorted(address.parent.glob("*.socket"), key=lambda path: path.stat().st_mtime_ns)
            for unused in by_use[: 1 - _MOST_SERVERS]:
                unused.unlink()  # its server notices, and ends
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(name)
                listener.listen()
                start_server(listener)
                server.connect(name)
        unless_connected.pop_all()
    return server


def _order(server: socket.socket, order: bytes, waiting: Callable[[], None], stdin: socket.socket | None) -> Forked:
    (their_in, our_in), (our_out, their_out), (our_error, their_error) = os.pipe(), os.pipe(), os.pipe()
    with contextlib.ExitStack() as always, contextlib.ExitStack() as unless_forked:
        unless_forked.enter_context(server)
        for theirs, ours in ((their_in, our_in), (their_out, our_out), (their_error, our_error)):
            always.callback(os.close, theirs)
            unless_forked.callback(os.close, ours)
        with contextlib.suppress(ConnectionError):  # it may have answered without reading
            socket.send_fds(server, [b"."], [stdin.fileno() if stdin else their_in, their_out, their_error])
            server.sendall(order)
        while not _has_news(server, 0.2):
            waiting()
        if (answer := _line(server)) == STALE:
            raise _Stale
        if not answer:
            raise ConnectionError("The server could not import the libraries, or cannot fork.")
        unless_forked.pop_all()
    return Forked(server, (our_in, our_out, our_error), int(answer))
