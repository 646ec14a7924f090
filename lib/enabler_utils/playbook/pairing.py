"""Which runner is held against which, on which probes. References have faults too, so a third runner may decide."""

from collections.abc import Sequence
from typing import NamedTuple

from enabler_utils.diagnosis.compression import is_compressed
from enabler_utils.playbook.plan import Also, Plan
from enabler_utils.playbook.session import Session
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.kinds import OPTIMUM, TRANSFORMERS
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.reach import beyond_the_model
from enabler_utils.verdict.results import EXPORT, PORT
from enabler_utils.verdict.runners import compare_runners


class Pair(NamedTuple):
    role: str
    reference: Runner
    candidate: Runner
    probes: Sequence[Probe]


def pairs_for(plan: Plan, session: Session, probes: Sequence[Probe]) -> tuple[list[Pair], list[str]]:
    """With warnings. `session` is the plan's, or that of its twin."""
    reference, first = plan.runners or (session.reference, session.candidate)
    other = first.kind.other_back_end if Also.OTHER_BACK_END in plan.also else None
    candidates = [first, *([session.as_candidate(other)] if other and other != reference.name else [])]
    if Also.EXPORT not in plan.also or not session.can_check_export:
        return [Pair(PORT, reference, candidate, probes) for candidate in candidates], []
    original = session.runner(TRANSFORMERS.name)
    exported = session.runner(OPTIMUM.name) if session.by_optimum else reference
    unchecked = {one.name: why for one in probes if (why := beyond_the_model(one, session.bench.trace(original, one)))}
    checked = [probe for probe in probes if probe.name not in unchecked]
    moved = _wrong_in_reference(plan, session, original, first, checked)
    pairs = [Pair(EXPORT, original, exported, [probe for probe in checked if probe not in moved])]
    pairs += [Pair(PORT, reference, one, [probe for probe in probes if probe not in moved]) for one in candidates]
    pairs += [Pair(PORT, original, one, moved) for one in candidates]
    warnings = [
        f"The export is not checked on {name}, where {original.name} itself raises {why}"
        for name, why in unchecked.items()
    ]
    if moved:
        failure = next(filter(None, (session.bench.trace(reference, probe).failure for probe in moved)), None)
        how = (
            f"raised {failure.message.rstrip('.')}" if failure else f"differs from it while {first.name} agrees with it"
        )
        names = ", ".join(probe.name for probe in moved)
        warnings.append(f"{original.name} is the reference for {names}, since {reference.name} {how}.")
    return [pair for pair in pairs if pair.probes], warnings


def _wrong_in_reference(
    plan: Plan, session: Session, original: Runner, candidate: Runner, probes: Sequence[Probe]
) -> list[Probe]:
    """Those on which the reference raises, or leaves PyTorch while the candidate does not."""
    reference, bench, tolerance = session.reference, session.bench, plan.policy.tolerance
    if session.parameters.reference != "auto" or not candidate.kind.runs_ir:
        return []
    checked = compare_runners(bench, original, reference, probes, tolerance, in_sequence=False).probes
    doubtful = [one for one in checked if not one.verdict.passes and not one.reference.failure]
    raised = [one.probe for one in doubtful if one.candidate.failure and one.candidate.failure.kind == "raised"]
    differing = [one.probe for one in doubtful if one.probe not in raised and not is_compressed(reference)]
    second = compare_runners(bench, original, candidate.moved("CPU", {}), differing, tolerance, in_sequence=False)
    moved = {probe.name for probe in raised} | {one.probe.name for one in second.probes if one.verdict.passes}
    return [probe for probe in probes if probe.name in moved]
