"""Holds each request of a condition against the same runner's answer to it alone, on a new pipeline."""

from dataclasses import replace

from enabler_utils.probes.manner import Manner
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.evidence import Evidence
from enabler_utils.verdict.judge.probe import at_face_value, judge_probe
from enabler_utils.verdict.measures import Measurements
from enabler_utils.verdict.noise import with_noise
from enabler_utils.verdict.results import ProbeComparison
from enabler_utils.verdict.tolerance import Tolerance
from enabler_utils.verdict.traces import measure_traces

_DECISIVE = (Stage.LOGITS, Stage.GENERATION)  # a cache or a batch may hide the others
_LAID_OUT_BY_THE_SCHEDULER = (Stage.PLACEMENT, Stage.LM_INPUTS)


def alone(probe: Probe, index: int) -> Probe:
    """One of its requests, with nothing of the condition."""
    turn = probe.turns[index]
    plain = replace(turn, manner=Manner(says=turn.manner.says, adapter_off=turn.manner.adapter_off))
    return replace(probe, name=f"{probe.name}, request {index + 1} alone", turns=(plain,), condition="", pipeline={})


def compare_with_alone(bench: Bench, runner: Runner, probe: Probe, tolerance: Tolerance) -> ProbeComparison:
    asked = {index: alone(probe, index) for index, turn in enumerate(probe.turns) if turn.manner.compared}
    wanted = {index: bench.trace(runner, one) for index, one in asked.items()}
    found = bench.trace(runner, probe)
    failed = next((trace for trace in wanted.values() if trace.failure), None)
    if failed := failed or (found if found.failure and len(found.turns) - 1 not in asked else None):
        nothing_to_compare = measure_traces(probe, runner.files, failed, failed, failed)
        return judge_probe(Evidence(probe, failed, found, nothing_to_compare), tolerance)

    def one_request(index: int) -> Evidence:
        failure = found.failure if index == len(found.turns) - 1 else None
        own = replace(found, turns=[found.turns[index]], failure=failure)
        evidence = _measured(runner, asked[index], wanted[index], own, probe.turns[index].manner.numbered, tolerance)
        compared = judge_probe(evidence, tolerance)
        return with_noise(bench, runner, compared, tolerance, lambda more: judge_probe(more, tolerance)).evidence

    each = {index: one_request(index) for index in asked if index < len(found.turns)}
    measured = {
        stage: Measurements(
            tuple(replace(m, turn=at) for at, one in each.items() for m in one.measured[stage].all), found
        )
        for stage in Stage
    }
    noise = {(at, key): rows for at, one in each.items() for (_, key), rows in one.noise.items()}
    apart = [wanted.get(index) or replace(found, turns=[turn], failure=None) for index, turn in enumerate(found.turns)]
    evidence = Evidence(probe, Trace.joined(probe.name, apart), found, measured, _decisive(runner), noise=noise)
    return judge_probe(evidence, tolerance)


def _decisive(runner: Runner) -> tuple[str, ...]:
    return tuple(stage for stage in _DECISIVE if stage in runner.kind.observes)


def _measured(
    runner: Runner, request: Probe, wanted: Trace, found: Trace, is_renumbered: bool, tolerance: Tolerance
) -> Evidence:
    """Both run free, and their logits are compared for as long as their tokens are equal."""
    measured = dict(measure_traces(request, runner.files, wanted, found, found))
    unforced = tuple(one for one in measured[Stage.LOGITS].all if one.name != "logits/forcing")
    measured[Stage.LOGITS] = Measurements(unforced, found)
    if at_face_value(measured, tolerance)[Stage.LOGITS].verdict.passes:  # they then only say where an error begins
        measured |= dict.fromkeys(_LAID_OUT_BY_THE_SCHEDULER, Measurements(()))
    if is_renumbered:  # its pictures are encoded in another order
        measured |= dict.fromkeys((Stage.PROCESSOR, Stage.VISION, Stage.PLACEMENT), Measurements(()))
    return Evidence(request, wanted, found, measured, _decisive(runner))
