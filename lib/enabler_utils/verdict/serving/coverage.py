"""What a comparison says of how the model is served, and what it does not."""

from collections.abc import Iterator

from enabler_utils.runners.kind import Ability
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.serving import UNLIMITED
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.serving.conditions import CONDITIONS
from enabler_utils.verdict.serving.requests import RESPONSE_FORMAT, SAMPLING
from enabler_utils.verdict.serving.server import COUNT, LOG_PROBABILITIES, UNCOUNTED


def _checks(comparison: Comparison) -> dict[str, Verdict]:
    return {check.name: check.verdict for one in comparison.probes for result in one.stages for check in result.checks}


def _scheduler_words(runner: Runner) -> str:
    if runner.scheduler is None:
        return "VLMPipeline's default scheduler, which feeds a prompt whole and has a prefix cache"
    fields = (f"{name}={'unlimited' if v == UNLIMITED else v}" for name, v in runner.scheduler_with({}).items())
    return f"the scheduler with {', '.join(fields)}"


def covered(comparison: Comparison) -> Iterator[str]:
    candidate, checks = comparison.candidate, _checks(comparison)
    infos = [one.candidate.info for one in comparison.probes]
    if Ability.SCHEDULER in candidate.kind.can and any(info.get("backend") != "sdpa" for info in infos):
        yield _scheduler_words(candidate)
    if imitated := candidate.kind.imitates:
        yield f"an imitation of {imitated} on GenAI's wheel, which builds the prompt and schedules as its source does"
    if adapter := candidate.serving.adapter:
        how = f"at run time with alpha {candidate.serving.alpha:g}"
        how = "which the server is taken to apply" if candidate.kind.remote else how
        yield f"the adapter in {adapter}, {how}, against PEFT"
    if candidate.kind.remote:
        shown = ["count of prompt tokens"] * (COUNT in checks or UNCOUNTED in checks)
        shown += ["log probabilities"] * (LOG_PROBABILITIES in checks)
        name = next((info["served_model"] for info in infos if "served_model" in info), "")
        yield f"the server's {', '.join([*shown, 'text'])} for the model {name!r}, asked anew in this run"
    if checks.get(SAMPLING) in (Verdict.MATCH, Verdict.DIVERGED):
        yield "the distribution that a request samples from, with no top_k unless it or the model sets one"
    if RESPONSE_FORMAT in checks:
        yield "that an answer under a request's schema is valid"
    if ran := [one.name for one in comparison.conditions if one.verdict is not Verdict.NOT_APPLICABLE]:
        yield f"conditions of serving, on the CPU: {'; '.join(CONDITIONS[name].words for name in ran)}"


def not_covered(comparison: Comparison) -> Iterator[str]:
    candidate, checks = comparison.candidate, _checks(comparison)
    if imitated := candidate.kind.imitates:
        yield f"{imitated} itself: its decoding of pictures, its parsers, and its changes to some templates"
    if candidate.kind.remote:
        hidden = ["the prompt's ids", "pixels", Stage.VISION, Stage.PLACEMENT, Stage.LM_INPUTS]
        if UNCOUNTED in checks or COUNT not in checks:
            hidden.append("the count of a picture's tokens" if UNCOUNTED in checks else "the count of prompt tokens")
        no_logit = "any logit, so that a small error shows only if it changes a token"
        hidden.append("most logits" if LOG_PROBABILITIES in checks else no_logit)
        yield f"what the server does not show: {', '.join(hidden)}"
        yield "the server's streams, and its answers under load"
    elif candidate.kind.uses_genai_build and not comparison.conditions:
        yield "conditions of serving, such as chunks and other requests in flight, which the full suite has"
    if checks.get(SAMPLING) is Verdict.NOT_APPLICABLE:
        yield f"the distribution that {candidate.name} samples from, which it does not show"
    for left_out in (one for one in comparison.conditions if one.verdict is Verdict.NOT_APPLICABLE):
        yield f"{CONDITIONS[left_out.name].words}, since {left_out.detail}"
