"""Causes that a setting or a way of sending brings. Each is proven by the probe again with that alone undone."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Cause
from enabler_utils.diagnosis.mend import Mend
from enabler_utils.probes.manner import Manner
from enabler_utils.probes.probe import Probe, Turn
from enabler_utils.runners.serving import SCHEDULER_DEFAULTS, UNLIMITED
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import Diagnosis
from enabler_utils.verdict.checks import RAISED
from enabler_utils.verdict.runners import compare_probe
from enabler_utils.verdict.serving.against_alone import compare_with_alone
from enabler_utils.verdict.serving.requests import PENALTY_FIX

Change = Callable[[Probe], Probe]
_AFTER_THE_SCHEDULER = (Stage.PLACEMENT, Stage.LM_INPUTS, Stage.LOGITS, Stage.GENERATION)


@dataclass(frozen=True)
class Undoing:
    cause: Cause
    words: str  # go on from "It is right"
    fix: str
    change: Change = lambda probe: probe
    scheduler: Mapping[str, Any] | None = None  # the fields that avoid it
    given: Callable[[Probe], object] = lambda probe: True

    def of(self, case: Case) -> Probe | None:
        """None where there is nothing to undo."""
        probe, fields = case.compared.probe, scheduler_of(case)
        if not self.given(probe):
            return None
        if self.scheduler is None:
            return changed if (changed := self.change(probe)) != probe else None
        if fields is None or all(fields.get(name, False) == value for name, value in self.scheduler.items()):
            return None
        return replace(
            probe, pipeline={**probe.pipeline, "scheduler": {**probe.pipeline.get("scheduler", {}), **self.scheduler}}
        )


def scheduler_of(case: Case) -> dict[str, Any] | None:
    """The fields in force, if the scheduler may have a part in this divergence."""
    probe, runner = case.compared.probe, case.candidate
    is_late = case.result.stage in _AFTER_THE_SCHEDULER or case.fails(RAISED)
    if not (
        runner.kind.paged
        and runner.kind.uses_genai_build
        and is_late
        and (probe.condition or runner.scheduler is not None)
    ):
        return None
    return runner.scheduler_with(probe.pipeline.get("scheduler", {}))


def _each(change: Callable[[Turn], Turn], *dropped: str) -> Change:
    """Of the turns, and without those keys of the pipeline's settings."""
    return lambda probe: replace(
        probe,
        turns=tuple(map(change, probe.turns)),
        pipeline={name: value for name, value in probe.pipeline.items() if name not in dropped},
    )


def _as_ordinary(is_special: Callable[[Turn], object]) -> Change:
    """A plain request with the same pictures stands in for each that only leads up to the others."""

    def ordinary(turn: Turn) -> Turn:
        plain = Turn((*turn.media, "What is it?"), 2, manner=Manner(compared=False))
        return plain if not turn.manner.compared and is_special(turn) else turn

    return _each(ordinary)


def _without(*fields: str) -> Change:
    return lambda probe: replace(probe, decoding={name: v for name, v in probe.decoding.items() if name not in fields})


def _switches_adapter(probe: Probe) -> bool:
    return any(turn.manner.adapter_off for turn in probe.turns)


_NO_CACHE = {"enable_prefix_caching": False}
_KEPT = "In GenAI: what the embedder and the pipeline keep between requests, in visual_language/. Until then, "
UNDOINGS = (
    Undoing(
        Cause(
            "chat_mode",
            "After a request with a `ChatHistory`, GenAI stays in chat mode, and later prompts join that chat.",
        ),
        "once finish_chat() is called after the chat",
        "Call finish_chat() after each request with a ChatHistory. In GenAI: pipeline.cpp and "
        "continuous_batching/pipeline_base.cpp turn chat mode on, and leave it so",
        _each(lambda turn: turn.sent(leaves_chat_open=False)),
    ),
    Undoing(
        Cause(
            "picture_numbers",
            "The answer changes when the prompt cites the pictures in another order than they are given.",
        ),
        "when the pictures are given in the order in which the prompt cites them",
        "Give the pictures in that order. In GenAI: how the family's classes.cpp follows the sequence of images",
        _each(lambda turn: turn.sent(numbered=False)),
    ),
    Undoing(
        Cause("streaming", "The streamed pieces do not add up to the final text."),
        "without a streamer",
        "Take the final text from the result, or collect the ids and decode them together. In GenAI: text_streamer.cpp",
        _each(lambda turn: turn.sent(streamed=False)),
    ),
    Undoing(
        Cause("prompt_lookup", "Prompt lookup, which should only save time, changes the logits or fails."),
        "without prompt lookup",
        "Leave prompt_lookup off for this model",
        _each(lambda turn: turn.sent(settings={}), "lookup"),
        given=lambda probe: "lookup" in probe.pipeline,
    ),
    Undoing(
        Cause("concurrent_requests", "A request gets another answer while others are in flight."),
        "when it is the only one in flight",
        "Serve one request at a time for each pipeline. In GenAI: how continuous_batching/model_runner.hpp joins the "
        "inputs of several requests",
        _each(lambda turn: turn.sent(crowded=False)),
    ),
    Undoing(
        Cause("add_request", "`add_request`, which servers call, answers otherwise than `generate`."),
        "through VLMPipeline.generate, and wrong through add_request even with nothing else in flight",
        "Call generate. ContinuousBatchingPipeline.add_request applies no adapter, so merge one that a server needs",
        _each(lambda turn: turn.sent(crowded=False), "batching"),
    ),
    Undoing(
        Cause(
            "adapter_switch", "The prefix cache gives the state of one adapter to a request with another, or with none."
        ),
        "without the prefix cache, whose hash leaves the adapters out",
        "",
        scheduler=_NO_CACHE,
        given=_switches_adapter,
    ),
    Undoing(
        Cause(
            "chunked_prefill",
            "The answer changes when a prompt is fed in chunks, mostly where a picture lies across a border.",
        ),
        "when the prompt is fed whole",
        "",
        scheduler={"max_num_batched_tokens": UNLIMITED},
    ),
    Undoing(
        Cause("prefix_cache", "A request gets another answer when its start is found in the prefix cache."),
        "without the prefix cache",
        "",
        scheduler=_NO_CACHE,
        given=lambda probe: len(probe.turns) > 1,
    ),
    Undoing(
        Cause("cache_eviction", "The scheduler drops tokens from the cache to save memory, which changes the answer."),
        "without cache eviction",
        "",
        scheduler={"use_cache_eviction": False},
    ),
    Undoing(
        Cause(
            "sparse_attention", "The scheduler leaves a part of the prompt's attention out, which changes the answer."
        ),
        "without sparse attention",
        "",
        scheduler={"use_sparse_attention": False},
    ),
    Undoing(
        Cause("after_cancel", "A cancelled stream leaves something behind that changes later requests."),
        "when the stream before it runs to its end",
        f"{_KEPT}let a stream end by its length, or make a new pipeline after a cancel",
        _as_ordinary(lambda turn: turn.manner.ends == "cancelled"),
    ),
    Undoing(
        Cause("after_error", "A request that raises leaves something behind that changes later requests."),
        "when the requests before it do not raise",
        f"{_KEPT}make a new pipeline after an exception",
        _as_ordinary(lambda turn: turn.manner.ends == "failed"),
    ),
    Undoing(
        Cause("after_chat", "A chat that was finished leaves something behind that changes later requests."),
        "when the request before it is no chat",
        f"{_KEPT}keep one pipeline for chats and another for single requests",
        _as_ordinary(lambda turn: turn.earlier),
    ),
    Undoing(
        Cause(
            "token_penalty",
            "A request's `frequency_penalty` or `presence_penalty` acts otherwise than OpenAI defines it.",
        ),
        "without the request's frequency_penalty and presence_penalty",
        PENALTY_FIX,
        _without("frequency_penalty", "presence_penalty"),
    ),
    Undoing(
        Cause("stop_string", "A request's `stop` string ends the answer at another place, or not at all."),
        "without the request's stop strings",
        "Cut the text at the stop string yourself. GenAI keeps the whole token in which one begins, and finds none "
        "until the answer has as many tokens as the longest",
        _without("stop"),
    ),
)
_OF_GENAI = ("token_penalty", "stop_string")  # whose fixes say nothing about a server


def _is_right(case: Case, probe: Probe) -> float | None:
    """The error that is left, if it is none. Stages that only locate an error are absent once the logits agree."""
    if probe.condition:
        again = compare_with_alone(case.bench, case.candidate, probe, case.tolerance)
        return (again[Stage.LOGITS].decisive.error or 0.0) if again.verdict.passes else None
    is_same_request = probe.decoding == case.compared.probe.decoding
    wanted = case.compared.reference if is_same_request else case.bench.trace(case.reference, probe)
    again = compare_probe(case.bench, case.reference, case.candidate, probe, wanted, case.tolerance)
    result = again[case.result.stage].isolated or again[case.result.stage]
    is_gone = result.verdict.passes or (case.fails_only(RAISED) and not again.candidate.failure)
    return (result.decisive.error or 0.0) if is_gone else None


def avoiding(case: Case, undoing: Undoing) -> dict[str, Any]:
    """The scheduler_config that avoids it, and is otherwise what the user has."""
    runner = case.candidate
    fields = runner.scheduler_with(undoing.scheduler or {})
    return {
        name: v
        for name, v in fields.items()
        if name in (undoing.scheduler or ()) or SCHEDULER_DEFAULTS.get(name) != v or runner.kind.scheduler
    }


def by_undoing(case: Case) -> Diagnosis | None:
    probe = case.compared.probe
    for undoing in UNDOINGS:
        is_of_request = undoing.cause.name in _OF_GENAI
        if is_of_request and (probe.condition or case.result.stage is not Stage.GENERATION):
            continue
        if (undone := undoing.of(case)) is None or (left := _is_right(case, undone)) is None:
            continue
        which = f"request {case.pair.index + 1}" if len(probe.turns) > 1 else "the request"
        seen = f"Against itself alone on a new pipeline, {which} differs: " if probe.condition else ""
        fix = undoing.fix or f"Set scheduler_config to {json.dumps(avoiding(case, undoing))}"
        fix = "In the server, which ignores that field or applies it otherwise" if case.candidate.kind.remote else fix
        return Diagnosis(undoing.cause.name, f"{seen}{case.failed[0].detail}. It is right {undoing.words}", left, fix)
    return None


def _repair_by(undoing: Undoing) -> Callable[[Case], Iterator[Mend]]:
    def repair(case: Case) -> Iterator[Mend]:
        fields = avoiding(case, undoing)
        lines = [
            "scheduler = ov_genai.SchedulerConfig()",
            *(f"scheduler.{name} = {value!r}" for name, value in fields.items() if not isinstance(value, dict)),
        ]
        python = "\n".join([*lines, "pipeline = ov_genai.VLMPipeline(folder, device, scheduler_config=scheduler)"])
        yield Mend(
            f"Set scheduler_config to {json.dumps(fields)}", parameters={"scheduler_config": fields}, python=python
        )

    return repair


CAUSES = [one.cause.repair(_repair_by(one)) if one.scheduler else one.cause for one in UNDOINGS]
