"""Runs two runners on probes, with the further passes that a trustworthy verdict needs, and has them judged."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from enabler_utils.comparison.checks import Results
from enabler_utils.comparison.evidence import Evidence
from enabler_utils.comparison.input_helper import helper_warnings
from enabler_utils.comparison.judge import at_face_value, judge
from enabler_utils.comparison.measures import Pass, relative_error
from enabler_utils.comparison.noise import with_noise
from enabler_utils.comparison.pair import TurnPair
from enabler_utils.comparison.results import Comparison, ProbeComparison
from enabler_utils.comparison.stages.logits import VALUES
from enabler_utils.comparison.tolerance import DEFAULT, Tolerance
from enabler_utils.comparison.traces import measure_traces
from enabler_utils.model.files import ModelFiles
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench, Substitution
from enabler_utils.runners.runner import Runner
from enabler_utils.traces.trace import Trace
from enabler_utils.traces.turn import Stage


def compare_runners(
    bench: Bench, reference: Runner, candidate: Runner, probes: Sequence[Probe], tolerance: Tolerance = DEFAULT
) -> Comparison:
    """One runner does all its probes before the next starts, since only one worker lives at a time."""
    traces = [bench.trace(reference, probe) for probe in probes]
    doubts = [_disturbance(bench, reference, probe, t, None) for probe, t in zip(probes, traces, strict=True)]
    first = [compare_probe(bench, reference, candidate, p, t, tolerance) for p, t in zip(probes, traces, strict=True)]
    compared = []
    for one, doubt in zip(first, doubts, strict=True):
        if doubt := doubt or _disturbance(bench, candidate, one.probe, one.candidate, one.reference):
            one = judge(one.evidence.doubting(doubt), tolerance)
        compared.append(one)
    compared = [with_noise(bench, reference, one, tolerance) for one in compared]
    return Comparison(reference, candidate, tuple(compared), tolerance)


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

    measured = measure_traces(probe, reference.files, wanted, forced, free)
    warnings = (*_warnings(wanted), *_warnings(free), *helper_warnings(probe, wanted, candidate))
    evidence = Evidence(probe, wanted, free, measured, warnings=warnings)
    if forced is not free and not _is_repeated(probe, reference, free, forced, tolerance):
        if at_face_value(measured, tolerance)[Stage.LOGITS].verdict.passes:  # the fault showed in the free pass alone
            forced, measured = free, measure_traces(probe, reference.files, wanted, free, free)
        doubt = f"{candidate.name} gave other logits when {probe.name} ran again: it keeps some state."
        evidence = replace(evidence, measured=measured).doubting(doubt)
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


def _disturbance(bench: Bench, runner: Runner, probe: Probe, tapped: Trace, after: Trace | None) -> str | None:
    """Taps rewrite the graphs, so what they show counts only if the untouched pipeline gives the same answer."""
    if not runner.kind.uses_genai_build or not tapped.info.get("tapped"):
        return None
    # A pipeline that has served other probes saves a load. It can confirm an answer, but only a new one can refute it.
    for keeps_pipeline in (False,) if tapped.failure else (True, False):
        untouched = bench.trace(replace(runner, taps=False, keeps_pipeline=keeps_pipeline), probe, after)
        answers = [[(turn.ids, turn.text) for turn in trace.turns] for trace in (tapped, untouched)]
        if answers[0] == answers[1]:
            return None
    if untouched.failure and untouched.failure.kind not in ("raised", "refused"):
        return f"The untouched pipeline could not be compared with the tapped one: {untouched.failure.message}"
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
