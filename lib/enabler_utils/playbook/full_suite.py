"""The probes of the full suite that a model and its candidate can take."""

from typing import NamedTuple

from enabler_utils.playbook.session import Session
from enabler_utils.probes.probe import Probe
from enabler_utils.probes.suite import full_suite, stop_probe
from enabler_utils.runners.bench import is_unsupported
from enabler_utils.runners.traces.assembly import PROMPT_IDS
from enabler_utils.runners.worker.failures import RAISED_BY, TEMPLATE
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.reach import beyond_the_model
from enabler_utils.verdict.stages.tokens import flaws_of

_MAX_NEW_TOKENS = 8  # the suite looks for faults of structure, which show within a few tokens


def suite_probes(session: Session) -> list[Probe]:
    is_remote = session.candidate.kind.remote
    files = session.reference.files if is_remote else session.export
    probes = full_suite(files, min(session.parameters.max_new_tokens, _MAX_NEW_TOKENS))
    if is_remote:  # OpenAI's requests have no beams, no penalty for repetition and no stop ids
        return [probe for probe in probes if not probe.has_beams and not probe.repetition_penalty]
    answers = session.bench.trace(session.reference, probes[0]).answers
    stopped = stop_probe(answers[0][0] or [], probes[0]) if answers else None
    return [*probes, stopped] if stopped else probes


def _beyond_the_reference(session: Session, probe: Probe) -> str | None:
    """The suite makes its messages up, so one that the model's template refuses or mangles is left out too."""
    reference = session.reference
    wanted, has_history = session.bench.trace(reference, probe), probe.chat or probe.turns[0].earlier
    if failure := wanted.failure:
        by_template = (has_history or probe.videos) and wanted.info.get(RAISED_BY) == TEMPLATE
        return failure.message if by_template else beyond_the_model(probe, wanted)
    if probe.turns[0].earlier and PROMPT_IDS in wanted.turns[0].tensors:
        flaw = flaws_of(TurnPair(probe, reference.files, wanted, wanted))[0]
        return flaw and f"the reference's prompt {flaw}"
    return None


def _beyond_the_candidate(session: Session, probe: Probe) -> str | None:
    """Not every port takes video. The rest always runs."""
    if not (probe.videos or probe.turns[0].earlier):
        return None
    wanted = session.bench.trace(session.reference, probe)
    if wanted.failure and not probe.videos:
        return None  # it stays, and blocks
    found = session.bench.trace(session.candidate, probe, after=wanted)
    return found.failure.message if found.failure and is_unsupported(found) else None


class Runnable(NamedTuple):
    probes: list[Probe]
    warnings: list[str]  # for the others
    beyond_the_model: list[str]  # the names of those that no port of it can be asked to pass


def runnable(session: Session, probes: list[Probe]) -> Runnable:
    """Those that this model and candidate can take. One runner is asked at a time, since only one worker lives."""
    beyond = {probe.name: reason for probe in probes if (reason := _beyond_the_reference(session, probe))}
    left_out: dict[str, list[str]] = {}
    for probe in probes:
        if reason := beyond.get(probe.name) or _beyond_the_candidate(session, probe):
            left_out.setdefault(reason, []).append(probe.name)
    kept = [probe for probe in probes if not any(probe.name in names for names in left_out.values())]
    warnings = [f"Left out of the tests ({', '.join(names)}): {reason}" for reason, names in left_out.items()]
    return Runnable(kept, warnings, list(beyond))
