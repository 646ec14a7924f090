"""Puts what is known of the user's files beside a comparison's verdict. Two sides that share a mistake agree."""

from collections.abc import Mapping
from dataclasses import replace

from enabler_utils.models.export import export_findings
from enabler_utils.models.source import ModelSource
from enabler_utils.verdict.audit.coverage import coverage_of
from enabler_utils.verdict.audit.findings import Audit, Finding
from enabler_utils.verdict.audit.generation import generation_warnings
from enabler_utils.verdict.results import Comparison


def blocker_of(audit: Audit, accepted: Mapping[str, str]) -> str | None:
    blocking = [finding for finding in audit.findings if finding.blocks and finding.cause not in accepted]
    if not blocking:
        return None
    more = f" The warnings name {len(blocking) - 1} more." if blocking[1:] else ""
    return (
        f"The model that runs is not the one in your files, so agreement proves nothing. {blocking[0].text}{more} "
        f"To go on all the same, list {blocking[0].cause} in accepted_differences."
    )


def _warning(finding: Finding, accepted: Mapping[str, str]) -> str:
    reason = accepted.get(finding.cause)
    return f"Accepted: {finding} {reason}" if reason and finding.blocks else str(finding)


def with_audit(comparison: Comparison, audit: Audit, source: ModelSource, accepted: Mapping[str, str]) -> Comparison:
    """A finding that blocks leaves a divergence as it is, and turns a pass into `blocked`."""
    folders = list(dict.fromkeys(side.folder for side in (comparison.reference, comparison.candidate)))
    asked = [one for compared in comparison.probes for one in (compared.probe, *compared.probe.media)]
    blocker = blocker_of(audit, accepted)
    return replace(
        comparison,
        probes=tuple(replace(compared, doubt=blocker or compared.doubt) for compared in comparison.probes),
        coverage=coverage_of(comparison, audit, has_checkpoint=source.kind == "checkpoint"),
    ).with_warnings(
        *(_warning(finding, accepted) for finding in audit.findings),
        *audit.unchecked,
        *(finding for folder in folders for finding in export_findings(folder)),
        *generation_warnings(comparison, source.files),
        *(note for one in asked for note in one.notes),
    )
