"""Step 2: scaffold and build the port if there is a checkout, then compare on text."""

from typing import Any

from enabler_utils.diagnosis.compression import changed_by_compression
from enabler_utils.errors import BadInput
from enabler_utils.playbook.steps.comparing import ComparingStep
from enabler_utils.playbook.steps.step import Finding
from enabler_utils.playbook.users_probes import text_step_probes
from enabler_utils.port.build import run_build
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.port_patch import port_patch
from enabler_utils.port.provenance import check_provenance
from enabler_utils.probes.probe import Probe
from enabler_utils.report.display import notice
from enabler_utils.runners.genai_build import GenAIBuild
from enabler_utils.runners.traces.turn import Stage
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
        if any(self.findings[title].problems for title in self.required[:3] if title in self.findings):
            self.findings["Comparison"] = Finding()
            self.finish()
        comparisons = []
        for candidate in self._candidates():
            comparison, finding = self._compare(self.session, "port", self.session.reference, candidate, probes)
            for compared in comparison.probes:
                answers = [[turn.ids for turn in trace.turns] for trace in (compared.reference, compared.candidate)]
                if compared.verdict.passes and answers[0] != answers[1] and not changed_by_compression(compared):
                    name, detail = compared.probe.name, compared[Stage.GENERATION].summary
                    if compared.accepted or name in self.parameters.accepted_differences:
                        finding.warnings.append(
                            f"Accepted: {name}: {detail}. {self.parameters.accepted_differences[name]}"
                        )
                    else:
                        finding.problems.append(f"{comparison.title}: the ids of {name} are not identical: {detail}")
            comparisons.append(comparison)
        different = {c.probe.name for one in comparisons for c in one.probes if c[Stage.GENERATION].verdict != "match"}
        listed = {name for name in self.parameters.accepted_differences if name in {probe.name for probe in probes}}
        self._note_unused_acceptances(listed - self._accepted() - different)
        self.main_comparison = next((one for one in comparisons if not one.verdict.passes), comparisons[0])
        self.findings["Comparison"] = Finding(blockers=[] if len(probes) >= 3 else ["Step 2 needs at least 3 prompts."])
        return comparisons
