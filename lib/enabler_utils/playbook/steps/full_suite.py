"""What `probes=full` adds to step 3."""

from dataclasses import dataclass, field

from enabler_utils.comparison.results import Comparison
from enabler_utils.comparison.sweep import Sweep
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.steps.comparing import other_back_end
from enabler_utils.probes.probe import Probe
from enabler_utils.probes.suite import full_suite, stop_probe
from enabler_utils.report.display import notice, view
from enabler_utils.report.markup import Fragment
from enabler_utils.runners.kinds import TRANSFORMERS
from enabler_utils.runners.runner import Runner

_MAX_NEW_TOKENS = 8  # the suite looks for faults of structure, which show within a few tokens


@dataclass
class FullSuite:
    comparisons: list[Comparison] = field(default_factory=list)
    sweep: Sweep | None = None


@view.register
def _suite_view(suite: FullSuite) -> Fragment:
    verdicts = [f"{comparison.title}: {comparison.verdict}." for comparison in suite.comparisons]
    return notice(" ".join(verdicts) or "The full suite was not asked for.")


def suite_probes(session: Session) -> list[Probe]:
    probes = full_suite(session.export, min(session.parameters.max_new_tokens, _MAX_NEW_TOKENS))
    stopped = stop_probe(session.bench.trace(session.reference, probes[0]), probes[0])
    return [*probes, stopped] if stopped else probes


def suite_pairs(session: Session) -> list[tuple[Runner, Runner]]:
    """The export, where it can be checked, and the candidate on both its back ends."""
    reference, other = session.reference, other_back_end(session)
    export = [(session.runner(TRANSFORMERS.name), reference)] if session.can_check_export else []
    return [*export, (reference, session.candidate), *([(reference, other)] if other else [])]
