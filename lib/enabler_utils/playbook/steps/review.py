"""Step 5: check that all is there and current, and write the page that a reviewer reads."""

from typing import Any

from enabler_utils.playbook.checkpoints import STEPS
from enabler_utils.playbook.staleness import standing
from enabler_utils.playbook.steps.step import Finding, Step
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.diff_check import check_diff
from enabler_utils.report.display import table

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
        return self._record("Diff", check_diff(checkout, self.session.folder, model_type))
