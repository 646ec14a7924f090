"""Runs the steps' notebooks. Each checkpoint gates the next step."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from enabler_utils.core.jobs.connection import preload
from enabler_utils.core.jobs.preloads import WITH_OPTIMUM, WITH_TRANSFORMERS
from enabler_utils.core.progress import announce
from enabler_utils.core.storage import locked
from enabler_utils.errors import BadInput, Blocked, StepFailed
from enabler_utils.playbook.bundled import bundled
from enabler_utils.playbook.checkpoints import STEPS, Checkpoint, checkpoint_path, load_checkpoint
from enabler_utils.playbook.kernel import run_notebook
from enabler_utils.playbook.overview import notices, write_overview
from enabler_utils.playbook.papermill_child import RunNotebook
from enabler_utils.playbook.parameters import Parameters, refuse_unread
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import Standing, inputs_of, standing
from enabler_utils.playbook.users_probes import for_model, step_probes
from enabler_utils.report.index import Overview


def open_session(parameters: Parameters) -> Session:
    """The media are read first, so that a bad file is reported before any download or export."""
    refuse_unread(parameters, "run")
    probes, session = step_probes(parameters), Session(parameters)
    for_model(probes, parameters, session.original.files)
    return session


def _execute(session: Session, step: int) -> Standing:
    """Leaves the executed notebook, its HTML and a checkpoint, also when the step fails."""
    (name, title), parameters = STEPS[step], session.parameters
    announce(f"Step {step}: {title}")
    if step == 1:  # it needs them for the export and the inspection, and they load while the kernel starts
        libraries = WITH_OPTIMUM if session.by_optimum else WITH_TRANSFORMERS
        preload(libraries, session.environment.variables(parameters.trust_remote_code))
    before = load_checkpoint(session.folder, step)
    with tempfile.TemporaryDirectory(prefix="enabler-") as scratch:
        request = RunNotebook(
            notebook=bundled("notebooks") / f"{name}.ipynb",
            executed=session.folder / f"{name}.ipynb",
            title=f"Step {step}: {title}, {session.original.name}",
            banner=" ".join(notices(session)) or None,
            parameters=parameters.model_dump(mode="json", include={*parameters.chosen}),
            scratch=Path(scratch),
        )
        error = run_notebook(request, session.log(name))
    if error and error.name == "BadInput":
        raise BadInput(error.message)
    checkpoint = load_checkpoint(session.folder, step)
    if checkpoint is None or checkpoint == before or (error and checkpoint.status == "passed"):
        reasons = [error.message if error else "The notebook ended without finishing its step."]
        page = f"{name}.html" if error and error.rendered else None
        checkpoint = Checkpoint(
            step, "blocked", inputs_of(session, step), reasons, notices=notices(session), report=page
        )
        checkpoint.save(session.folder)
        write_overview(session)
    return Standing(step, checkpoint, [])


def pass_gates(session: Session, step: int, last_run: int = 0) -> list[Standing]:
    """Run each earlier step that is missing or stale. Returns the failures that `ignore_gates` lets through."""
    ignored = []
    for earlier in range(1, step):
        found = standing(session, earlier)
        may_have_cleared = found.state == "blocked" and earlier > last_run
        if not found.current or may_have_cleared:
            found = _execute(session, earlier)
        if found.state != "passed":
            if not session.parameters.ignore_gates:
                raise refusal(found, f"\nThat blocks step {step}: fix it, or set ignore_gates.")
            ignored.append(found)
    return ignored


def refusal(step: Standing, advice: str = "") -> Exception:
    return (StepFailed if step.state == "failed" else Blocked)(f"{step}{advice}")


def run_steps(session: Session, steps: Sequence[int]) -> Overview:
    """Run the steps that are not up to date. Raises for the first that does not pass."""
    failures: list[Standing] = []
    with locked(session.folder / "run"):
        write_overview(session)  # an earlier index must not outlive the results that it shows
        for last_run, step in zip([0, *steps], steps, strict=False):
            failures += pass_gates(session, step, last_run)
            found = standing(session, step)
            if found.state == "passed" and _has_notebook_report(session, found):
                announce(f"Step {step} is up to date")
            elif (found := _execute(session, step)).state != "passed":
                failures.append(found)
                if not session.parameters.ignore_gates:
                    break
        overview = write_overview(session)
    if failures:
        raise refusal(failures[0], f"\nReport: {session.folder / 'index.html'}")
    return overview


def _has_notebook_report(session: Session, found: Standing) -> bool:
    """A run that was killed after its checkpoint has left no report, or an older one."""
    if not (found.checkpoint and found.checkpoint.report):
        return False
    page, saved = session.folder / found.checkpoint.report, checkpoint_path(session.folder, found.step)
    return page.with_suffix(".ipynb").is_file() and page.is_file() and page.stat().st_mtime >= saved.stat().st_mtime
