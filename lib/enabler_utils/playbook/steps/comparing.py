"""What steps 2 and 3 share: comparisons as findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from markupsafe import Markup

from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import inputs_of
from enabler_utils.playbook.steps.step import Finding, Step
from enabler_utils.probes.probe import Probe
from enabler_utils.report.comparison_page import comparison_section, stage_sections, telling_plot
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.records import ComparisonRecord
from enabler_utils.verdict.results import Comparison


def other_back_end(session: Session) -> Runner | None:
    name = session.candidate.kind.other_back_end
    return session.as_candidate(name) if name and name != session.reference_name else None


def _divergences(comparison: Comparison) -> list[str]:
    """One sentence for each stage and cause, however many probes show it."""
    alike = defaultdict(list)
    for compared in comparison.probes:
        if not compared.accepted and (first := compared.describe_divergence()):
            alike[first["stage"], first["cause"]].append(first)
    return [
        f"diverges at {stage} ({cause}) on {', '.join(first['probe'] for first in found)}: {found[0]['evidence']}"
        for (stage, cause), found in alike.items()
    ]


def _blockers(comparison: Comparison) -> list[str]:
    alike = defaultdict(list)
    for compared in comparison.probes:
        if not compared.accepted and compared.blocker:
            alike[compared.blocker].append(compared.probe.name)
    reasons = [f"{', '.join(names)}: {blocker}" for blocker, names in alike.items()]
    return reasons or list(filter(None, [comparison.blocker]))


class ComparingStep(Step):
    main_comparison: Comparison | None = None
    _made: tuple[tuple[Session, Comparison], ...] = ()  # the full suite may run on the twin's session

    def write_reproduction(
        self, comparison: Comparison, folder: str | Path, include_my_files: bool = False, probe: str | None = None
    ) -> Path:
        """A small folder with which the makers of a library see a divergence of this step."""
        from enabler_utils.playbook.reproducing import write_reproduction

        session = next((one for one, made in self._made if made is comparison), self.session)
        return write_reproduction(session, comparison, folder, include_my_files, probe)

    def _candidates(self) -> list[Runner]:
        """A port to GenAI must work on both its back ends."""
        first = self.session.candidate
        is_port = first.kind.uses_genai_build and self.parameters.genai_checkout and self.parameters.candidate == "auto"
        second = other_back_end(self.session) if is_port or self.parameters.both_back_ends else None
        return [first, second] if second else [first]

    def _compare(
        self, session: Session, role: str, reference: Runner, candidate: Runner, probes: Sequence[Probe]
    ) -> tuple[Comparison, Finding]:
        """`role` says who owns a divergence: "export", "port", or "suite" for either."""
        inputs = inputs_of(self.session, self.number)
        comparison = session.compare(reference, candidate, probes, skip_too_long=role == "suite")
        comparison = comparison.accepting(self.parameters.accepted_differences)
        label = (
            comparison.title
            + (" (full suite)" if role == "suite" else "")
            + " on the twin" * (session is not self.session)
        )
        finding = Finding(warnings=comparison.warnings, inputs=inputs, compared=comparison)
        for one in (compared for compared in comparison.probes if compared.accepted):
            finding.warnings.append(f"Accepted: {one.probe.name} is {one.verdict} in {label}. {one.accepted}")
        finding.problems = [f"{label}: {reason}" for reason in _divergences(comparison)]
        finding.blockers = [f"{label}: {reason}" for reason in _blockers(comparison)]
        finding.comparisons.append({"label": label, "role": role, **comparison.as_dict()})
        self.findings[label] = finding
        self._made += ((session, comparison),)
        return comparison, finding

    def _accepted(self) -> set[str]:
        recorded = (comparison for finding in self.findings.values() for comparison in finding.comparisons)
        return {probe["name"] for comparison in recorded for probe in comparison["probes"] if probe["accepted"]}

    def _note_unused_acceptances(self, names: set[str]) -> None:
        warnings = [
            f"The accepted difference {name!r} no longer occurs, or names no probe. Remove it."
            for name in sorted(names)
        ]
        self.findings["Accepted differences"] = Finding(warnings=warnings)

    def _recorded(self) -> Iterator[tuple[ComparisonRecord, Comparison]]:
        """Each comparison that counts, in the order of the index."""
        for finding in self.findings.values():
            if finding.compared:
                yield cast(ComparisonRecord, finding.comparisons[0]), finding.compared

    def _telling_plot(self) -> Markup | None:
        return next((telling_plot(one) for _, one in self._recorded() if one.first_diverged), None)

    def _sections(self) -> Iterator[Markup]:
        for record, comparison in self._recorded():
            yield comparison_section(record, comparison)
        if self.main_comparison:
            yield stage_sections(self.main_comparison)
        yield from super()._sections()
