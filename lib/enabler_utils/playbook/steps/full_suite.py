"""What `probes=full` adds to step 3."""

from dataclasses import dataclass, field

from enabler_utils.playbook.session import Session
from enabler_utils.playbook.steps.comparing import other_back_end
from enabler_utils.probes.probe import Probe
from enabler_utils.probes.suite import full_suite, stop_probe
from enabler_utils.report.display import notice, view
from enabler_utils.report.markup import Fragment
from enabler_utils.runners.bench import is_unsupported
from enabler_utils.runners.kinds import TRANSFORMERS
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.assembly import PROMPT_IDS
from enabler_utils.runners.worker.failures import RAISED_BY, TEMPLATE
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_runners
from enabler_utils.verdict.stages.tokens import flaws_of
from enabler_utils.verdict.sweep import Sweep
from enabler_utils.verdict.tolerance import Tolerance

_MAX_NEW_TOKENS = 8  # the suite looks for faults of structure, which show within a few tokens
_SLIVER_PIXELS = 3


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
    answers = session.bench.trace(session.reference, probes[0]).answers
    stopped = stop_probe(answers[0][0] or [], probes[0]) if answers else None
    return [*probes, stopped] if stopped else probes


def _why_left_out(session: Session, probe: Probe) -> str | None:
    """Not every model takes a system message or a history, and not every port takes video. The rest always runs."""
    if not (probe.videos or probe.turns[0].earlier):
        return None
    wanted = session.bench.trace(session.reference, probe)
    if wanted.failure:
        return wanted.failure.message if is_unsupported(wanted) or wanted.info.get(RAISED_BY) == TEMPLATE else None
    if not probe.videos and PROMPT_IDS in wanted.turns[0].tensors:
        flaw = flaws_of(TurnPair(probe, session.reference.files, wanted, wanted))[0]
        return flaw and f"the reference's prompt {flaw}"
    found = session.bench.trace(session.candidate, probe, after=wanted)
    return found.failure.message if found.failure and is_unsupported(found) else None


def runnable(session: Session, probes: list[Probe]) -> tuple[list[Probe], list[str]]:
    """Those that this model and candidate can take, and a warning for the others."""
    for probe in probes:  # one runner at a time, since only one worker lives
        session.bench.trace(session.reference, probe)
    left_out: dict[str, list[str]] = {}
    for probe in probes:
        if reason := _why_left_out(session, probe):
            left_out.setdefault(reason, []).append(probe.name)
    kept = [probe for probe in probes if not any(probe.name in names for names in left_out.values())]
    return kept, [f"Left out of the tests ({', '.join(names)}): {reason}" for reason, names in left_out.items()]


def suite_runs(session: Session, probes: list[Probe]) -> tuple[list[tuple[Runner, Runner, list[Probe]]], list[str]]:
    """The export, where it can be checked, and the candidate on both its back ends, each with its probes."""
    reference, candidates = session.reference, [session.candidate, *filter(None, [other_back_end(session)])]
    if not session.can_check_export:
        return [(reference, candidate, probes) for candidate in candidates], []
    original = session.runner(TRANSFORMERS.name)
    moved = _wrong_in_reference(session, original, probes)
    kept = [probe for probe in probes if probe not in moved]
    unchecked = {probe.name: why for probe in kept if (why := _raised_on_sliver(session, original, probe))}
    runs = [(original, reference, [probe for probe in kept if probe.name not in unchecked])]
    runs += [(reference, candidate, kept) for candidate in candidates]
    runs += [(original, candidate, moved) for candidate in candidates]
    warning = (
        f"{reference.name} raises or differs from {original.name} on {', '.join(probe.name for probe in moved)}. "
        f"{candidates[0].name} agrees with {original.name} there on the same export, so the fault is in "
        f"{reference.name}'s own code, and these probes are held against {original.name}."
    )
    warnings = [
        f"The export is not checked on {name}, where {original.name} itself raises {why}. "
        f"{candidates[0].name} is still held against {reference.name} there."
        for name, why in unchecked.items()
    ]
    return [run for run in runs if run[2]], [warning] * bool(moved) + warnings


def _raised_on_sliver(session: Session, original: Runner, probe: Probe) -> str | None:
    """A model need not take a picture this thin. An exception on any other probe still blocks the step."""
    if not any(min(picture.size) <= _SLIVER_PIXELS for picture in probe.pictures):
        return None
    failure = session.bench.trace(original, probe).failure
    return failure.message if failure and failure.kind == "raised" else None


def _wrong_in_reference(session: Session, original: Runner, probes: list[Probe]) -> list[Probe]:
    """Those on which the reference leaves transformers, while the candidate shows that the export is sound."""
    candidate, tolerance = session.candidate, Tolerance(session.parameters.tolerance)
    if candidate.folder != session.reference.folder:
        return []
    checked = compare_runners(session.bench, original, session.reference, probes, tolerance).probes
    doubtful = [one.probe for one in checked if one.verdict in (Verdict.DIVERGED, Verdict.BLOCKED)]
    second = compare_runners(session.bench, original, candidate, doubtful, tolerance).probes
    return [one.probe for one in second if one.verdict.passes]
