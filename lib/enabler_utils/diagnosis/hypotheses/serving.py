"""Right alone, and wrong under a setting or a way of sending. Each is proven by the probe again with that undone."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from enabler_utils.diagnosis.case import Case, Explanation, Untestable, answered, if_passing
from enabler_utils.diagnosis.hypothesis import Cause, hypothesis
from enabler_utils.diagnosis.mend import Mend
from enabler_utils.diagnosis.places import OF_THE_FAMILY
from enabler_utils.probes.manner import Manner
from enabler_utils.probes.probe import Probe, Turn
from enabler_utils.runners.serving import SCHEDULER_DEFAULTS, UNLIMITED
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import RAISED
from enabler_utils.verdict.judge.probe import judge_probe
from enabler_utils.verdict.measures import relative_error
from enabler_utils.verdict.serving.against_alone import alone, compare_with_alone
from enabler_utils.verdict.serving.requests import PENALTY_FIX

Change = Callable[[Probe], Probe]
_AFTER_THE_SCHEDULER = (Stage.PLACEMENT, Stage.LM_INPUTS, Stage.LOGITS, Stage.GENERATION)
_NO_CACHE = {"enable_prefix_caching": False}
_SCHEDULER = 'scheduler = properties.setdefault("scheduler_config", openvino_genai.SchedulerConfig())'
_KEPT = "In GenAI: what the embedder and the pipeline keep between requests, in visual_language/. Until then, "


def _if_right(case: Case, probe: Probe, how: str, fix: str) -> Explanation | None:
    if probe.condition:  # stages that only locate an error are absent once the logits agree
        again = compare_with_alone(case.bench, case.candidate, probe, case.tolerance)
        answered(again.candidate)
        if case.compared.evidence.observable == (Stage.GENERATION,):  # as on a device without taps
            again = judge_probe(replace(again.evidence, observable=(Stage.GENERATION,)), case.tolerance)
        result, is_right = again[Stage.LOGITS], again.verdict.passes
    else:
        is_same_request = probe.decoding == case.compared.probe.decoding
        wanted = case.compared.reference if is_same_request else case.run(case.reference, probe)
        result = case.again(case.candidate, probe, wanted)
        is_answered = case.fails_only(RAISED) and not case.run(case.candidate, probe, wanted).failure
        is_right = result.verdict.passes or is_answered
    which = f"request {case.pair.index + 1}" if len(probe.turns) > 1 else "the request"
    seen = f"Against itself alone on a new pipeline, {which} differs: " * bool(probe.condition) + case.detail
    fix = "In the server, which ignores that field or applies it otherwise" if case.candidate.kind.remote else fix
    return Explanation(f"{seen}. It is right {how}", result.decisive.error or 0.0, fix=fix) if is_right else None


def _of_sending(name: str, meaning: str, change: Change, how: str, fix: str, at: Stage | None = None) -> Cause:
    """`how` goes on from "It is right". A request's own field shows `at` one stage, and against the reference."""

    def applies(case: Case) -> bool:
        return change(probe := case.compared.probe) != probe and not (at and probe.condition)

    test = Cause(name, meaning).test(*[at] if at else Stage, applies=applies, overrules=True)
    return test(lambda case: _if_right(case, change(case.compared.probe), how, fix))


def _each(change: Callable[[Turn], Turn], *dropped: str) -> Change:
    """Of the turns, and without those keys of the pipeline's settings."""
    return lambda probe: replace(
        probe,
        turns=tuple(map(change, probe.turns)),
        pipeline={name: value for name, value in probe.pipeline.items() if name not in dropped},
    )


def _as_ordinary(is_special: Callable[[Turn], object]) -> Change:
    """A plain request with the same pictures stands in for each that only leads up to the others."""
    plain = partial(Turn, max_new_tokens=2, manner=Manner(compared=False))
    return _each(lambda one: plain((*one.media, "What is it?")) if not one.manner.compared and is_special(one) else one)


def _without(*fields: str) -> Change:
    return lambda probe: replace(probe, decoding={name: v for name, v in probe.decoding.items() if name not in fields})


def _without_lookup(probe: Probe) -> Probe:
    return _each(lambda turn: turn.sent(settings={}), "lookup")(probe) if "lookup" in probe.pipeline else probe


def _of_scheduler(name: str, meaning: str, avoid: Mapping[str, Any], given: Callable = bool) -> Cause:
    """The fields of `avoid` undo it, on a probe for which `given` holds."""

    def applies(case: Case) -> bool:
        probe, runner = case.compared.probe, case.candidate
        is_late = case.result.stage in _AFTER_THE_SCHEDULER or case.fails(RAISED)
        if not (runner.kind.paged and runner.kind.uses_genai_build and is_late and given(probe)):
            return False
        fields = runner.scheduler_with(probe.pipeline.get("scheduler", {}))
        has_cached = any(turn.offset for turn in case.compared.candidate.turns)
        is_in_use = probe.condition or runner.scheduler is not None or has_cached
        return bool(is_in_use) and any(fields.get(field, False) != value for field, value in avoid.items())

    def repair(case: Case) -> Iterator[Mend]:
        """With the fields that the user has otherwise."""
        given, changed = case.candidate.kind.scheduler, case.candidate.scheduler_with(avoid)
        fields = {n: v for n, v in changed.items() if given or n in avoid or SCHEDULER_DEFAULTS.get(n) != v}
        lines = [_SCHEDULER, *(f"scheduler.{n} = {v!r}" for n, v in fields.items() if not isinstance(v, dict))]
        what = f"Set scheduler_config to {json.dumps(fields)}"
        yield Mend(what, parameters={"scheduler_config": fields}, python="\n".join(lines))

    @Cause(name, meaning, [repair]).test(*Stage, applies=applies, overrules=True)
    def test(case: Case) -> Explanation | None:
        pipeline = (probe := case.compared.probe).pipeline
        undone = replace(probe, pipeline={**pipeline, "scheduler": {**pipeline.get("scheduler", {}), **avoid}})
        return _if_right(case, undone, f"with {json.dumps(avoid)}", next(repair(case)).what)

    return test


# They are tested in this order.
OF_SENDING = (
    _of_sending(
        "chat_mode",
        "After a request with a `ChatHistory`, GenAI stays in chat mode, and later prompts join that chat.",
        _each(lambda turn: turn.sent(leaves_chat_open=False)),
        "once finish_chat() is called after the chat",
        "Call finish_chat() after each request with a ChatHistory. In GenAI: pipeline.cpp and "
        "continuous_batching/pipeline_base.cpp turn chat mode on, and leave it so",
    ),
    _of_sending(
        "picture_numbers",
        "The answer changes when the prompt cites the pictures in another order than they are given.",
        _each(lambda turn: turn.sent(numbered=False)),
        "when the pictures are given in the order in which the prompt cites them",
        "Give the pictures in that order. In GenAI: how the family's classes.cpp follows the sequence of images",
    ),
    _of_sending(
        "streaming",
        "The streamed pieces do not add up to the final text.",
        _each(lambda turn: turn.sent(streamed=False)),
        "without a streamer",
        "Take the final text from the result, or collect the ids and decode them together. In GenAI: text_streamer.cpp",
    ),
    _of_sending(
        "prompt_lookup",
        "Prompt lookup, which should only save time, changes the logits or fails.",
        _without_lookup,
        "without prompt lookup",
        "Leave prompt_lookup off for this model",
    ),
    _of_sending(
        "concurrent_requests",
        "A request gets another answer while others are in flight.",
        _each(lambda turn: turn.sent(crowded=False)),
        "when it is the only one in flight",
        "Serve one request at a time for each pipeline. In GenAI: how continuous_batching/model_runner.hpp joins the "
        "inputs of several requests",
    ),
    _of_sending(
        "add_request",
        "`add_request`, which servers call, answers otherwise than `generate`.",
        _each(lambda turn: turn.sent(crowded=False), "batching"),
        "through VLMPipeline.generate, and wrong through add_request even with nothing else in flight",
        "Call generate. ContinuousBatchingPipeline.add_request applies no adapter, so merge one that a server needs",
    ),
)
OF_THE_SCHEDULER = (
    _of_scheduler(
        "adapter_switch",
        "The prefix cache gives the state of one adapter to a request with another, or with none.",
        _NO_CACHE,
        lambda probe: any(turn.manner.adapter_off for turn in probe.turns),
    ),
    _of_scheduler(
        "chunked_prefill",
        "The answer changes when a prompt is fed in chunks, mostly where a picture lies across a border.",
        {"max_num_batched_tokens": UNLIMITED},
    ),
    _of_scheduler(
        "prefix_cache",
        "A request gets another answer when its start is found in the prefix cache.",
        _NO_CACHE,
        lambda probe: len(probe.turns) > 1,
    ),
    _of_scheduler(
        "cache_eviction",
        "The scheduler drops tokens from the cache to save memory, which changes the answer.",
        {"use_cache_eviction": False},
    ),
    _of_scheduler(
        "sparse_attention",
        "The scheduler leaves a part of the prompt's attention out, which changes the answer.",
        {"use_sparse_attention": False},
    ),
)
OF_REQUESTS = (
    _of_sending(
        "after_cancel",
        "A cancelled stream leaves something behind that changes later requests.",
        _as_ordinary(lambda turn: turn.manner.ends == "cancelled"),
        "when the stream before it runs to its end",
        f"{_KEPT}let a stream end by its length, or make a new pipeline after a cancel",
    ),
    _of_sending(
        "after_error",
        "A request that raises leaves something behind that changes later requests.",
        _as_ordinary(lambda turn: turn.manner.ends == "failed"),
        "when the requests before it do not raise",
        f"{_KEPT}make a new pipeline after an exception",
    ),
    _of_sending(
        "after_chat",
        "A chat that was finished leaves something behind that changes later requests.",
        _as_ordinary(lambda turn: turn.earlier),
        "when the request before it is no chat",
        f"{_KEPT}keep one pipeline for chats and another for single requests",
    ),
    _of_sending(
        "token_penalty",
        "A request's `frequency_penalty` or `presence_penalty` acts otherwise than OpenAI defines it.",
        _without("frequency_penalty", "presence_penalty"),
        "without the request's frequency_penalty and presence_penalty",
        PENALTY_FIX,
        at=Stage.GENERATION,
    ),
    _of_sending(
        "stop_string",
        "A request's `stop` string ends the answer at another place, or not at all.",
        _without("stop"),
        "without the request's stop strings",
        "Cut the text at the stop string yourself. GenAI keeps the whole token in which one begins, and finds none "
        "until the answer has as many tokens as the longest",
        at=Stage.GENERATION,
    ),
)
_ON_SELF = "whatever the encoder or embedder keeps on `self` between calls"
_MEMBERS = f"members, and tensors that alias an infer request's output, around `encode` in {OF_THE_FAMILY}"


@hypothesis(*Stage, overrules=True, prototype=_ON_SELF, genai=_MEMBERS)
def state_leak(case: Case) -> Explanation | None:
    """A later request or picture is wrong, and right on a new pipeline."""
    pair = case.pair
    if not pair.index or case.candidate.kind.remote:
        return None
    if pair.probe.chat:
        raise Untestable("a later turn of a chat cannot be run alone")
    evidence = f"request {pair.index + 1} is wrong after the earlier ones ({case.detail}); on a new pipeline"
    if pair.probe.condition:  # which is held against itself alone already
        return Explanation(f"{evidence}, it is right")
    case.bench.close()  # a new process has no state at all
    wanted = replace(pair.reference_trace, turns=[pair.reference])
    return if_passing(evidence, case.again(case.candidate, alone(pair.probe, pair.index), wanted))


@state_leak.test(Stage.PROCESSOR, Stage.VISION, costly=True)
def _between_images(case: Case) -> Explanation | None:
    pair, key = case.pair, case.failed[0].name
    pictures = pair.probe.pictures_in_context(pair.index)
    if len(pictures) < 2 or not pair.has(key):
        return None
    if not case.failed[0].same_shape:
        raise Untestable("the rows of each image cannot be told apart where the shapes differ")
    case.bench.close()
    trace = case.bench.trace(case.candidate, Probe.ask("last image alone", pictures[-1], "?", max_new_tokens=1))
    if trace.failure or (single := trace.turns[0].tensors.get(key)) is None:
        raise Untestable("the candidate failed on the last image alone")
    wanted, in_sequence = (rows[-len(single) :] for rows in pair.get(key))
    before, after = relative_error(wanted, in_sequence), relative_error(wanted, single)
    evidence = f"image {len(pictures)} has an error of {before:.1e} after the others; encoding it alone"
    return case.if_removed(evidence, before, after) if before > case.limit else None
