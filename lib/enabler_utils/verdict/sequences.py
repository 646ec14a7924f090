"""Probes that pass alone are asked again one after another, on one pipeline, as a deployment would ask them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from enabler_utils.core.storage import digest
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.verdict.results import ProbeComparison

NAME = "in-sequence"
_LONGEST = 8  # requests


def sequences_of(alone: Sequence[ProbeComparison]) -> Iterator[tuple[Probe, Trace, list[ProbeComparison]]]:
    """Each joined probe, what the reference gave for its requests alone, and its members. Their content orders them."""
    alike = defaultdict(list)
    for one in sorted(alone, key=lambda one: digest(one.probe.content())):
        if one.verdict.passes and len(one.probe.turns) == 1 and not one.probe.chat:
            alike[digest(one.probe.content() | {"turns": None})].append(one)
    groups = []
    for same in alike.values():
        count = math.ceil(len(same) / _LONGEST)
        groups += [same[start::count] for start in range(count)]
    for number, members in enumerate((group for group in groups if len(group) > 1), 1):
        name = NAME + f"-{number}" * (number > 1)
        probe = replace(members[0].probe, name=name, turns=tuple(one.probe.turns[0] for one in members), notes=())
        yield probe, Trace.joined(name, [one.reference for one in members]), members
