"""Taps rewrite the graphs, so what they show counts only if GenAI's untouched pipeline gives the same answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.trace import Trace


class Untapped(NamedTuple):
    doubt: str | None = None
    unsteady: bool = False  # a pipeline that had served other probes gave another answer than a new one


def run_untapped(
    bench: Bench, runner: Runner, passes: Sequence[tuple[Probe, Trace, Trace | None]]
) -> Iterator[Untapped]:
    """For each probe, its tapped trace, and the trace whose answers a chat goes on from."""
    untouched, previous = replace(runner, taps=False), None
    for probe, tapped, after in passes:
        if not runner.kind.uses_genai_build or not tapped.info.get("tapped"):
            yield Untapped()
            continue
        previous = bench.trace(untouched, probe, after, follows=None if tapped.failure else previous)
        # A pipeline that has served other probes saves a load, but only a new one can put the blame on the taps.
        if differed := previous.answers != tapped.answers:
            previous = bench.trace(untouched, probe, after)
        if previous.answers == tapped.answers:
            yield Untapped(unsteady=differed)
        else:
            yield Untapped(_doubt(probe, tapped, previous))


def _doubt(probe: Probe, tapped: Trace, untouched: Trace) -> str:
    if untouched.failure and untouched.failure.kind not in ("raised", "refused"):
        return f"The untouched pipeline could not be compared with the tapped one: {untouched.failure.message}"
    said = [t.failure.message if t.failure else [turn.text for turn in t.turns] for t in (tapped, untouched)]
    return (
        f"TAPS CHANGED THE ANSWER of {tapped.runner} on {probe.name}: {said[0]!r} with them, {said[1]!r} without. "
        "Its stages may not show what the untouched pipeline does."
    )
