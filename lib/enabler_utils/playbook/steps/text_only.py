"""Step 2: scaffold and build the port if there is a checkout, then compare on text."""

from typing import Any

from enabler_utils.errors import BadInput
from enabler_utils.playbook.plan import Also, Plan, also
from enabler_utils.playbook.steps.comparing import ComparingStep, check_probes
from enabler_utils.playbook.steps.step import Finding
from enabler_utils.playbook.users_probes import text_step_probes
from enabler_utils.port.build import run_build
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.port_patch import port_patch
from enabler_utils.port.provenance import check_provenance
from enabler_utils.probes.probe import Probe
from enabler_utils.report.display import notice
from enabler_utils.runners.bench import is_unsupported
from enabler_utils.runners.genai_build import GenAIBuild
from enabler_utils.verdict.results import Comparison


class TextStep(ComparingStep):
    number = 2
    required = ("Port patch", "Build", "Provenance", "Comparison")

    def scaffold(self) -> Any:
        if not self.parameters.genai_checkout:
            return self._skip("Port patch", "No genai_checkout was given, so no C++ is written.")
        session, parameters = self.session, self.parameters
        patch = port_patch(
            Checkout.open(self.parameters.genai_checkout),
            session.export,
            session.folder,
            port=parameters.port,
            apply=parameters.apply_patch,
            family_file=lambda: session.family_file,
        )
        return self._record("Port patch", patch)

    def build(self) -> Any:
        parameters = self.parameters
        if not (parameters.genai_checkout and parameters.build_command):
            return self._skip("Build", "No build_command was given, so nothing is built.")
        self.session.bench.close()  # a worker would keep the old library open
        checkout = Checkout.open(parameters.genai_checkout)
        return self._record("Build", run_build(checkout, parameters.build_command, self.session.folder))

    def provenance(self) -> Any:
        parameters = self.parameters
        if not (parameters.genai_checkout and (parameters.build_command or parameters.genai_build)):
            return self._skip("Provenance", "No build of a checkout is under test.")
        try:
            build = GenAIBuild.locate(parameters.genai_build)
        except BadInput as error:
            self.findings["Provenance"] = Finding([str(error)])
            return notice(str(error), "failed")
        checkout = Checkout.open(parameters.genai_checkout)
        return self._record("Provenance", check_provenance(checkout, build, self.session.folder))

    def probes(self) -> list[Probe]:
        return text_step_probes(self.parameters)

    def compare(self, probes: list[Probe]) -> list[Comparison]:
        """One comparison for each back end under test. With a failed build there is nothing to compare."""
        check_probes(probes)
        if any(self.findings[title].problems for title in self.required[:3] if title in self.findings):
            self.findings["Comparison"] = Finding()
            self.finish()
        session = self.session
        if all(is_unsupported(session.bench.trace(session.reference, probe)) for probe in probes):
            reason = "Step 2 is not applicable: the model takes no prompt without a picture."
            self.findings["Comparison"] = Finding(warnings=[reason])
            return []
        further = also(Also.SAME_ANSWERS, OTHER_BACK_END=self._on_both_back_ends)
        result = self._run("Comparison", Plan(self.session, tuple(probes), further))
        self.findings["Comparison"].blockers += ["Step 2 needs at least 3 prompts."] * (len(probes) < 3)
        self._note_unused_acceptances(set(self.parameters.accepted_differences) & {probe.name for probe in probes})
        self.main_comparison = result.comparison
        return list(result.judgement.comparisons)
