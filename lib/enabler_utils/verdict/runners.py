"""Runs two runners on probes, with the further passes that the judge needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench, Substitution
from enabler_utils.runners.kind import Ability
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.runners.worker.messages import MENDED_BEAMS
from enabler_utils.verdict.acceptance import Entry
from enabler_utils.verdict.checks import Results
from enabler_utils.verdict.evidence import Evidence, MissingPass
from enabler_utils.verdict.judge.probe import at_face_value, judge_probe
from enabler_utils.verdict.measures import relative_error
from enabler_utils.verdict.noise import with_noise
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.serving.against_alone import compare_with_alone
from enabler_utils.verdict.serving.conditions import as_numbered, sequences_of
from enabler_utils.verdict.serving.server import server_evidence
from enabler_utils.verdict.stages.logits import VALUES
from enabler_utils.verdict.ties import past_ties
from enabler_utils.verdict.tolerance import DEFAULT, Tolerance
from enabler_utils.verdict.traces import measure_traces


def compare_runners(
    bench: Bench,
    reference: Runner,
    candidate: Runner,
    probes: Sequence[Probe],
    tolerance: Tolerance = DEFAULT,
    in_sequence: bool = True,
    accepted: Mapping[str, Entry] | None = None,
    repeating: bool = False,
) -> Comparison:
    """Each probe on a new pipeline, and then those that may pass one after another, a lone one twice if `repeating`.

    A sequence is listed if it fails or changes an answer. One runner does all its passes of a kind before the next
    starts, since only one worker lives at a time.
    """

    def settled(evidence: Evidence) -> ProbeComparison:
        return _settled(bench, reference, candidate, evidence, tolerance)

    def anew(probe: Probe) -> ProbeComparison:
        compared = compare_probe(bench, reference, candidate, probe, bench.trace(reference, probe), tolerance)
        return with_noise(bench, reference, compared, tolerance, settled)

    def doubted(one: ProbeComparison, doubt: str | None) -> ProbeComparison:
        return settled(one.evidence.doubting(doubt)) if doubt else one

    traces = [bench.trace(reference, probe) for probe in probes]
    doubts = [_doubt_about_taps(bench, reference, probe, trace) for probe, trace in zip(probes, traces, strict=True)]
    found = [compare_probe(bench, reference, candidate, *one, tolerance) for one in zip(probes, traces, strict=True)]
    found = [past_ties(with_noise(bench, reference, one, tolerance, settled), anew, settled) for one in found]
    alone = list(map(doubted, found, doubts))
    as_asked = zip(probes, alone, strict=True)  # without the ties, which would keep them out of one sequence
    passed = [
        probe for probe, one in as_asked if one.may_pass(accepted or {}) and in_sequence and candidate.kind.runs_ir
    ]
    joined = list(sequences_of(passed, repeating))
    sequences = [compare_with_alone(bench, candidate, probe, tolerance) for probe, _ in joined]
    members = [member for _, group in joined for member in group]

    def without_taps(one: ProbeComparison) -> ProbeComparison:
        if one.probe in members:  # its sequence speaks for it
            return one
        return doubted(one, _doubt_about_taps(bench, candidate, one.probe, one.candidate, one.reference))

    alone, sequences = (list(map(without_taps, group)) for group in (alone, sequences))
    takes_tags = Ability.TAGS in candidate.kind.can
    answered = [one.probe for one in alone if in_sequence and takes_tags and not one.candidate.failure]
    numbered = [compare_with_alone(bench, candidate, probe, tolerance) for probe in as_numbered(answered)]
    listed = [one for one in (*sequences, *numbered) if not one.verdict.passes or one.has_other_answer]
    return Comparison(reference, candidate, (*alone, *listed), tolerance, in_sequence=len(members))


def compare_probe(
    bench: Bench, reference: Runner, candidate: Runner, probe: Probe, wanted: Trace, tolerance: Tolerance = DEFAULT
) -> ProbeComparison:
    """The candidate against the reference's trace `wanted`."""
    if candidate.kind.remote:
        return judge_probe(server_evidence(bench, reference, candidate, probe, wanted, tolerance), tolerance)
    free = forced = bench.trace(candidate, probe, after=wanted)
    differs = [turn.ids for turn in free.turns] != [turn.ids for turn in wanted.turns]
    if differs and not free.failure and _can_force(probe, wanted, free):
        forced = bench.trace(candidate, probe, after=wanted, forced=True)
    evidence = Evidence(
        probe,
        wanted,
        free,
        measure_traces(probe, reference.files, wanted, forced, free),
        observable=tuple(stage for stage in reference.kind.observes if stage in candidate.kind.observes),
        isolated={} if _is_observed(free) and candidate.kind.takes_substitutes else None,
        warnings=(*_warnings(wanted), *_warnings(free), *_helper_warnings(probe, wanted, candidate)),
    )
    if forced is not free and not _is_repeated(probe, reference, free, forced, tolerance):
        if at_face_value(evidence.measured, tolerance)[Stage.LOGITS].verdict.passes:  # it showed running free alone
            evidence = replace(evidence, measured=measure_traces(probe, reference.files, wanted, free, free))
        evidence = evidence.doubting(
            f"{candidate.name} gave other logits when {probe.name} ran again: it keeps some state."
        )
    return _settled(bench, reference, candidate, evidence, tolerance)


def _is_observed(trace: Trace) -> bool:
    return any(turn.prefill_rows for turn in trace.turns)


def _can_force(probe: Probe, wanted: Trace, free: Trace) -> bool:
    return _is_observed(free) and not probe.has_beams and not wanted.failure and all(turn.ids for turn in wanted.turns)


def _settled(
    bench: Bench, reference: Runner, candidate: Runner, evidence: Evidence, tolerance: Tolerance
) -> ProbeComparison:
    """Runs each isolating pass that the judge asks for."""
    probe, wanted, free = evidence.probe, evidence.reference, evidence.candidate
    while True:
        try:
            return judge_probe(evidence, tolerance)
        except MissingPass as missing:
            fed = Substitution(wanted, evidence.measured[Stage.LOGITS].trace or free, missing.keys)
            trace = bench.trace(candidate, probe, wanted, _can_force(probe, wanted, free), fed)
            measured = measure_traces(probe, reference.files, wanted, trace, trace)
            evidence = replace(evidence, isolated={**(evidence.isolated or {}), missing.keys: measured})


def _doubt_about_taps(
    bench: Bench, runner: Runner, probe: Probe, tapped: Trace, after: Trace | None = None
) -> str | None:
    """Taps rewrite the graphs, so what they show counts only if the untouched pipeline gives the same answer."""
    if not tapped.info.get("tapped"):
        return None
    untouched = bench.trace(replace(runner, taps=False), probe, after)
    if untouched.answers == tapped.answers:
        return None
    if untouched.failure and untouched.failure.kind not in ("raised", "refused"):
        return f"The untouched pipeline could not be compared with the tapped one: {untouched.failure.message}"
    said = [t.failure.message if t.failure else [turn.text for turn in t.turns] for t in (tapped, untouched)]
    return (
        f"TAPS CHANGED THE ANSWER of {tapped.runner} on {probe.name}: {said[0]!r} with them, {said[1]!r} without. "
        "Its stages may not show what the untouched pipeline does."
    )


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
    if name := trace.info.get(MENDED_BEAMS):
        warnings.append(
            f"transformers' own beam search deals the rows of {name} out among the beams, so its answer is wrong. "
            "Here each beam was given all of them."
        )
    return warnings


def _helper_warnings(probe: Probe, reference: Trace, candidate: Runner) -> list[str]:
    """For users of who-what-benchmark, whose low score may have another cause than their port."""
    prompts = reference.info.get("input_helper", {}).get("image" if probe.pictures else "text")
    if not candidate.kind.port or not prompts:
        return []
    return [
        f"For {'an image' if probe.pictures else 'text alone'}, optimum-intel's own `preprocess_inputs` builds the "
        f"prompt {prompts[0]!r}, and not {prompts[1]!r}, which the chat template gives and which is compared here. "
        "who-what-benchmark and GenAI's tests use that helper, so a sound model can score low there."
    ]
