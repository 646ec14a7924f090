"""Runs a step's notebook in a child process, and relays its progress."""

import tempfile
from pathlib import Path

from enabler_utils import errors
from enabler_utils.jobs.connection import Connection, NoReply
from enabler_utils.jobs.processes import child_environment
from enabler_utils.playbook.bundled import bundled
from enabler_utils.playbook.checkpoints import STEPS, Checkpoint, load_checkpoint
from enabler_utils.playbook.overview import notices, write_overview
from enabler_utils.playbook.papermill_child import NotebookError, RunNotebook
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import inputs_of
from enabler_utils.progress import RELAY_VARIABLE, announce

RENDERED_VARIABLE = "ENABLER_RENDERS_NOTEBOOK"  # tells a step that its notebook will become its report


def execute_step(session: Session, step: int) -> Checkpoint:
    """Leaves the executed notebook, its HTML and a checkpoint, also when the step fails."""
    name, title = STEPS[step]
    announce(f"Step {step}: {title}")
    before = load_checkpoint(session.folder, step)
    with tempfile.TemporaryDirectory(prefix="enabler-") as temporary:
        request = RunNotebook(
            notebook=bundled("notebooks") / f"{name}.ipynb",
            executed=session.folder / f"{name}.ipynb",
            title=f"Step {step}: {title}, {session.original.name}",
            banner=" ".join(notices(session)) or None,
            parameters=session.parameters.model_dump(mode="json"),
            scratch=Path(temporary),
        )
        error = _run_child(request, session.log(name))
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


def _run_child(request: RunNotebook, log: Path) -> NotebookError | None:
    relay = request.scratch / "progress.txt"
    relay.touch()
    environment = child_environment(extra={RELAY_VARIABLE: str(relay), RENDERED_VARIABLE: "1"})
    with relay.open(encoding="utf-8", errors="replace") as progress, Connection(log, environment) as child:

        def follow(_elapsed: float = 0) -> None:
            for line in progress:
                announce(f"  {line.rstrip()}")

        try:
            return child.call(request, follow)
        except NoReply as error:
            return NotebookError("", f"The notebook could not be run: {error}. See {log}", rendered=False)
        finally:
            follow()
