"""Runs a step's notebook in a child process, and relays its progress."""

import tempfile
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from enabler_utils import errors
from enabler_utils.jobs.connection import Connection, NoReply
from enabler_utils.jobs.processes import child_environment
from enabler_utils.picture_store import PICTURES_VARIABLE
from enabler_utils.playbook.bundled import bundled
from enabler_utils.playbook.checkpoints import STEPS, Checkpoint, load_checkpoint
from enabler_utils.playbook.overview import notices, write_overview
from enabler_utils.playbook.papermill_child import NotebookError, RunNotebook
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import inputs_of, software_of
from enabler_utils.progress import RELAY_VARIABLE, announce

RENDERED_VARIABLE = "ENABLER_RENDERS_NOTEBOOK"  # tells a step that its notebook will become its report


@dataclass(frozen=True)
class _Running:
    software: str
    scratch: Path
    progress: IO[str]
    child: Connection

    def follow(self, _elapsed: float = 0) -> None:
        for line in self.progress:
            announce(f"  {line.rstrip()}")


class Kernel:
    """Runs one notebook after another. It starts afresh after a failure, and when the software has changed."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._running: _Running | None = None

    def run(self, session: Session, step: int) -> NotebookError | None:
        name, title = STEPS[step]
        software = software_of(session)
        if not self._running or self._running.software != software:
            self.close()
            self._running = self._start(session, software, session.log(name))
        running = self._running
        request = RunNotebook(
            notebook=bundled("notebooks") / f"{name}.ipynb",
            executed=session.folder / f"{name}.ipynb",
            title=f"Step {step}: {title}, {session.original.name}",
            banner=" ".join(notices(session)) or None,
            parameters=session.parameters.model_dump(mode="json"),
            scratch=running.scratch,
        )
        try:
            error = running.child.call(request, running.follow)
        except NoReply as failure:
            message = f"The notebook could not be run: {failure}. See {running.child.log}"
            error = NotebookError("", message, rendered=False)
        finally:
            running.follow()
        if error:
            self.close()
        return error

    def _start(self, session: Session, software: str, log: Path) -> _Running:
        scratch = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="enabler-")))
        (relay := scratch / "progress.txt").touch()
        progress = self._resources.enter_context(relay.open(encoding="utf-8", errors="replace"))
        pictures = session.folder.absolute() / ".pictures"
        variables = {RELAY_VARIABLE: str(relay), RENDERED_VARIABLE: "1", PICTURES_VARIABLE: str(pictures)}
        child = self._resources.enter_context(Connection(log, child_environment(extra=variables)))
        return _Running(software, scratch, progress, child)

    def close(self) -> None:
        self._running = None
        self._resources.close()


def execute_step(session: Session, step: int, kernel: Kernel | None = None) -> Checkpoint:
    """Leaves the executed notebook, its HTML and a checkpoint, also when the step fails."""
    name, title = STEPS[step]
    announce(f"Step {step}: {title}")
    before = load_checkpoint(session.folder, step)
    with nullcontext(kernel) if kernel else closing(Kernel()) as chosen:
        error = chosen.run(session, step)
    if error and error.name == "BadInput":
        raise errors.BadInput(error.message)
    checkpoint = load_checkpoint(session.folder, step)
    if checkpoint is None or checkpoint == before or (error and checkpoint.status == "passed"):
        reason = error.message if error else "The notebook ended without finishing its step."
        report = f"{name}.html" if error and error.rendered else None
        checkpoint = Checkpoint(
            step, "blocked", inputs_of(session, step), [reason], notices=notices(session), report=report
        )
        checkpoint.save(session.folder)
        write_overview(session)
    return checkpoint
