"""What steps 2 and 3 share: plans, and their judgements as findings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from markupsafe import Markup

from enabler_utils.errors import BadInput
from enabler_utils.playbook.engine import run
from enabler_utils.playbook.plan import Plan
from enabler_utils.playbook.reproducing import write_reproduction
from enabler_utils.playbook.result import Result
from enabler_utils.playbook.staleness import inputs_of
from enabler_utils.playbook.steps.step import Finding, Step
from enabler_utils.playbook.tries import try_out
from enabler_utils.playbook.users_probes import image_step_probes, text_step_probes
from enabler_utils.probes.images import PHOTO
from enabler_utils.probes.probe import Probe
from enabler_utils.report.display import view
from enabler_utils.report.markup import heading
from enabler_utils.report.pages import stage_sections, telling_plot
from enabler_utils.report.parts import comparison_of
from enabler_utils.report.wording import purpose
from enabler_utils.verdict.results import Comparison


def check_probes(probes: list[Probe]) -> None:
    """No probes would look like none that applies, and results are looked up by name."""
    if not probes or len({probe.name for probe in probes}) < len(probes):
        raise BadInput("Give at least one probe, such as those of step.probes(), and each a name of its own.")


class ComparingStep(Step):
    main_comparison: Comparison | None = None

    def write_reproduction(
        self, comparison: object, folder: str | Path, include_my_files: bool = False, probe: str | None = None
    ) -> Path:
        """A small folder with which the makers of a library see a divergence of this step."""
        return write_reproduction(self.session, comparison_of(comparison, probe), folder, include_my_files, probe)

    def try_out(self, *asked: object, **changes: Any) -> Result:
        """Compare on other prompts or probes, or with other parameters, under this notebook's. Its record stays."""
        self.session.bench.close()
        is_on_text = self.number == 2
        picture = None if is_on_text else next(iter(self.parameters.images), PHOTO)
        return try_out(self.parameters, asked, changes, text_step_probes if is_on_text else image_step_probes, picture)

    @property
    def _on_both_back_ends(self) -> bool:
        """A port to GenAI must work on both."""
        parameters = self.parameters
        is_port = parameters.genai_checkout and parameters.candidate == "auto"
        return parameters.both_back_ends or bool(is_port and self.session.candidate.kind.uses_genai_build)

    def _run(self, title: str, plan: Plan) -> Result:
        """Records the plan's judgement under `title`, in place of an earlier one."""
        self.findings.pop(title, None)
        inputs, result = inputs_of(self.session, self.number), run(plan)
        judged = result.judgement
        self.findings[title] = Finding(
            judged.problems, judged.blockers, judged.warnings, inputs=inputs, judgement=judged
        )
        return result

    def _note_unused_acceptances(self, names: set[str]) -> None:
        used = {name for finding in self.findings.values() for name in finding.judgement.accepted}
        warnings = [
            f"The accepted difference {name!r} accepts nothing here. Correct or remove it."
            for name in sorted(names - used)
        ]
        self.findings["Accepted differences"] = Finding(warnings=warnings)

    @property
    def _comparisons(self) -> list[Comparison]:
        """Each that counts, in the order of the index."""
        return [one for finding in self.findings.values() for one in finding.judgement.comparisons]

    def _telling_plot(self) -> Markup | None:
        return next((telling_plot(one) for one in self._comparisons if one.first_diverged), None)

    def _sections(self) -> Iterator[object]:
        for one in self._comparisons:
            yield heading(purpose(one.as_dict()), 2) + view(one)
        if self.main_comparison:
            yield stage_sections(self.main_comparison)
        yield from super()._sections()
