"""What all steps share: gates on the way in, findings on the way, a checkpoint at the end."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from markupsafe import Markup

from enabler_utils.errors import Blocked
from enabler_utils.playbook.checkpoints import STEPS, Checkpoint
from enabler_utils.playbook.gates import open_session, pass_gates, refusal
from enabler_utils.playbook.kernel import RENDERED_VARIABLE
from enabler_utils.playbook.notebook import Begun
from enabler_utils.playbook.overview import notices, write_overview
from enabler_utils.playbook.parameters import Parameters
from enabler_utils.playbook.staleness import Standing, inputs_of
from enabler_utils.port.outcome import Outcome
from enabler_utils.report.index import store_plot
from enabler_utils.report.markup import bold, box, facts, heading, labelled, line, lines, note, notice, stack
from enabler_utils.report.navigation import link, way_back
from enabler_utils.report.pages import write_page
from enabler_utils.verdict.judgement import Judgement

AnyOutcome = TypeVar("AnyOutcome", bound=Outcome)


@dataclass
class Finding:
    problems: list[str] = field(default_factory=list)  # fail the step
    blockers: list[str] = field(default_factory=list)  # leave it undecided
    warnings: list[str] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] | None = None  # as they were when it was found, if a later change would void it
    judgement: Judgement = field(default_factory=Judgement)  # of the plan that it comes from, if any


class Step(Begun):
    number: ClassVar[int]
    required: ClassVar[tuple[str, ...]]  # findings without which the step cannot pass

    def __init__(self, parameters: Parameters) -> None:
        """Runs the earlier steps that are missing or stale, and raises if one of them has failed."""
        super().__init__(parameters)
        self.session = open_session(parameters)
        ignored = pass_gates(self.session, self.number)
        said = "Ignored gate: Step {} ({}) did not pass. Its own report says why."
        self.notices = [*notices(self.session), *(said.format(gate.step, STEPS[gate.step][1]) for gate in ignored)]
        self._gates_passed = self.number > 1 and not ignored
        self.findings: dict[str, Finding] = {}
        self._started = time.monotonic()

    def _repr_html_(self) -> str:
        model, in_banner = self.session.original, [] if self._is_watched else notices(self.session)
        said = f"{model.hub_id or model.name} ({model.files.model_type}), on {self.parameters.device}."
        opening = notice(said + " The steps before this one have passed." * self._gates_passed)
        return stack(
            opening, *(notice(text, "warning") for text in self.notices if text not in in_banner)
        )._repr_html_()

    def _record(self, title: str, outcome: AnyOutcome) -> AnyOutcome:
        self.findings[title] = Finding(list(outcome.problems), warnings=list(outcome.notes), facts=outcome.facts())
        return outcome

    def _require(self, title: str, call: str) -> None:
        if title not in self.findings:
            raise Blocked(f"This needs the result of step.{call}. Run that cell first.")

    def _skip(self, title: str, reason: str) -> Any:
        self.findings[title] = Finding()
        return notice(reason)

    def _telling_plot(self) -> Markup | None:
        """For the index, if the step found a divergence."""
        return None

    def _sections(self) -> Iterator[object]:
        """Of the page that the step writes where its notebook is not rendered."""
        for title, found in self.findings.items():
            body = labelled("failed", "Problem", found.problems + found.blockers)
            body += labelled("warning", "Warning", found.warnings) + facts(found.facts)
            if body and not found.judgement.comparisons:
                yield heading(title, 2) + body

    def _write_page(self, checkpoint: Checkpoint) -> str:
        """The report's name. `enabler run` renders the notebook; under JupyterLab or papermill, that is not ours."""
        name, title = STEPS[self.number]
        if not self._is_watched:
            return f"{name}.html"
        path, verdict = self.session.folder / f"{name}-results.html", str(Standing(self.number, checkpoint, []))
        title = f"Step {self.number}: {title}, {self.session.original.name}"
        top = box(checkpoint.status, verdict) + labelled("warning", "Note", self.notices)
        write_page(path, title, top, self._sections(), above=way_back())
        return path.name

    def finish(self) -> Any:
        """Write the checkpoint and the index. Raises unless the step has passed."""
        self.session.bench.close()
        if missing := [title for title in self.required if title not in self.findings]:
            raise Blocked(f"The step cannot finish without: {', '.join(missing)}. Run the cells above first.")
        inputs, findings = inputs_of(self.session, self.number), self.findings.values()
        for title, finding in self.findings.items():
            if changed := [name for name, value in (finding.inputs or {}).items() if inputs.get(name) != value]:
                again = "Run the cells above again." if self._is_watched else "Run again."
                raise Blocked(f"Changed since {title!r} ran: {', '.join(changed)}. {again}")
        problems = [problem for finding in findings for problem in finding.problems]
        blockers = [blocker for finding in findings for blocker in finding.blockers]
        checkpoint = Checkpoint(
            self.number,
            "failed" if problems else "blocked" if blockers else "passed",
            inputs,
            reasons=problems + blockers,
            warnings=list(dict.fromkeys(warning for finding in findings for warning in finding.warnings)),
            notices=self.notices,
            accepted=len({name for finding in findings for name in finding.judgement.accepted}),
            comparisons=[{**one.as_dict()} for finding in findings for one in finding.judgement.comparisons],
            facts={title: finding.facts for title, finding in self.findings.items() if finding.facts},
            finished=datetime.now(UTC).isoformat(timespec="milliseconds"),
            seconds=time.monotonic() - self._started,
        )
        checkpoint = replace(checkpoint, report=self._write_page(checkpoint))
        if problems and (plot := self._telling_plot()):
            store_plot(self.session.folder, self.number, checkpoint.finished, plot)
        checkpoint.save(self.session.folder)
        overview = write_overview(self.session)
        index = self.session.folder / "index.html"
        if checkpoint.status != "passed":
            raise refusal(Standing(self.number, checkpoint, []), f"\nReport: {index}" * self._is_watched)
        status = "" if self.number < 3 else f" Status: {overview['status']}. {overview['reason']}"
        verdict = f"Step {self.number} passed.{status}"
        if not self._is_watched:
            return notice(verdict, "passed")
        nearby = os.path.relpath(index) if index.anchor == Path.cwd().anchor else None  # JupyterLab opens such a link
        said = lines(
            bold(verdict),
            overview["next_action"] and f"Next: {overview['next_action']}",
            line("Report: ", replace(line(index), content=link(index, nearby))),
            note("JupyterLab's preview does not follow links between pages. For those, open the file in your browser."),
        )
        return box("passed", said)

    @property
    def _is_watched(self) -> bool:
        """Whether the notebook is the user's own. `enabler run` makes a page of it, and names the index itself."""
        return RENDERED_VARIABLE not in os.environ
