"""What all steps share: gates on the way in, findings on the way, a checkpoint at the end."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar, Self, TypeVar

from enabler_utils.errors import Blocked
from enabler_utils.playbook.checkpoints import STEPS, Checkpoint
from enabler_utils.playbook.execution import RENDERED_VARIABLE
from enabler_utils.playbook.gates import open_session, pass_gates, refusal
from enabler_utils.playbook.notebook_parameters import notebook_parameters
from enabler_utils.playbook.overview import notices, write_overview
from enabler_utils.playbook.parameters import Parameters
from enabler_utils.playbook.staleness import Standing, inputs_of
from enabler_utils.port.outcome import Outcome
from enabler_utils.report.display import enable_display, notice

AnyOutcome = TypeVar("AnyOutcome", bound=Outcome)


@dataclass
class Finding:
    problems: list[str] = field(default_factory=list)  # fail the step
    blockers: list[str] = field(default_factory=list)  # leave it undecided
    warnings: list[str] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    comparisons: list[dict[str, Any]] = field(default_factory=list)
    inputs: dict[str, str] | None = None  # as they were when it was found, if a later change would void it


class Step:
    number: ClassVar[int]
    required: ClassVar[tuple[str, ...]]  # findings without which the step cannot pass

    def __init__(self, parameters: Parameters) -> None:
        """Runs the earlier steps that are missing or stale, and raises if one of them has failed."""
        self.parameters = parameters
        self.session = open_session(parameters)
        ignored = pass_gates(self.session, self.number)
        self.notices = [*notices(self.session), *(f"Ignored gate: {gate}" for gate in ignored)]
        self.findings: dict[str, Finding] = {}
        self._started = time.monotonic()

    @classmethod
    def begin(cls, namespace: Mapping[str, Any]) -> Self:
        """Start the step from a notebook's `globals()`."""
        enable_display()
        return cls(notebook_parameters(namespace))

    def _repr_html_(self) -> str:
        source = self.session.original
        opening = notice(
            f"{self.session.hub_id or source.name} ({source.files.model_type}), on {self.parameters.device}"
        )
        return "".join(shown._repr_html_() for shown in [opening, *(notice(text, "warning") for text in self.notices)])

    def _record(self, title: str, outcome: AnyOutcome) -> AnyOutcome:
        self.findings[title] = Finding(list(outcome.problems), warnings=list(outcome.notes), facts=outcome.facts())
        return outcome

    def _skip(self, title: str, reason: str) -> Any:
        self.findings[title] = Finding()
        return notice(reason)

    def _write_report(self) -> str | None:
        """The report's name. `enabler run` renders the notebook; under JupyterLab or papermill, that is not ours."""
        return f"{STEPS[self.number][0]}.html" if RENDERED_VARIABLE in os.environ else None

    def finish(self) -> Any:
        """Write the checkpoint and the index. Raises unless the step has passed."""
        self.session.bench.close()
        if missing := [title for title in self.required if title not in self.findings]:
            raise Blocked(f"The step cannot finish without: {', '.join(missing)}. Run the cells above first.")
        inputs, findings = inputs_of(self.session, self.number), self.findings.values()
        for title, finding in self.findings.items():
            if changed := [name for name, value in (finding.inputs or {}).items() if inputs.get(name) != value]:
                raise Blocked(f"Changed since {title!r} ran: {', '.join(changed)}. Run the cells above again.")
        problems = [problem for finding in findings for problem in finding.problems]
        blockers = [blocker for finding in findings for blocker in finding.blockers]
        checkpoint = Checkpoint(
            self.number,
            "failed" if problems else "blocked" if blockers else "passed",
            inputs,
            reasons=problems + blockers,
            warnings=list(dict.fromkeys(warning for finding in findings for warning in finding.warnings)),
            notices=self.notices,
            comparisons=[comparison for finding in findings for comparison in finding.comparisons],
            facts={title: finding.facts for title, finding in self.findings.items() if finding.facts},
            finished=datetime.now(UTC).isoformat(timespec="milliseconds"),
            seconds=time.monotonic() - self._started,
            report=self._write_report(),
        )
        checkpoint.save(self.session.folder)
        overview = write_overview(self.session)
        if checkpoint.status != "passed":
            raise refusal(Standing(self.number, checkpoint, []))
        status = "" if self.number < 3 else f" Status: {overview['status']}."
        return notice(f"Step {self.number} passed.{status}", "passed")
