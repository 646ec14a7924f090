"""Step 4: tests that keep the model working, on a tiny copy of it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from enabler_utils.models.files import ModelFiles
from enabler_utils.playbook.full_suite import runnable
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.steps.step import Finding, Step
from enabler_utils.playbook.users_probes import text_step_probes
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.model_tests import write_model_tests
from enabler_utils.port.pytest_run import run_pytest
from enabler_utils.port.suite import run_upstream_tests, suite_patch
from enabler_utils.port.suite_entry import suite_entry
from enabler_utils.port.tiny_model import TinyModel, choose_tiny_model
from enabler_utils.probes.suite import video_suite
from enabler_utils.report.display import notice
from enabler_utils.runners.bench import is_unsupported
from enabler_utils.runners.tensor_rules import has_tensor_rules

_OTHER_INPUTS = (
    "These tests run on the tiny model, with their own prompts and the built-in photograph, and not with your images. "
    "So they can find a fault that step 3 did not."
)


def parameters_of_tests(session: Session) -> dict[str, Any]:
    parameters, candidate = session.parameters, session.candidate
    # GenAI's port is generated already, and takes nothing more from a family file than its rules.
    for_rules = parameters.family_file if has_tensor_rules(parameters.family_file) else None
    same = ("exporter", "reference", "device", "trust_remote_code", "side_environment")
    if_chosen = {"accepted_differences", "tolerance", "ov_config", "scheduler_config"} & {*parameters.chosen}
    return {
        **{name: getattr(parameters, name) for name in same},
        **parameters.model_dump(mode="json", include=if_chosen),
        "candidate": candidate.name,
        "genai_build": parameters.genai_build if candidate.genai_build or session.reference.genai_build else None,
        "family_file": candidate.family_file or session.reference.family_file or for_rules,
    }


class CoverageStep(Step):
    number = 4
    required = ("Tiny model", "Tests", "GenAI's test suite")

    def choose_tiny_model(self) -> TinyModel:
        parameters, session = self.parameters, self.session
        tiny = choose_tiny_model(
            session.original.files,
            None if parameters.tiny_model_id else session.twin().source.folder,
            session.folder,
            hosted_id=parameters.tiny_model_id,
            require_hosted=parameters.require_hosted_tiny_model,
            python_path=session.environment.python_path,
            trust_remote_code=parameters.trust_remote_code,
        )
        self.findings["Tiny model"] = Finding(
            blockers=list(tiny.problems), warnings=list(tiny.notes), facts=tiny.facts()
        )
        return tiny

    def write_tests(self, tiny: TinyModel) -> list[Path]:
        if tiny.folder is None:
            return []
        with self.session.bench:
            videos, left_out, _ = runnable(self.session, video_suite(ModelFiles(tiny.folder), 1)[:1])
            text = self.session.bench.trace(self.session.reference, text_step_probes(self.parameters)[0])  # of step 2
        if left_out:
            self.findings["Video test"] = Finding(warnings=left_out)
        video = videos[0].videos[0] if videos else None
        return write_model_tests(
            tiny.folder,
            self.session.folder,
            video=video,
            needs_picture=is_unsupported(text),
            **parameters_of_tests(self.session),
        )

    def run_tests(self, tests: list[Path]) -> Any:
        if not tests:
            self.findings["Tests"] = Finding(blockers=["No test ran, since there is no tiny model."])
            return notice(self.findings["Tests"].blockers[0], "failed")
        self.session.bench.close()
        run = run_pytest(tests, self.session.folder)
        problems = tuple(f"{problem}\n{_OTHER_INPUTS}" if run.failures else problem for problem in run.problems)
        return self._record("Tests", replace(run, problems=problems))

    def extend_genai_suite(self, tiny: TinyModel) -> list[Any]:
        """The patch to GenAI's tests, docs and workflows, and what came of running those tests."""
        parameters, session = self.parameters, self.session
        if not parameters.genai_checkout:
            return [
                self._skip("GenAI's test suite", "No genai_checkout was given, so GenAI's own suite is left alone.")
            ]
        checkout, version = Checkout.open(parameters.genai_checkout), session.environment.transformers_version
        entry = suite_entry(
            session.export,
            hub_id=session.hub_id,
            hosted_id=tiny.hosted_id,
            transformers_version=version,
            trust_remote_code=parameters.trust_remote_code,
        )
        patch = self._record(
            "GenAI's test suite", suite_patch(checkout, entry, session.folder, apply=parameters.apply_patch)
        )
        candidate = session.candidate
        runs = run_upstream_tests(
            checkout, entry, patch, candidate.build if candidate.kind.uses_genai_build else None, session.folder
        )
        return [patch, *(self._record(f"GenAI's tests, run {number}", run) for number, run in enumerate(runs, 1))]
