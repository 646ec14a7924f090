"""Child processes that keep a log, hold no secret in it, and never outlive their parent."""

import contextlib
import math
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import psutil

from enabler_utils.core.jobs.forking import Forked, fork, shared_servers
from enabler_utils.core.jobs.preloads import Preloads
from enabler_utils.core.progress import announce
from enabler_utils.errors import Blocked

_HEARTBEAT_SECONDS = 20
_WATCHDOG = str(Path(__file__).with_name("watchdog.py"))
_HUB_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{20,}")
_LOGIN = re.compile(r"(?<=://)[^\s/@]+@")


def redact(text: str) -> str:
    """The text without Hub tokens, a server's key, or a login in an address."""
    text = _LOGIN.sub("[token]@", text)
    for variable in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "OPENAI_API_KEY"):
        if len(secret := os.environ.get(variable, "").strip()) >= 8:
            text = text.replace(secret, "[token]")
    return _HUB_TOKEN.sub("[token]", text)


def child_environment(python_path: Sequence[Path] = (), extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Our environment, with `python_path` searched first."""
    search = [*map(str, python_path), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "OMP_WAIT_POLICY": "PASSIVE",  # where cores are shared, PyTorch's spinning threads slow it several times over
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # huge pages on request, as NumPy has: far fewer page faults
        "JE_ARROW_MALLOC_CONF": "background_thread:false",  # a server that holds pyarrow's thread cannot fork
        **os.environ,
        **({"PYTHONPATH": os.pathsep.join(search)} if search else {}),
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONSAFEPATH": "1",  # a file in the user's working folder must not shadow a library
        "TOKENIZERS_PARALLELISM": "false",
        "USE_HUB_KERNELS": "0",  # or transformers 5.27 would replace the model's code with kernels from the Hub
        **shared_servers(),
        **(extra or {}),
    }


def module_command(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


def kill_tree(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with contextlib.suppress(psutil.Error):
                if _WATCHDOG not in process.cmdline():  # it then kills the forked child that it guards, and ends
                    process.kill()


def guard(pid: int) -> subprocess.Popen[bytes]:
    """Start a small process that kills `pid` and its children when this process dies, even by SIGKILL.

    A thread inside the child could not do it: native code that hangs may hold the interpreter lock.
    """
    command = [sys.executable, "-P", "-S", _WATCHDOG, str(pid)]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )


class Child:
    """A guarded child whose output goes, redacted, to `log`. With `talk`, its stdin and stdout are ours instead.

    A Python script that talks may have `preloads`. It is then forked where that can be done, and `waiting` is called
    while its libraries load.
    """

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        talk: bool = False,
        preloads: Preloads = (),
        waiting: Callable[[], None] = lambda: None,
    ) -> None:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")
        self.log = log
        env = env or child_environment()
        self.process: Forked | subprocess.Popen[bytes] = fork(command, env, preloads, waiting) or subprocess.Popen(
            command,
            stdin=subprocess.PIPE if talk else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if talk else subprocess.STDOUT,
            env=env,
            cwd=cwd,
            start_new_session=True,  # Ctrl-C reaches us alone, and we stop the child
        )
        self._watchdog = guard(self.process.pid)
        output = self.process.stderr if talk else self.process.stdout
        self._copier = threading.Thread(target=self._copy_to_log, args=(output,), daemon=True)
        self._copier.start()

    def _copy_to_log(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                # On a full disk the pipe must still be drained, or the child would hang.
                with contextlib.suppress(OSError), self.log.open("a", encoding="utf-8") as file:
                    file.write(redact(line.decode("utf-8", "replace")))

    def stop(self) -> None:
        if self.process.poll() is None:
            kill_tree(self.process.pid)
        self.process.wait()
        self._watchdog.communicate()
        self._copier.join(timeout=5)

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: Any) -> None:
        self.stop()


def log_tail(log: Path, lines: int = 15) -> str:
    text = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
    return "\n".join(line[-400:] for line in text.strip().splitlines()[-lines:])


def heartbeat(log: Path, phase: str) -> Callable[[float], None]:
    """Tell it the seconds that have passed, and it announces now and then that `phase` goes on."""
    due: float = _HEARTBEAT_SECONDS

    def waiting(elapsed: float) -> None:
        nonlocal due
        if elapsed >= due:
            where = f". Its log is {log}" * (due == _HEARTBEAT_SECONDS)
            due = elapsed + (_HEARTBEAT_SECONDS if elapsed < 100 else 60)
            minutes, seconds = divmod(int(elapsed), 60)
            announce(f"  {phase}: {f'{minutes} min ' * bool(minutes)}{seconds} s so far{where}")

    return waiting


def run_logged(
    command: Sequence[str],
    log: Path,
    label: str,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float | None = None,
) -> int:
    """Run another program to its end, announcing `label` and, now and then, the time. Returns its exit status."""
    announce(label)
    started, waiting = time.monotonic(), heartbeat(log, label)
    with Child(command, log, env, cwd) as child:
        while (elapsed := time.monotonic() - started) < (timeout or math.inf):
            with contextlib.suppress(subprocess.TimeoutExpired):
                return child.process.wait(1)
            waiting(elapsed)
    raise Blocked(f"{label}: no result after {timeout:.0f} s. Its log is {log}")
