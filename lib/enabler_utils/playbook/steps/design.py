"""Step 1: export the model, analyse it, and design its port."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from enabler_utils.core.progress import announce
from enabler_utils.models.declarations import weight_format_of
from enabler_utils.models.export import export_facts, export_findings, export_warnings
from enabler_utils.playbook.export_relabelled import try_relabelling
from enabler_utils.playbook.steps.step import Finding, Step
from enabler_utils.port.analysis.design import Design, design_for
from enabler_utils.port.analysis.document import has_design_section, write_analysis
from enabler_utils.port.analysis.inspection import Analysis, inspect_model
from enabler_utils.port.checkout import Checkout
from enabler_utils.report.display import table
from enabler_utils.report.html import tag
from enabler_utils.report.prose import nested_prose


class DesignStep(Step):
    number = 1
    required = ("Export", "Design")

    def export(self) -> Any:
        session = self.session
        export, environment = session.export, session.environment
        facts = {
            "Model type": export.model_type,
            "Source": "exported from the checkpoint" if session.makes_export else "the IR folder that was given",
            "Weights": weight_format_of(export),
            "Sub-models": ", ".join(export.ir_parts),
            "transformers": environment.transformers_version
            + (" (side environment)" if environment.python_path else ""),
        }
        facts |= export_facts(export.folder)
        found = [*export_findings(export.folder), *export_warnings(export.folder)]
        self.findings["Export"] = Finding(warnings=found, facts=facts)
        return table(facts | {f"Finding {number}": text for number, text in enumerate(found, 1)})

    @cached_property
    def _genai_refusal(self) -> str | None:
        refusal = self.session.genai_refusal()
        self.session.bench.close()
        return refusal

    def analyse(self) -> Analysis:
        session = self.session
        _, trusted = self._genai_refusal, self.parameters.trust_remote_code  # while the inspection's libraries load
        return inspect_model(session.source, session.export, session.environment, trusted, session.log("analysis"))

    def design(self, analysis: Analysis) -> Design:
        """Writes analysis.md, which says too whether the installed GenAI loads the export."""
        checkout = self.parameters.genai_checkout
        refusal = self._genai_refusal
        families = list(Checkout.open(checkout).families) if checkout else None
        design = design_for(analysis, refusal is None, refusal or "", families)
        relabelled = self._relabelled() if refusal else {}
        path = self.session.folder / "analysis.md"
        write_analysis(path, analysis, design, self.parameters.analysis_file)
        self.findings["Design"] = Finding(
            problems=[] if has_design_section(path) else ["analysis.md has no design section."],
            warnings=analysis.prompt_warnings,
            facts={"Installed GenAI": refusal or "loads this model", "Closest family": design.closest} | relabelled,
        )
        return design

    def _relabelled(self) -> dict[str, str]:
        tried = try_relabelling(self.session)
        for found in (one for one in tried if not one.difference):
            announce(str(found))
        return {f"Relabelled as {one.model_type}": str(one) for one in tried}

    def _sections(self) -> Iterator[object]:
        yield from super()._sections()
        yield tag("h2", "Analysis") + nested_prose((self.session.folder / "analysis.md").read_text(encoding="utf-8"))
