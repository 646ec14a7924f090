"""Step 5: check that all is there and current, and write the page that a reviewer reads."""

from functools import partial
from typing import Any

from enabler_utils.playbook.checkpoints import STEPS
from enabler_utils.playbook.staleness import standing
from enabler_utils.playbook.steps.step import Finding, Step
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.diff_check import DiffCheck, check_diff
from enabler_utils.port.family import is_upstream
from enabler_utils.port.pull_request import check_gaps, measured_speed, write_pull_request
from enabler_utils.report.display import table
from enabler_utils.runners.genai_build import GenAIBuild
from enabler_utils.runners.kinds import KINDS
from enabler_utils.verdict.semantic import similarities

_FILES = ("analysis.md", "test_text_only_compare.py", "test_image_text_compare.py")


class ReviewStep(Step):
    number = 5
    required = ("Deliverables", "Diff")

    def check_deliverables(self) -> Any:
        steps = [standing(self.session, step) for step in range(1, self.number)]
        reports = [step.checkpoint.report for step in steps if step.checkpoint and step.checkpoint.report]
        files = {name: (self.session.folder / name).is_file() for name in (*_FILES, *reports)}
        facts = {f"Step {step.step}: {STEPS[step.step][1]}": step.state for step in steps}
        facts |= {name: "present" if present else "missing" for name, present in files.items()}
        problems = [
            f"Step {step.step} must pass first, and its state is: {step.state}."
            for step in steps
            if step.state != "passed"
        ]
        problems += [f"{name} is missing. Run its step again." for name, present in files.items() if not present]
        self.findings["Deliverables"] = Finding(problems, facts=facts)
        return table(facts)

    def check_diff(self) -> Any:
        if not self.parameters.genai_checkout:
            return self._skip("Diff", "No genai_checkout was given, so there is no diff to check.")
        checkout, model_type = Checkout.open(self.parameters.genai_checkout), self.session.original.files.model_type
        diff = self._record("Diff", check_diff(checkout, self.session.folder, model_type))
        if not is_upstream(checkout, model_type) and (in_genai := self._in_genai()):
            gaps = check_gaps(self.session.export, in_genai)
            self.findings["Gaps"] = Finding(blockers=list(gaps.problems), facts=gaps.facts())
            self._describe(checkout, diff, in_genai)
        return diff

    def _in_genai(self) -> list[Any]:
        """The comparisons in which the real VLMPipeline passed."""
        steps = (standing(self.session, step) for step in (2, 3))
        passed = (
            one for step in steps if step.state == "passed" and step.checkpoint for one in step.checkpoint.comparisons
        )
        return [one for one in passed if KINDS[one["candidate"]].uses_genai_build]

    def _describe(self, checkout: Checkout, diff: DiffCheck, in_genai: list[Any]) -> None:
        session = self.session
        speed = measured_speed(
            session.export, GenAIBuild.locate(self.parameters.genai_build), session.device, session.folder
        )
        model, score = session.hub_id or session.original.name, partial(similarities, session.bench)
        path = write_pull_request(checkout, session.export, model, in_genai, score, speed, diff.files, session.folder)
        self.findings["Pull request"] = Finding(facts={"Text": str(path), "Speed": speed})
