"""The parent's end of one worker."""

import contextlib
import json
import queue
import shutil
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, Any, cast

import filelock

from enabler_utils.jobs.processes import Child, log_tail, redact
from enabler_utils.progress import announce
from enabler_utils.runners.runner import KINDS, Runner
from enabler_utils.traces.trace import Failure

_HEARTBEAT_SECONDS = 30


class WorkerFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Connection:
    def __init__(self, runner: Runner, folder: Path) -> None:
        self.name = runner.name
        self.scratch, self._scratch_lock = _claim_scratch(folder / ".scratch")
        log = folder / "logs" / f"{runner.name}{'' if runner.taps else '-untapped'}.log"
        self._child = Child(runner.command(), log, runner.environment(), talk=True)
        self._replies: queue.Queue[bytes] = queue.Queue()
        threading.Thread(target=self._read_replies, daemon=True).start()
        job = {
            "runner": runner.name,
            "folder": runner.folder.absolute(),
            "scratch": self.scratch,
            "device": runner.device,
            "properties": dict(runner.properties),
            "family_file": runner.family_file and runner.family_file.absolute(),
            "trust_remote_code": runner.trust_remote_code,
            "taps": runner.taps,
        }
        self._send({"adapter": KINDS[runner.name].adapter, "job": job})

    def _read_replies(self) -> None:
        with cast(IO[bytes], self._child.process.stdout) as replies:
            for line in replies:
                self._replies.put(line)
        self._replies.put(b"")

    def _send(self, message: dict[str, Any]) -> None:
        requests = cast(IO[bytes], self._child.process.stdin)
        with contextlib.suppress(OSError):  # a dead worker shows as a missing reply
            requests.write(json.dumps(message, default=str).encode() + b"\n")
            requests.flush()

    def call(self, operation: str, arguments: dict[str, Any], timeout: float) -> Any:
        self._send({"operation": operation, "arguments": arguments})
        line = self._wait(timeout)
        if line is None or not line.endswith(b"\n"):
            self._child.stop()
            if line is None:
                message = f"{self.name} gave no answer in {timeout:g} s. If it is only slow, raise probe_timeout."
                raise WorkerFailed(Failure("hang", message, self.log_tail()))
            message = f"{self.name} crashed with exit status {self._child.process.returncode}."
            raise WorkerFailed(Failure("crash", message, self.log_tail()))
        reply = json.loads(line)
        if "error" in reply:
            raise WorkerFailed(Failure("load", redact(reply["error"]), self.log_tail()))
        return reply["result"]

    def _wait(self, timeout: float) -> bytes | None:
        started = time.monotonic()
        while (left := timeout - (time.monotonic() - started)) > 0:
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=min(left, _HEARTBEAT_SECONDS))
            announce(f"  {self.name} is still working ({time.monotonic() - started:.0f} s)")
        return None

    def log_tail(self) -> str:
        return log_tail(self._child.log, 30)

    def close(self) -> None:
        self._child.stop()
        with contextlib.suppress(OSError):
            cast(IO[bytes], self._child.process.stdin).close()
        self._scratch_lock.release()
        shutil.rmtree(self.scratch, ignore_errors=True)


def _claim_scratch(parent: Path) -> tuple[Path, filelock.BaseFileLock]:
    """A new folder, locked while in use. Those that a killed run left behind are removed."""
    parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(parent / "claim.lock"):
        for old in [path for path in parent.iterdir() if path.is_dir()]:
            with contextlib.suppress(OSError):  # which includes the time-out of a lock that is held
                filelock.FileLock(old / "in-use.lock", timeout=0).acquire().lock.release()
                shutil.rmtree(old, ignore_errors=True)
        scratch = Path(tempfile.mkdtemp(dir=parent)).absolute()
        lock = filelock.FileLock(scratch / "in-use.lock", thread_local=False)
        lock.acquire()
    return scratch, lock
