"""Which probes GenAI runs on one pipeline, as a deployment would, and how a fault that this shows is run again."""

from collections.abc import Sequence
from dataclasses import replace

from enabler_utils.probes.probe import Probe
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.results import ProbeComparison

_MOST_REPLAYED = 3  # earlier requests


def may_follow(earlier: Sequence[ProbeComparison], probe: Probe) -> bool:
    """Whether the tapped pipeline of the earlier probes can take this one. Its caches would hide a known picture."""
    known = {medium.digest for compared in earlier for medium in compared.probe.media}
    is_new = not known & {medium.digest for medium in probe.media}
    return bool(earlier) and is_new and len(probe.turns) == 1 and _can_join(earlier[-1].probe, probe)


def matches_in_full(compared: ProbeComparison) -> bool:
    """Every stage matches, and no row of the prompt came from a cache."""
    sides = compared.reference, compared.candidate
    theirs, ours = ([turn.prefill_rows for turn in trace.turns] for trace in sides)
    stages = {result.verdict for result in compared.stages} - {Verdict.NOT_APPLICABLE}
    return compared.verdict is Verdict.MATCH and stages == {Verdict.MATCH} and theirs == ours


def after_earlier_requests(earlier: Sequence[ProbeComparison], probe: Probe) -> Probe | None:
    """The probe with the last sound requests before it, so that a new pipeline gets into the same state."""
    sound = [one.probe for one in earlier if one.verdict.passes and _can_join(one.probe, probe)]
    turns = [turn for one in sound for turn in one.turns][-_MOST_REPLAYED:]
    return replace(probe, turns=(*turns, *probe.turns)) if turns else None


def _can_join(*probes: Probe) -> bool:
    """Whether their turns can be the separate requests of one probe."""
    first, second = (probe.content() | {"turns": None} for probe in probes)
    return first == second and not probes[0].chat
