"""The parent's end of one child."""

import contextlib
import math
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal, Self, cast

from enabler_utils.errors import Blocked
from enabler_utils.jobs.processes import Child, heartbeat, log_tail, redact
from enabler_utils.jobs.protocol import Raised, Reply, Request, receive, send
from enabler_utils.progress import announce

_LAUNCHER = Path(__file__).with_name("launch.py")
_POLL_SECONDS = 0.2
_ENDED = object()


class NoReply(Exception):
    def __init__(self, kind: Literal["raised", "crash", "hang"], message: str, for_users: bool = False) -> None:
        super().__init__(redact(message))
        self.kind, self.for_users = kind, for_users


class Connection:
    def __init__(self, log: Path, env: Mapping[str, str] | None = None, python: str = sys.executable) -> None:
        self.log = log
        self._child = Child([python, str(_LAUNCHER)], log, env, talk=True)
        self._requests = cast(IO[bytes], self._child.process.stdin)
        self._replies: queue.Queue[Any] = queue.Queue()
        threading.Thread(target=self._read_replies, daemon=True).start()

    def _read_replies(self) -> None:
        try:
            with cast(IO[bytes], self._child.process.stdout) as replies, contextlib.suppress(EOFError):
                while True:
                    self._replies.put(receive(replies))
        finally:
            self._replies.put(_ENDED)

    def _send(self, request: Request[Any]) -> None:
        with contextlib.suppress(OSError, ValueError):  # a dead child shows as a missing reply
            send(request, self._requests)

    def call(self, request: Request[Reply], waiting: Callable[[float], None], timeout: float = math.inf) -> Reply:
        """`waiting` is told the seconds that have passed, several times a second. Raises `NoReply`."""
        # On a thread, so that the time limit also holds for a child that does not read.
        threading.Thread(target=self._send, args=(request,), daemon=True).start()
        started = time.monotonic()
        while (elapsed := time.monotonic() - started) < timeout:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                waiting(elapsed)
                continue
            if isinstance(reply, Raised):
                raise NoReply("raised", reply.text if reply.for_users else str(reply), reply.for_users)
            if reply is not _ENDED:
                return reply
            self.finish()
            status = self._child.process.returncode
            killed = "was killed, most likely for lack of memory"
            raise NoReply("crash", killed if status == -9 else f"crashed with exit status {status}")
        self.close()
        raise NoReply("hang", f"gave no answer in {timeout:g} s")

    def finish(self) -> None:
        """Let the child end by itself, so that its libraries remove their temporary files."""
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._requests.close()
            self._child.process.wait(10)
        self.close()

    def close(self) -> None:
        self._child.stop()
        with contextlib.suppress(OSError):
            self._requests.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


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
        with Connection(log, env, python) as connection:
            replies = [connection.call(request, heartbeat(log), timeout) for request in requests]
            connection.finish()
    except NoReply as error:
        what = str(error) if error.kind == "raised" else f"it {error}"
        failed = f"{label} failed: {what.rstrip('.')}. The end of {log}:\n{log_tail(log, 6)}"
        raise Blocked(str(error) if error.for_users else failed) from error
    return replies
