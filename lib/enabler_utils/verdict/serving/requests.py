"""A request's sampling and its schema. Stages are compared greedily, so each of these gets a run of its own."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import from_json

from enabler_utils.core.storage import digest
from enabler_utils.core.store.code import Made
from enabler_utils.core.store.values import FACTS, place_of, remembered
from enabler_utils.probes.manner import CLOSING_TOKENS
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench, WorkerFailed, is_unsupported, probe_task
from enabler_utils.runners.kind import Ability
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.serving import CUT
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.runners.worker.adapter import PENALTIES
from enabler_utils.runners.worker.failures import lack_in
from enabler_utils.runners.worker.requests import Draw, Weigh
from enabler_utils.verdict.acceptance import entry_for_cases
from enabler_utils.verdict.audit.findings import some
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.evidence import Apart

SAMPLING, RESPONSE_FORMAT, UNAPPLIED = "sampling", "response_format", "unapplied_fields"
PENALTY_FIX = (
    "GenAI adds frequency_penalty and presence_penalty to a negative logit, where OpenAI's definition subtracts them "
    "(sampling/logit_transformers.hpp). Use repetition_penalty until that is mended"
)
_SAMPLED_TOKENS = 16
_NEVER = -1e30  # stands for the log of 0, which JSON cannot hold
_NEUTRAL = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, **dict.fromkeys(PENALTIES, 0.0)}
_REPETITION = "repetition_penalty"


def unapplied_checks(probes: Sequence[Probe], sides: Sequence[Runner]) -> list[Check]:
    """A verdict on another request than the user's is no pass."""
    unable = [side.name for side in sides if Ability.REQUEST_SETTINGS not in side.kind.can]
    having = defaultdict(list)
    for probe in probes:
        for name in (*probe.unapplied, *(probe.with_beams().decoding if unable else ())):
            having[RESPONSE_FORMAT if name == "schema" else name].append(probe.name)
    if not having:
        return []
    fields = ", ".join(f"{name} ({some(names)})" for name, names in having.items())
    why = f" {unable[0]} takes no sampling, schema, stop string or OpenAI's penalties." if unable else ""
    detail = (
        f"These fields would change the answer, and were not applied: {fields}.{why} Remove them or, to judge the "
        f"requests without them, add to accepted_differences: {entry_for_cases(UNAPPLIED, list(having))}"
    )
    return [Check(UNAPPLIED, Verdict.BLOCKED, detail, cases=tuple(having))]


def request_findings(
    bench: Bench, reference: Runner, candidate: Runner, probes: Sequence[Probe]
) -> dict[str, list[Apart]]:
    """By the names of the probes."""
    found = defaultdict(list)
    if all(Ability.REQUEST_SETTINGS in side.kind.can for side in (reference, candidate)):
        for probe in (probe for probe in probes if "schema" in probe.decoding):
            found[probe.name].append(_under_schema(bench, candidate, probe))
        sampling = [probe for probe in probes if "do_sample" in probe.decoding]
        for probe, finding in zip(sampling, _sampling(bench, reference, candidate, sampling), strict=True):
            found[probe.name].append(finding)
    return found


def checks_of_samples(
    bench: Bench, reference: Runner, candidate: Runner, samples: Sequence[Probe], done: Sequence[Probe]
) -> list[Check]:
    """For a dataset: one sample for each of its settings that those which are `done` do not have."""

    def settings(probe: Probe) -> str:
        decoding = {name: value for name, value in probe.with_beams().decoding.items() if name not in ("seed", "stop")}
        return digest([decoding, probe.repetition_penalty])

    ordered, known = sorted(samples, key=lambda probe: digest(probe.content())), set(map(settings, done))
    rest = {settings(probe): probe for probe in ordered if settings(probe) not in known}
    return [
        replace(one.check, detail=f"On {name}, {one.check.detail}." + f" {one.fix}." * bool(one.diagnosis))
        for name, found in request_findings(bench, reference, candidate, list(rest.values())).items()
        for one in found
    ]


def _finding(name: str, verdict: Verdict, detail: str, fix: str = "") -> Apart:
    return Apart(Stage.GENERATION, Check(name, verdict, detail), fix)


def _ending(probe: Probe, max_new_tokens: int, **manner: Any) -> Probe:
    last = replace(probe.turns[-1], max_new_tokens=max_new_tokens).sent(**manner)
    return replace(probe, turns=(*probe.turns[:-1], last))


def _under_schema(bench: Bench, candidate: Runner, probe: Probe) -> Apart:
    import jsonschema  # a slow import, which few requests need
    import referencing.exceptions

    length = probe.turns[-1].max_new_tokens + CLOSING_TOKENS
    asked = _ending(probe, length, structured=True, sampled="do_sample" in probe.decoding)
    trace = bench.trace(candidate, replace(asked, name=f"{probe.name}, under its schema"))
    if failure := trace.failure:
        verdict = Verdict.DIVERGED if failure.kind == "raised" and not is_unsupported(trace) else Verdict.BLOCKED
        detail = f"under the request's schema, {candidate.name} fails: {failure.message}"
        return _finding(RESPONSE_FORMAT, verdict, detail, "Take out of the schema what the message names")
    text, schema = trace.turns[-1].text or "", json.loads(probe.decoding["schema"])
    try:
        # With an empty registry, a reference to another document is never fetched.
        jsonschema.validate(from_json(text, allow_inf_nan=False), schema, registry=referencing.Registry())
        return _finding(RESPONSE_FORMAT, Verdict.MATCH, "the answer under the request's schema is valid")
    except (referencing.exceptions.Unresolvable, RecursionError):
        return _finding(RESPONSE_FORMAT, Verdict.BLOCKED, "the schema has a $ref that leads nowhere within it")
    except jsonschema.ValidationError as error:
        problem = f"breaks it at {error.json_path}: {error.message:.200}"
    except ValueError as error:
        if trace.info.get(CUT) and "EOF while parsing" in str(error):
            detail = f"the answer under the request's schema has no end within {length} tokens. Raise max_tokens"
            return _finding(RESPONSE_FORMAT, Verdict.BLOCKED, detail)
        problem = f"is no JSON ({error})"
    fix = f"{candidate.name} does not enforce this schema, or not all of it. Simplify it, or validate each answer"
    detail = f"the answer under the request's schema {problem}: {text[:200]!r}"
    return _finding(RESPONSE_FORMAT, Verdict.DIVERGED, detail, fix)


class _Weighed(NamedTuple):
    """The log probability of one sample, by the sampler that drew it and by the reference's on the same logits."""

    tokens: int = 0
    own: float = 0
    least: float = 0
    most: float = 0
    problem: str = ""
    raised: bool = False

    @property
    def agrees(self) -> bool:
        return not self.problem and self.least <= self.own <= self.most

    def __str__(self) -> str:
        expected = "rules out" if self.most == _NEVER else f"gives {self.most:.5f}"
        return (
            f"its sample of {self.tokens} tokens has the log probability {self.own:.5f}, "
            f"and on the same logits transformers {expected}"
        )


def _sampling(bench: Bench, reference: Runner, candidate: Runner, probes: Sequence[Probe]) -> Iterator[Apart]:
    """Any other filter or penalty changes the probability of whatever is drawn, so that one sample shows it."""
    asked = [_ending(probe, min(probe.turns[-1].max_new_tokens, _SAMPLED_TOKENS), sampled=True) for probe in probes]
    if Stage.LOGITS not in candidate.kind.observes:
        for probe in asked:
            if failure := bench.trace(candidate, replace(probe, name=f"{probe.name}, sampled")).failure:
                detail = f"with the request's sampling, {candidate.name} fails: {failure.message}"
                yield _finding(SAMPLING, Verdict.BLOCKED, detail)
            else:
                yield _finding(SAMPLING, Verdict.NOT_APPLICABLE, f"{candidate.name} does not show what it samples from")
        return
    for probe, weighed in zip(asked, _weighed(bench, reference, candidate, asked), strict=True):
        if weighed.agrees:
            yield _finding(SAMPLING, Verdict.MATCH, f"both sample from the same distribution: {weighed}")
        elif weighed.problem:
            verdict = Verdict.DIVERGED if weighed.raised else Verdict.BLOCKED
            yield _finding(SAMPLING, verdict, weighed.problem, "Change the setting that the message names")
        else:
            yield _to_blame(bench, reference, candidate, probe, weighed)


def _to_blame(bench: Bench, reference: Runner, candidate: Runner, probe: Probe, weighed: _Weighed) -> Apart:
    files = [side.files.generation_config for side in (reference, candidate)]
    names = [name for name in _NEUTRAL if name == "top_k" or any(name in one for one in (probe.decoding, *files))]
    trials = {name: replace(probe, decoding={**probe.decoding, name: _NEUTRAL[name]}) for name in names}
    if probe.repetition_penalty or any(_REPETITION in one for one in files):
        trials[_REPETITION] = replace(probe, repetition_penalty=1.0)
    again = _weighed(bench, reference, candidate, list(trials.values()))
    culprits = [name for name, one in zip(trials, again, strict=True) if one.agrees]
    detail = f"{candidate.name} samples from another distribution: {weighed}"
    detail += f". They agree when {' or '.join(culprits)} has no effect" * bool(culprits)
    unset = [name for name in culprits if name not in probe.decoding and name != _REPETITION]
    fix = "In GenAI: sampling/logit_processor.hpp"
    if set(PENALTIES) & set(culprits or probe.decoding):
        fix = PENALTY_FIX
    elif unset:
        fix = f"Set {unset[0]} in the request, since the two take other defaults"
    return _finding(SAMPLING, Verdict.DIVERGED, detail, fix)


def _weighed(bench: Bench, reference: Runner, candidate: Runner, probes: Sequence[Probe]) -> list[_Weighed]:
    if not probes or not reference.kind.uses_transformers:
        problem = "sampling is held against transformers. Make that or optimum the reference"
        return [_Weighed(problem=problem)] * len(probes)
    # A request without top_k means none. Only transformers' `generate` has a default of its own, which is 50.
    unfiltered = {} if reference.files.generation_config.get("top_k") is not None else {"top_k": 0}

    def weigh_all() -> Made[list[_Weighed]]:
        drawn, found = [bench.make(candidate, Draw(probe_task(probe))) for probe in probes], []
        code = dict(drawn[-1].code)
        for probe, ((sample, failure), _) in zip(probes, drawn, strict=True):
            if failure or not sample or len(sample.ids) != len(sample.logits):
                what = f"fails: {failure.message}" if failure else "does not show what it samples from"
                raised = bool(failure and failure.kind == "raised" and not lack_in(failure.message))
                found.append(_Weighed(problem=f"with the request's sampling, {candidate.name} {what}", raised=raised))
                continue
            asked = replace(probe, decoding={**unfiltered, **probe.decoding})
            bounds, more = bench.make(reference, Weigh(asked.loaded(), sample))
            code |= more
            if isinstance(bounds, str):
                found.append(_Weighed(problem=f"the sampling of {reference.name} cannot be seen: {bounds}"))
            else:
                least, most = (max(bound, _NEVER) for bound in bounds)
                found.append(_Weighed(len(sample.ids), sample.log_probability, least, most))
        return Made(found, code)

    key = [reference.fingerprint(), candidate.fingerprint(), [digest(probe.content()) for probe in probes]]
    try:
        place = place_of(bench.folder, FACTS, SAMPLING, key)
        return remembered(place, list[_Weighed], weigh_all, lasts=lambda all_: not any(one.problem for one in all_))
    except WorkerFailed as error:
        return [_Weighed(problem=f"sampling could not be compared: {error}")] * len(probes)
