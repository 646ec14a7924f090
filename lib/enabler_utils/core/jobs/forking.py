"""Children that are forked from a server which has imported their libraries. On Linux only: macOS cannot fork torch.

There is a server for each interpreter, environment and set of libraries. They listen on sockets in a private folder,
which a command shares with its descendants, and they end with that command. A child that cannot be forked is started
as any other.
"""

import atexit
import contextlib
import hashlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path

from enabler_utils.core.jobs.preloads import Preloads

SERVERS_VARIABLE = "ENABLER_FORK_SERVERS"  # their folder, or "off"
_SERVER = Path(__file__).absolute().with_name("fork_server.py")
_LIFELINE = "lifeline"  # a named pipe that the owner of the servers holds open
_MOST_SERVERS = 7
# These differ between a shell, a kernel and a test, and no preloaded library needs them. A server starts without
# them, and its child gets them. Any other variable that differs makes another server.
_PASSED_ON_PREFIXES = ("ENABLER_", "JPY_", "JUPYTER_", "PYDEVD_", "PYTEST_")
_PASSED_ON = {
    *("_", "SHLVL", "PWD", "OLDPWD"),
    *("TERM", "CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR", "PAGER", "GIT_PAGER", "MPLBACKEND"),
}


class Forked:
    """As much of a `Popen` as we use."""

    def __init__(self, server: Connection, pid: int, streams: Sequence[int]) -> None:
        self._server, self.pid = server, pid
        self.stdin = os.fdopen(streams[0], "wb")
        self.stdout, self.stderr = os.fdopen(streams[1], "rb"), os.fdopen(streams[2], "rb")
        self.returncode: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not self._server.poll(timeout):
                raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
            self.returncode = -9  # unless its server lives to tell
            with self._server, contextlib.suppress(EOFError, OSError):
                _, self.returncode = self._server.recv()
        return self.returncode

    def poll(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode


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
    os.mkfifo(folder / _LIFELINE)
    os.open(folder / _LIFELINE, os.O_RDWR)  # the system closes it when this process ends, however that happens
    return folder


def _is_in_use(folder: Path) -> bool:
    """Whether it is private to this user, and its owner still runs."""
    try:
        status = folder.lstat()
        with os.fdopen(os.open(folder / _LIFELINE, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as lifeline:
            return status.st_uid == os.getuid() and not status.st_mode & 0o077 and lifeline.read(1) is None
    except OSError:
        return False


def fork(
    command: Sequence[str], env: Mapping[str, str], preloads: Preloads, waiting: Callable[[], None]
) -> Forked | None:
    """Run `python script arguments` with three pipes. None if it cannot be forked."""
    if not preloads or (folder := shared_servers()[SERVERS_VARIABLE]) == "off":
        return None
    passed = {name: value for name, value in env.items() if name in _PASSED_ON or name.startswith(_PASSED_ON_PREFIXES)}
    fixed = {name: value for name, value in env.items() if name not in passed}
    address = Path(folder, f"{_key(command[0], fixed, preloads)}.socket")
    for _ in range(2):  # a stale server gives way to a new one
        with contextlib.suppress(OSError, EOFError), socket.socket(socket.AF_UNIX) as client:
            if client.connect_ex(str(address)):
                _start_server(command[0], address, fixed, preloads)
                client.connect(str(address))
            os.utime(address)
            return _order(Connection(client.detach()), (list(command[1:]), Path.cwd(), passed), waiting)
    return None


def _key(python: str, env: Mapping[str, str], preloads: Preloads) -> str:
    """All that a child would have inherited from us, and now inherits from its server."""
    status = Path("/proc/self/status").read_text().splitlines()
    inherited = [line for line in status if line.startswith(("Umask", "Uid", "Gid", "Cpus_allowed:"))]
    inherited += [Path("/proc/self/limits").read_text(), str(os.nice(0))]
    searched = (env.get(name, "") for name in ("PYTHONPATH", "LD_LIBRARY_PATH"))
    folders = [Path(entry).resolve() for path in searched if path for entry in path.split(os.pathsep)]
    key = ascii([python, _SERVER, sorted(env.items()), preloads, inherited, folders])
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def _start_server(python: str, address: Path, env: Mapping[str, str], preloads: Preloads) -> None:
    address.unlink(missing_ok=True)
    for unused in sorted(address.parent.glob("*.socket"), key=lambda path: path.stat().st_mtime)[: 1 - _MOST_SERVERS]:
        unused.unlink()  # its server notices, and ends
    lifeline = os.open(address.with_name(_LIFELINE), os.O_RDONLY | os.O_NONBLOCK)
    with os.fdopen(lifeline), socket.socket(socket.AF_UNIX) as listener:
        os.set_blocking(lifeline, True)
        listener.bind(str(address))
        listener.listen()
        command = [python, "-P", str(_SERVER), str(listener.fileno()), str(address), *preloads]
        quiet = subprocess.DEVNULL  # a plain child's log shows what is wrong with a library
        subprocess.run(command, stdin=lifeline, stdout=quiet, stderr=quiet, env=env, pass_fds=[listener.fileno()])


def _order(server: Connection, order: object, waiting: Callable[[], None]) -> Forked:
    (their_in, our_in), (our_out, their_out), (our_error, their_error) = os.pipe(), os.pipe(), os.pipe()
    with contextlib.ExitStack() as always, contextlib.ExitStack() as unless_forked:
        unless_forked.enter_context(server)
        for theirs, ours in ((their_in, our_in), (their_out, our_out), (their_error, our_error)):
            always.callback(os.close, theirs)
            unless_forked.callback(os.close, ours)
        server.send(order)
        for theirs in (their_in, their_out, their_error):
            send_handle(server, theirs, None)
        while not server.poll(0.2):
            waiting()
        kind, pid = server.recv()
        if kind != "pid":
            raise ConnectionRefusedError
        unless_forked.pop_all()
    return Forked(server, pid, (our_in, our_out, our_error))
