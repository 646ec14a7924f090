"""Runs a step's notebook in a child process, and relays its progress."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

from enabler_utils import errors
from enabler_utils.jobs.processes import Child, child_environment, log_tail, module_command
from enabler_utils.playbook.bundled import bundled
from enabler_utils.playbook.checkpoints import STEPS, Checkpoint, load_checkpoint
from enabler_utils.playbook.overview import notices, write_overview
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
        scratch = Path(temporary)
        job = {
            "notebook": str(bundled("notebooks") / f"{name}.ipynb"),
            "executed": str(session.folder / f"{name}.ipynb"),
            "title": f"Step {step}: {title}, {session.original.name}",
            "banner": " ".join(notices(session)) or None,
            "parameters": session.parameters.model_dump(mode="json"),
        }
        (scratch / "job.json").write_text(json.dumps(job), encoding="utf-8")
        error = _run_child(scratch, session.log(name))
    if error and error["name"] == "BadInput":
        raise errors.BadInput(error["message"])
    checkpoint = load_checkpoint(session.folder, step)
    if checkpoint is None or checkpoint == before or (error and checkpoint.status == "passed"):
        reason = error["message"] if error else "The notebook ended without finishing its step."
        report = f"{name}.html" if error and error["rendered"] else None
        checkpoint = Checkpoint(
            step, "blocked", inputs_of(session, step), [reason], notices=notices(session), report=report
        )
        checkpoint.save(session.folder)
        write_overview(session)
    return checkpoint


def _run_child(scratch: Path, log: Path) -> dict[str, str] | None:
    relay, outcome = scratch / "progress.txt", scratch / "outcome.json"
    relay.touch()
    environment = child_environment(extra={RELAY_VARIABLE: str(relay), RENDERED_VARIABLE: "1"})
    command = module_command("enabler_utils.playbook.papermill_child", scratch)
    with relay.open(encoding="utf-8", errors="replace") as progress, Child(command, log, environment) as child:
        ended = False
        while not ended:
            with contextlib.suppress(subprocess.TimeoutExpired):
                ended = child.process.wait(0.2) is not None
            for line in progress:
                announce(f"  {line.rstrip()}")
    try:
        return json.loads(outcome.read_bytes())
    except (OSError, ValueError):
        return {"name": "", "message": f"The notebook could not be run: {log_tail(log, 1)} See {log}", "rendered": ""}
