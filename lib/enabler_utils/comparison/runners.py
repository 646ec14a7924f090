"""Runs two runners on probes and compares them, with the further passes that a trustworthy verdict needs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from enabler_utils.comparison.isolation import isolate
from enabler_utils.comparison.measures import FLOAT_TOLERANCE, relative_error
from enabler_utils.comparison.pair import TurnPair
from enabler_utils.comparison.results import Comparison, ProbeComparison, StageResult, Verdict
from enabler_utils.comparison.stages.logits import VALUES
from enabler_utils.comparison.traces import compare_traces
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench, Substitution
from enabler_utils.runners.runner import Runner
from enabler_utils.traces.trace import Stage, Trace


def compare_runners(bench: Bench, reference: Runner, candidate: Runner, probes: Sequence[Probe]) -> Comparison:
    """One runner does all its probes before the next starts, since only one worker lives at a time."""
    traces = [bench.trace(reference, probe) for probe in probes]
    reference_doubts = [_disturbance(bench, reference, probe, t, None) for probe, t in zip(probes, traces, strict=True)]
    compared = [compare_probe(bench, reference, candidate, probe, t) for probe, t in zip(probes, traces, strict=True)]
    for one, doubt in zip(compared, reference_doubts, strict=True):
        if doubt := doubt or _disturbance(bench, candidate, one.probe, one.candidate, one.reference):
            one.doubt = doubt
            one.warnings.insert(0, doubt)
    return Comparison(reference, candidate, compared)


def compare_probe(bench: Bench, reference: Runner, candidate: Runner, probe: Probe, wanted: Trace) -> ProbeComparison:
    """The candidate against the reference's trace `wanted`."""
    free = forced = bench.trace(candidate, probe, after=wanted)
    observed = any(turn.prefill_rows for turn in free.turns)
    can_force = observed and probe.num_beams == 1 and not wanted.failure and all(turn.ids for turn in wanted.turns)
    if can_force and not free.failure and [turn.ids for turn in free.turns] != [turn.ids for turn in wanted.turns]:
        forced = bench.trace(candidate, probe, after=wanted, forced=True)

    def rerun(keys: tuple[str, ...]) -> list[StageResult]:
        trace = bench.trace(candidate, probe, wanted, can_force, Substitution(wanted, forced, keys))
        return compare_traces(probe, reference.files, wanted, trace, trace)

    stages = compare_traces(probe, reference.files, wanted, forced, free)
    repeatable = forced is free or _is_repeated(probe, reference, free, forced)
    if not repeatable and stages[-2].verdict.passes:  # the fault showed in the free pass alone
        forced, stages = free, compare_traces(probe, reference.files, wanted, free, free)
    isolate(stages, rerun if observed and candidate.name != "transformers" else None, free_running=probe.num_beams > 1)
    compared = ProbeComparison(probe, wanted, free, stages, [*_warnings(wanted), *_warnings(free)])
    if unseen := [result.stage.value for result in stages if result.verdict is Verdict.NOT_OBSERVED]:
        compared.warnings.append(f"Not observed, and so not verified: {', '.join(unseen)}.")
    if Stage.LOGITS in unseen:
        compared.doubt = "The logits could not be observed, and equal answers alone prove no match. Compare on CPU."
    if not repeatable:
        compared.doubt = f"{candidate.name} gave other logits when {probe.name} ran again: it keeps some state."
        compared.warnings.append(compared.doubt)
    return compared


def _is_repeated(probe: Probe, reference: Runner, free: Trace, forced: Trace) -> bool:
    """The forced pass speaks for the free one only if their logits agree for as long as their tokens do."""
    for index in range(min(len(free.turns), len(forced.turns))):
        pair = TurnPair(probe, reference.files, free, forced, index)
        if pair.has(VALUES) and relative_error(*map(np.nan_to_num, pair.by_step(VALUES))) > FLOAT_TOLERANCE:
            return False
        if pair.reference.ids != pair.candidate.ids:
            break
    return True


def _disturbance(bench: Bench, runner: Runner, probe: Probe, tapped: Trace, after: Trace | None) -> str | None:
    """Taps rewrite the graphs, so what they show counts only if the untouched pipeline gives the same answer."""
    if not runner.is_genai or not tapped.info.get("tapped"):
        return None
    untouched = bench.trace(replace(runner, taps=False), probe, after)
    answers = [[(turn.ids, turn.text) for turn in trace.turns] for trace in (tapped, untouched)]
    if answers[0] == answers[1]:
        return None
    said = [t.failure.message if t.failure else [turn.text for turn in t.turns] for t in (tapped, untouched)]
    return (
        f"TAPS CHANGED THE ANSWER of {runner.name} on {probe.name}: {said[0]!r} with them, {said[1]!r} without. "
        "Its stages may not show what the untouched pipeline does."
    )


def _warnings(trace: Trace) -> list[str]:
    warnings = []
    if trace.info.get("requested_backend") == "paged" and trace.info.get("backend") == "sdpa":
        warnings.append(f"{trace.runner} fell back from paged attention: the SDPA back end really ran.")
    if error := trace.info.get("tap_error"):
        warnings.append(f"Taps cannot run in {trace.runner} here, so only its answers were seen: {error}")
    return warnings
