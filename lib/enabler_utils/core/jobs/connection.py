"""The parent's end of one child."""

import contextlib
import math
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, Self, cast

from enabler_utils.core.jobs.preloads import Preloads
from enabler_utils.core.jobs.processes import Child, heartbeat, log_tail, redact
from enabler_utils.core.jobs.protocol import Raised, Reply, Request, receive, send
from enabler_utils.core.progress import announce
from enabler_utils.errors import Blocked

_LAUNCHER = Path(__file__).with_name("launch.py")
_POLL_SECONDS = 0.2
_ENDED = object()


class NoReply(Exception):
    def __init__(self, kind: Literal["raised", "crash", "hang"], message: str, for_users: bool = False) -> None:
        super().__init__(redact(message))
        self.kind, self.for_users = kind, for_users


def _send(request: Request[Any], requests: IO[bytes]) -> None:
    with contextlib.suppress(OSError, ValueError):  # a dead child shows as a missing reply
        send(request, requests)


class Connection:
    """The child starts with the first call."""

    def __init__(
        self, log: Path, env: Mapping[str, str] | None = None, python: str = sys.executable, preloads: Preloads = ()
    ) -> None:
        self.log = log
        self._start = partial(Child, [python, str(_LAUNCHER)], log, env, talk=True, preloads=preloads)
        self._child: Child | None = None
        self._replies: queue.Queue[Any] = queue.Queue()

    def _read_replies(self, replies: IO[bytes]) -> None:
        try:
            with replies, contextlib.suppress(EOFError):
                while True:
                    self._replies.put(receive(replies))
        finally:
            self._replies.put(_ENDED)

    def _started(self, waiting: Callable[[], None]) -> Child:
        if self._child is None:
            self._child = self._start(waiting=waiting)
            threading.Thread(target=self._read_replies, args=(self._child.process.stdout,), daemon=True).start()
        return self._child

    def call(self, request: Request[Reply], waiting: Callable[[float], None], timeout: float = math.inf) -> Reply:
        """`waiting` is told the seconds that have passed, several times a second. Raises `NoReply`."""
        started = time.monotonic()

        def still_waiting() -> None:
            if (elapsed := time.monotonic() - started) >= timeout:
                self.close()
                raise NoReply("hang", f"gave no answer in {timeout:g} s")
            waiting(elapsed)

        child = self._started(still_waiting)
        # On a thread, so that the time limit also holds for a child that does not read.
        threading.Thread(target=_send, args=(request, child.process.stdin), daemon=True).start()
        return cast(Reply, self._next_reply(child, still_waiting))

    def _next_reply(self, child: Child, waiting: Callable[[], None]) -> Any:
        while True:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
                break
            except queue.Empty:
                waiting()
        if isinstance(reply, Raised):
            raise NoReply("raised", reply.text if reply.for_users else str(reply), reply.for_users)
        if reply is not _ENDED:
            return reply
        self.finish()
        status = child.process.returncode
        killed = "was killed, most likely for lack of memory"
        raise NoReply("crash", killed if status == -9 else f"crashed with exit status {status}")

    def finish(self) -> None:
        """Let the child end by itself, so that its libraries remove their temporary files."""
        if self._child:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                cast(IO[bytes], self._child.process.stdin).close()
                self._child.process.wait(10)
        self.close()

    def close(self) -> None:
        if self._child:
            self._child.stop()
            with contextlib.suppress(OSError):
                cast(IO[bytes], self._child.process.stdin).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def preload(preloads: Preloads, env: Mapping[str, str]) -> None:
    """Has the fork servers import these libraries in the background, for a child that will soon be needed."""

    def start_idle_child() -> None:
        Child([sys.executable, str(_LAUNCHER)], Path(os.devnull), env, talk=True, preloads=preloads).stop()

    threading.Thread(target=start_idle_child, daemon=True).start()


def run_jobs(
    requests: Sequence[Request[Reply]],
    log: Path,
    label: str,
    env: Mapping[str, str] | None = None,
    timeout: float = math.inf,
    python: str = sys.executable,
) -> list[Reply]:
    """In one child, which pays for its imports once. Raises `Blocked` for any failure."""
    announce(label)
    try:
        with Connection(log, env, python, requests[0].preloads) as connection:
            replies = [connection.call(request, heartbeat(log, label), timeout) for request in requests]
            connection.finish()
    except NoReply as error:
        what = str(error) if error.kind == "raised" else f"it {error}"
        failed = f"{label} failed: {what.rstrip('.')}. The end of {log}:\n{log_tail(log, 6)}"
        raise Blocked(str(error) if error.for_users else failed) from error
    return replies
