"""Each checkpoint gates the next step."""

from collections.abc import Sequence
from typing import Any

from enabler_utils.core.jobs.connection import preload
from enabler_utils.core.jobs.preloads import WITH_OPTIMUM, WITH_TRANSFORMERS
from enabler_utils.core.progress import announce
from enabler_utils.core.storage import locked
from enabler_utils.errors import Blocked, StepFailed
from enabler_utils.playbook.checkpoints import checkpoint_path
from enabler_utils.playbook.execution import execute_step
from enabler_utils.playbook.overview import write_overview
from enabler_utils.playbook.parameters import Parameters, refuse_unread
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import Inputs, Standing
from enabler_utils.playbook.users_probes import for_model, image_step_probes, text_step_probes


def open_session(parameters: Parameters) -> Session:
    """The media are read first, so that a bad file is reported before any download or export."""
    refuse_unread(parameters, "run")
    probes = [*text_step_probes(parameters), *image_step_probes(parameters)]
    session = Session(parameters)
    for_model(probes, parameters, session.original.files)
    return session


class _Run:
    def __init__(self, session: Session) -> None:
        self.session, self.inputs = session, Inputs(session)

    def execute(self, step: int) -> Standing:
        if step == 1:  # it needs them for the export and the inspection, and they load while the kernel starts
            libraries = WITH_OPTIMUM if self.session.by_optimum else WITH_TRANSFORMERS
            preload(libraries, self.session.environment.variables(self.session.parameters.trust_remote_code))
        checkpoint = execute_step(self.session, step)
        self.inputs = Inputs(self.session)
        return Standing(step, checkpoint, [])

    def pass_gates(self, step: int, already_run: Sequence[int] = ()) -> list[Standing]:
        ignored = []
        for earlier in range(1, step):
            found = self.inputs.standing(earlier)
            may_have_cleared = found.state == "blocked" and earlier not in already_run
            if found.state in ("not run", "stale") or may_have_cleared:
                found = self.execute(earlier)
            if found.state != "passed":
                if not self.session.parameters.ignore_gates:
                    raise refusal(found, f"\nThat blocks step {step}: fix it, or set ignore_gates.")
                ignored.append(found)
        return ignored


def pass_gates(session: Session, step: int) -> list[Standing]:
    """Run each earlier step that is missing or stale. Returns the failures that `ignore_gates` lets through."""
    return _Run(session).pass_gates(step)


def refusal(step: Standing, advice: str = "") -> Exception:
    return (StepFailed if step.state == "failed" else Blocked)(f"{step}{advice}")


def run_steps(session: Session, steps: Sequence[int]) -> dict[str, Any]:
    """Run the steps that are not up to date, and return the overview. Raises for the first that does not pass."""
    failures: list[Standing] = []
    done: list[int] = []
    with locked(session.folder / "run"):
        run = _Run(session)
        write_overview(run.inputs)  # an earlier index must not outlive the results that it shows
        for step in steps:
            failures += run.pass_gates(step, done)
            found = run.inputs.standing(step)
            if found.state == "passed" and _has_notebook_report(session, found):
                announce(f"Step {step} is up to date")
            else:
                found = run.execute(step)
            done = list(range(1, step + 1))
            if found.state != "passed":
                failures.append(found)
                if not session.parameters.ignore_gates:
                    break
        overview = write_overview(run.inputs)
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
