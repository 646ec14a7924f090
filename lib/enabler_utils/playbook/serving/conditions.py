"""Runs the conditions of serving that apply to a candidate, and adds them to its comparison."""

from collections.abc import Collection
from dataclasses import replace

from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.errors import BadInput, suggestion
from enabler_utils.models.context import context_length
from enabler_utils.probes.probe import Probe, Turn
from enabler_utils.runners.bench import Bench, is_unsupported
from enabler_utils.runners.kind import Ability
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.serving import UNLIMITED
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.reach import beyond_the_model
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.serving.against_alone import alone, compare_with_alone
from enabler_utils.verdict.serving.conditions import (
    CACHE,
    CHUNKS,
    CONDITIONS,
    Condition,
    Requests,
    middle_of_picture,
)
from enabler_utils.verdict.tolerance import Tolerance

ALL = "all"
OF_THE_SUITE = tuple(name for name, condition in CONDITIONS.items() if condition.in_suite)


def chosen_conditions(names: Collection[str]) -> tuple[str, ...]:
    names = [name.strip() for given in names for name in given.split(",")]
    for name in names:
        if name not in (*CONDITIONS, ALL):
            raise BadInput(f"There is no condition {name!r:.40}. {suggestion(name, [*CONDITIONS, ALL])}")
    return tuple(name for name in CONDITIONS if name in names or (ALL in names and name in OF_THE_SUITE))


def with_conditions(bench: Bench, comparison: Comparison, names: Collection[str]) -> Comparison:
    """Each is listed in `conditions`. One that does not pass is a probe too, and so has its part in the verdict."""
    if not names or comparison.candidate.kind.remote:
        return comparison
    reference, runner = comparison.reference, comparison.candidate.moved("CPU", {})
    requests, outcomes, failed = Requests.of(runner.files), [], []

    def is_beyond_the_model(turn: Turn) -> bool:
        """The reference is loaded only if the candidate raises."""
        probe = alone(Probe("conditions", (turn,)), 0)
        return bool(bench.trace(runner, probe).failure and beyond_the_model(probe, bench.trace(reference, probe)))

    if is_beyond_the_model(requests.text):
        requests = requests.with_pictures()
    for condition in (CONDITIONS[name] for name in names):
        found: ProbeComparison | str | None = _why_not(bench, runner, condition, requests)
        if not found and any(is_beyond_the_model(turn) for turn in condition.turns(requests) if turn.earlier):
            found = "the model takes no chat"
        found = found or _run(bench, runner, condition, requests, comparison.tolerance)
        if isinstance(found, str):
            outcomes.append(Check(condition.name, Verdict.NOT_APPLICABLE, found))
            continue
        outcomes.append(
            Check(condition.name, Verdict.MATCH if found.verdict.passes else found.verdict, condition.words)
        )
        failed += [found] * (not found.verdict.passes)
    diagnosed = diagnose(bench, replace(comparison, candidate=runner, probes=tuple(failed))).probes
    return replace(comparison, probes=(*comparison.probes, *diagnosed), conditions=tuple(outcomes))


def _why_not(bench: Bench, runner: Runner, condition: Condition, requests: Requests) -> str | None:
    """A condition that the user's own scheduler_config rules out cannot arise in their deployment."""
    if not runner.kind.runs_ir or condition.needs not in runner.kind.can:
        return f"{runner.name} cannot be run so"
    if condition.needs is Ability.ADAPTER and not runner.serving.adapter:
        return "no adapter was given"
    is_paged = condition.needs & (Ability.SCHEDULER | Ability.LOOKUP)
    if is_paged and bench.trace(runner, alone(CHUNKS.probe(requests), 0)).info.get("backend") == "sdpa":
        return "GenAI runs this model without paged attention"
    if runner.scheduler is None:
        return None
    fields = runner.scheduler_with({})
    is_whole = fields["max_num_batched_tokens"] >= (context_length(runner.files.text_config) or UNLIMITED)
    if condition is CHUNKS and (is_whole or not fields["dynamic_split_fuse"]):
        return "scheduler_config never splits a prompt"
    return (
        "scheduler_config has no prefix cache" if condition is CACHE and not fields["enable_prefix_caching"] else None
    )


def _run(
    bench: Bench, runner: Runner, condition: Condition, requests: Requests, tolerance: Tolerance
) -> ProbeComparison | str:
    """Or else why it says nothing."""
    probe = condition.probe(requests)
    if condition is CHUNKS and not (whole := bench.trace(runner, alone(probe, 0))).failure:
        probe = condition.probe(requests, max_num_batched_tokens=middle_of_picture(whole, runner.files))
    found = compare_with_alone(bench, runner, probe, tolerance)
    trace = found.candidate
    if trace.failure and (
        is_unsupported(trace) or (trace.failure.kind == "load" and _loads_alone(bench, runner, found))
    ):
        return f"it cannot be run on this model: {trace.failure.message.rstrip('.')}"
    return "it did not arise" if found.verdict.passes and not condition.arose(trace) else found


def _loads_alone(bench: Bench, runner: Runner, found: ProbeComparison) -> bool:
    return not bench.trace(runner, alone(found.probe, len(found.probe.turns) - 1)).failure
