"""Each checkpoint gates the next step."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from enabler_utils.errors import Blocked, StepFailed
from enabler_utils.playbook.checkpoints import checkpoint_path
from enabler_utils.playbook.execution import Kernel, execute_step
from enabler_utils.playbook.overview import write_overview
from enabler_utils.playbook.parameters import Parameters
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import Standing, standing
from enabler_utils.playbook.users_probes import for_model, image_step_probes, text_step_probes
from enabler_utils.progress import announce
from enabler_utils.storage import locked


def open_session(parameters: Parameters) -> Session:
    """The media are read first, so that a bad file is reported before any download or export."""
    probes = [*text_step_probes(parameters), *image_step_probes(parameters)]
    session = Session(parameters)
    for_model(probes, parameters, session.original.files)
    return session


def pass_gates(
    session: Session, step: int, already_run: Sequence[int] = (), kernel: Kernel | None = None
) -> list[Standing]:
    """Run each earlier step that is missing or stale. Returns the failures that `ignore_gates` lets through."""
    ignored = []
    for earlier in range(1, step):
        found = standing(session, earlier)
        may_have_cleared = found.state == "blocked" and earlier not in already_run
        if found.state in ("not run", "stale") or may_have_cleared:
            found = Standing(earlier, execute_step(session, earlier, kernel), [])
        if found.state != "passed":
            if not session.parameters.ignore_gates:
                raise refusal(found, f"\nThat blocks step {step}: fix it, or set ignore_gates.")
            ignored.append(found)
    return ignored


def refusal(step: Standing, advice: str = "") -> Exception:
    return (StepFailed if step.state == "failed" else Blocked)(f"{step}{advice}")


def run_steps(session: Session, steps: Sequence[int]) -> dict[str, Any]:
    """Run the steps that are not up to date, and return the overview. Raises for the first that does not pass."""
    failures: list[Standing] = []
    done: list[int] = []
    with locked(session.folder / "run"), closing(Kernel()) as kernel:
        write_overview(session)  # an earlier index must not outlive the results that it shows
        for step in steps:
            failures += pass_gates(session, step, done, kernel)
            found = standing(session, step)
            if found.state == "passed" and _has_notebook_report(session, found):
                announce(f"Step {step} is up to date")
            else:
                found = Standing(step, execute_step(session, step, kernel), [])
            done = list(range(1, step + 1))
            if found.state != "passed":
                failures.append(found)
                if not session.parameters.ignore_gates:
                    break
        overview = write_overview(session)
    if failures:
        raise refusal(failures[0], f"\nReport: {session.folder / 'index.html'}")
    return overview


def _has_notebook_report(session: Session, found: Standing) -> bool:
    """A run that was killed after its checkpoint has left no report, or an older one."""
    checkpoint = found.checkpoint
    if not checkpoint or not checkpoint.report:
        return False
    report, saved = session.folder / checkpoint.report, checkpoint_path(session.folder, found.step)
    return (
        report.with_suffix(".ipynb").is_file() and report.is_file() and report.stat().st_mtime >= saved.stat().st_mtime
    )
