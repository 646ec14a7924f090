"""The kernel in which steps run as notebooks. This module is quick to import, so the kernel can start early."""

import shutil
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from enabler_utils.core.jobs.connection import Connection, NoReply
from enabler_utils.core.jobs.processes import child_environment
from enabler_utils.core.progress import RELAY_VARIABLE, announce
from enabler_utils.playbook.papermill_child import NotebookError, RunNotebook, StartKernel

# Tells a step that its notebook will become its report. The value is the last step that the kernel is to run.
RENDERED_VARIABLE = "ENABLER_RENDERS_NOTEBOOK"
_PACKAGE = Path(__file__).parents[1]


def software_stamp() -> list[tuple[str, int, int]]:
    """It changes with each edit to our files, and with each package that is installed or removed."""
    ours = [path for path in _PACKAGE.rglob("*.*") if path.suffix != ".pyc"]
    stamp = []
    for path in [*ours, *(Path(entry) for entry in sys.path if entry.endswith("-packages"))]:
        with suppress(OSError):  # an editor's temporary file may be gone by now
            stamp.append((str(path), (status := path.stat()).st_size, status.st_mtime_ns))
    return sorted(stamp)


@dataclass
class _Running:
    progress: IO[str]
    child: Connection
    software: list[tuple[str, int, int]]  # as it was before anything was imported

    def follow(self, _elapsed: float = 0) -> None:
        for line in self.progress:
            announce(f"  {line.rstrip()}")


class Kernel:
    """Runs one notebook after another. It starts afresh after a failure, and when the software has changed."""

    def __init__(self, last_step: int) -> None:
        self._last_step = last_step
        self._resources = ExitStack()
        self._running: _Running | None = None

    def start(self) -> _Running:
        """Returns at once, so that the caller has work of its own done while the kernel's libraries load."""
        self.close()
        scratch = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="enabler-")))
        (relay := scratch / "progress.txt").touch()
        progress = self._resources.enter_context(relay.open(encoding="utf-8", errors="replace"))
        variables = {RELAY_VARIABLE: str(relay), RENDERED_VARIABLE: str(self._last_step)}
        child = self._resources.enter_context(Connection(scratch / "log", child_environment(extra=variables)))
        self._running = _Running(progress, child, software_stamp())
        child.post(StartKernel(scratch))
        return self._running

    def run(self, request: RunNotebook, log: Path) -> NotebookError | None:
        running = self._running if self._running and self._running.software == software_stamp() else self.start()
        try:
            error = running.child.call(request, running.follow)
        except NoReply as failure:
            error = NotebookError("", f"The notebook could not be run: {failure}. See {log}", rendered=False)
        finally:
            running.follow()
            with suppress(OSError):
                log.parent.mkdir(exist_ok=True)
                shutil.copyfile(running.child.log, log)
        if error:
            self.close()
        return error

    def close(self) -> None:
        self._running = None
        self._resources.close()
