"""The benchmark's figures and targets."""

from collections.abc import Sequence
from statistics import mean

from benchmarks.faults.run import Outcome

from enabler_utils.runners.bench import Bench
from enabler_utils.verdict.cause import UNKNOWN
from enabler_utils.verdict.semantic import THRESHOLD, similarities

_RIGHT_CAUSE_SHARE = 0.9


def _has_wrong_cause(outcome: Outcome) -> bool:
    return outcome.cause not in (None, UNKNOWN, outcome.trial.cause)


def meets_targets(outcomes: Sequence[Outcome]) -> bool:
    faults = [outcome for outcome in outcomes if outcome.trial.stage]
    return (
        all(outcome.stage == outcome.trial.stage and not _has_wrong_cause(outcome) for outcome in faults)
        and sum(outcome.is_right for outcome in faults) >= _RIGHT_CAUSE_SHARE * len(faults)
        and all(outcome.is_right for outcome in outcomes if not outcome.trial.stage)
        and all(outcome.commands_agree for outcome in outcomes)
    )


def semantic_scores(bench: Bench, outcomes: Sequence[Outcome]) -> dict[tuple[str, str | None], float]:
    pairs = [(theirs, ours) for outcome in outcomes for theirs, ours in outcome.answers if ours is not None]
    return dict(zip(pairs, similarities(bench, pairs), strict=True))


def fault_counts(faults: Sequence[Outcome], scores: dict[tuple[str, str | None], float]) -> dict[str, int]:
    counts = {
        "detected": sum(outcome.verdict == "diverged" for outcome in faults),
        "right first stage": sum(outcome.stage == outcome.trial.stage for outcome in faults),
        "right cause": sum(outcome.is_right for outcome in faults),
        "  of these, rightly unknown": sum(outcome.is_right and outcome.cause == UNKNOWN for outcome in faults),
        "  of these, rightly described": sum(outcome.is_right and outcome.is_rightly_described for outcome in faults),
        "wrong cause": sum(map(_has_wrong_cause, faults)),
        "wrong description": sum(outcome.is_wrongly_described for outcome in faults),
    }
    if all(outcome.answers for outcome in faults):
        counts["caught by exact text on 3 prompts"] = sum(any(a != b for a, b in one.answers) for one in faults)
        # An exception has no score, and nobody would miss it.
        means = [mean(scores.get(pair, 0) for pair in outcome.answers) for outcome in faults]
        counts[f"caught by a mean semantic score under {THRESHOLD}"] = sum(score < THRESHOLD for score in means)
    return counts


def sound_counts(sound: Sequence[Outcome]) -> dict[str, int]:
    return {
        "false alarms": sum(outcome.verdict == "diverged" for outcome in sound),
        "blocked": sum(outcome.verdict == "blocked" for outcome in sound),
    }
