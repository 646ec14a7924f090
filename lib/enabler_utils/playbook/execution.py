"""Runs a step's notebook, and sees that it leaves a checkpoint."""

import tempfile
from pathlib import Path

from enabler_utils import errors
from enabler_utils.core.progress import announce
from enabler_utils.playbook.bundled import bundled
from enabler_utils.playbook.checkpoints import STEPS, Checkpoint, load_checkpoint
from enabler_utils.playbook.kernel import run_notebook
from enabler_utils.playbook.overview import notices, write_overview
from enabler_utils.playbook.papermill_child import RunNotebook
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import Inputs, inputs_of


def execute_step(session: Session, step: int) -> Checkpoint:
    """Leaves the executed notebook, its HTML and a checkpoint, also when the step fails."""
    name, title = STEPS[step]
    announce(f"Step {step}: {title}")
    before = load_checkpoint(session.folder, step)
    with tempfile.TemporaryDirectory(prefix="enabler-") as scratch:
        request = RunNotebook(
            notebook=bundled("notebooks") / f"{name}.ipynb",
            executed=session.folder / f"{name}.ipynb",
            title=f"Step {step}: {title}, {session.original.name}",
            banner=" ".join(notices(session)) or None,
            parameters=session.parameters.model_dump(mode="json", include={*session.parameters.chosen}),
            scratch=Path(scratch),
        )
        error = run_notebook(request, session.log(name))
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
        write_overview(Inputs(session))
    return checkpoint
