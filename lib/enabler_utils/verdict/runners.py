"""Runs two runners on probes, with the further passes that a trustworthy verdict needs, and has them judged."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench, Substitution
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Results
from enabler_utils.verdict.evidence import Evidence
from enabler_utils.verdict.input_helper import helper_warnings
from enabler_utils.verdict.judge import at_face_value, judge
from enabler_utils.verdict.measures import Pass, relative_error
from enabler_utils.verdict.noise import with_noise
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.sharing import after_earlier_requests, matches_in_full, may_follow
from enabler_utils.verdict.stages.logits import VALUES
from enabler_utils.verdict.tolerance import DEFAULT, Tolerance
from enabler_utils.verdict.traces import measure_traces
from enabler_utils.verdict.untapped import run_untapped


def compare_runners(
    bench: Bench, reference: Runner, candidate: Runner, probes: Sequence[Probe], tolerance: Tolerance = DEFAULT
) -> Comparison:
    """One runner does all its probes before the next starts, since only one worker lives at a time."""
    traces = [bench.trace(reference, probe) for probe in probes]
    theirs = list(run_untapped(bench, reference, [(p, t, None) for p, t in zip(probes, traces, strict=True)]))
    tapped = list(_in_a_row(bench, reference, candidate, zip(probes, traces, strict=True), tolerance))
    ours = list(run_untapped(bench, candidate, [(one.probe, one.candidate, one.reference) for one, _ in tapped]))
    compared: list[ProbeComparison] = []
    for (one, unsteady), of_reference, of_candidate in zip(tapped, theirs, ours, strict=True):
        if doubt := of_reference.doubt or of_candidate.doubt:
            one = judge(one.evidence.doubting(doubt), tolerance)
        one = with_noise(bench, reference, one, tolerance)
        if one.verdict.passes and (unsteady or of_candidate.unsteady):
            one = _in_sequence(bench, reference, candidate, compared, one, tolerance)
        compared.append(one)
    return Comparison(reference, candidate, tuple(compared), tolerance)


def _in_a_row(
    bench: Bench, reference: Runner, candidate: Runner, wanted: Iterable[tuple[Probe, Trace]], tolerance: Tolerance
) -> Iterator[tuple[ProbeComparison, bool]]:
    """Each probe, and whether it went otherwise after the earlier ones than on a new pipeline.

    GenAI keeps its pipeline while all matches. Anything else is judged on a new one, where it can be run again.
    """
    served: list[ProbeComparison] = []
    shares = candidate.kind.uses_genai_build
    for probe, trace in wanted:
        later = None
        if shares and may_follow(served, probe):
            later = bench.trace(candidate, probe, trace, follows=served[-1].candidate)
            one = judge(_evidence(probe, reference, candidate, trace, later, later), tolerance)
            if matches_in_full(one):
                served.append(one)
                yield one, False
                continue
            shares = False  # what spoilt this pass, such as a cached system prompt, would spoil the next
        one = compare_probe(bench, reference, candidate, probe, trace, tolerance)
        served = [one] if matches_in_full(one) else []
        new = one.candidate
        is_steady = not later or (
            later.answers == new.answers and _is_repeated(probe, reference, new, later, tolerance)
        )
        yield one, not is_steady


def _in_sequence(
    bench: Bench,
    reference: Runner,
    candidate: Runner,
    earlier: Sequence[ProbeComparison],
    alone: ProbeComparison,
    tolerance: Tolerance,
) -> ProbeComparison:
    """A probe that is right on a new pipeline, and went otherwise on a used one, is judged after earlier requests."""
    if probe := after_earlier_requests(earlier, alone.probe):
        again = compare_probe(bench, reference, candidate, probe, bench.trace(reference, probe), tolerance)
        if not (again := with_noise(bench, reference, again, tolerance)).verdict.passes:
            return again
    warning = (
        f"{candidate.name} gave another result for {alone.probe.name} after other probes than on a new pipeline. "
        "No fault was proven. Its prefix cache rounds differently, which can tip a near tie. "
        "The full suite tests further for state that leaks between requests."
    )
    return judge(replace(alone.evidence, warnings=(*alone.evidence.warnings, warning)), tolerance)


def _evidence(
    probe: Probe, reference: Runner, candidate: Runner, wanted: Trace, forced: Trace, free: Trace
) -> Evidence:
    warnings = (*_warnings(wanted), *_warnings(free), *helper_warnings(probe, wanted, candidate))
    measured = measure_traces(probe, reference.files, wanted, forced, free)
    return Evidence(probe, wanted, free, measured, warnings=warnings)


def compare_probe(
    bench: Bench, reference: Runner, candidate: Runner, probe: Probe, wanted: Trace, tolerance: Tolerance = DEFAULT
) -> ProbeComparison:
    """The candidate against the reference's trace `wanted`."""
    free = forced = bench.trace(candidate, probe, after=wanted)
    observed = any(turn.prefill_rows for turn in free.turns)
    can_force = observed and probe.num_beams == 1 and not wanted.failure and all(turn.ids for turn in wanted.turns)
    if can_force and not free.failure and [turn.ids for turn in free.turns] != [turn.ids for turn in wanted.turns]:
        forced = bench.trace(candidate, probe, after=wanted, forced=True)

    @cache
    def rerun(keys: tuple[str, ...]) -> Pass:
        trace = bench.trace(candidate, probe, wanted, can_force, Substitution(wanted, forced, keys))
        return measure_traces(probe, reference.files, wanted, trace, trace)

    evidence = _evidence(probe, reference, candidate, wanted, forced, free)
    if forced is not free and not _is_repeated(probe, reference, free, forced, tolerance):
        logits = at_face_value(evidence.measured, tolerance)[Stage.LOGITS]
        if logits.verdict.passes:  # the fault showed in the free pass alone
            forced, evidence = free, _evidence(probe, reference, candidate, wanted, free, free)
        doubt = f"{candidate.name} gave other logits when {probe.name} ran again: it keeps some state."
        evidence = evidence.doubting(doubt)
    can_isolate = observed and candidate.kind.takes_substitutes
    return judge(replace(evidence, rerun=rerun if can_isolate else None), tolerance)


def compare_traces(
    probe: Probe, files: ModelFiles, reference: Trace, forced: Trace, free: Trace, tolerance: Tolerance = DEFAULT
) -> Results:
    """Without reruns, for a look at one stage."""
    return at_face_value(measure_traces(probe, files, reference, forced, free), tolerance)


def _is_repeated(probe: Probe, reference: Runner, free: Trace, forced: Trace, tolerance: Tolerance) -> bool:
    """The forced pass speaks for the free one only if their logits agree for as long as their tokens do."""
    for index in range(min(len(free.turns), len(forced.turns))):
        pair = TurnPair(probe, reference.files, free, forced, index)
        if pair.has(VALUES) and relative_error(*map(np.nan_to_num, pair.by_step(VALUES))) > tolerance.limit:
            return False
        if pair.reference.ids != pair.candidate.ids:
            break
    return True


def _warnings(trace: Trace) -> list[str]:
    warnings = []
    if trace.info.get("requested_backend") == "paged" and trace.info.get("backend") == "sdpa":
        warnings.append(f"{trace.runner} fell back from paged attention: the SDPA back end really ran.")
    if error := trace.info.get("tap_error"):
        warnings.append(f"Taps cannot run in {trace.runner} here, so only its answers were seen: {error}")
    return warnings
