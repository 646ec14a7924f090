"""The quality gate: a dataset's measurements, as checks for the judge."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from enabler_utils.core.words import counted
from enabler_utils.quality.labels import LabelScore
from enabler_utils.quality.samples import Flag, Sample, agreement_of, flaws_of, kl_divergence_of
from enabler_utils.quality.statistics import Estimate, score
from enabler_utils.verdict.audit.findings import some
from enabler_utils.verdict.checks import Check, Verdict

OUTCOMES = {
    Verdict.MATCH: "accepted",
    Verdict.CLOSE: "accepted",
    Verdict.DIVERGED: "rejected",
    Verdict.BLOCKED: "blocked",
}
_TAIL, _TAIL_FACTOR = 0.99, 10  # this share of the samples must keep within so many times the limit of the mean
KL, TOP1, SEMANTIC = "KL divergence", "Top-token agreement", "Semantic score"
KEYS = {KL: "kl_divergence", TOP1: "top1_agreement", SEMANTIC: "semantic_score"}
Explain = Callable[[Flag | None, Sequence[Sample]], str]
_FLAWS: dict[Flag, str] = {
    "nan": "The logits hold Inf or NaN",
    "raised": "The candidate raised an exception",
    "loop": "The candidate alone loops",
    "empty": "The candidate alone gives an empty answer",
    "prompt": "The candidate gets another prompt than the reference",
    "decoding": "With no flip of the logits, the answer leaves the reference's",
}


@dataclass(frozen=True)
class Thresholds:
    """docs/deployment.md gives the reasons for the defaults, which the parameters hold."""

    max_kl_divergence: float
    min_top1_agreement: float
    min_semantic_score: float
    max_flagged_share: float
    min_samples: int
    max_score_drop: float


@dataclass(frozen=True)
class Measure:
    name: str
    estimate: Estimate
    limit: float
    is_ceiling: bool

    @property
    def verdict(self) -> Verdict:
        """It is decided only when the whole interval lies on one side of the limit."""
        ends = (self.estimate.low, self.estimate.high)
        within = [end <= self.limit if self.is_ceiling else end >= self.limit for end in ends]
        return Verdict.MATCH if all(within) else Verdict.BLOCKED if any(within) else Verdict.DIVERGED

    def shown(self, value: float) -> str:
        return f"{value:.1%}" if self.name == TOP1 else f"{value:.3g}"

    @property
    def interval(self) -> str:
        return f"{self.shown(self.estimate.low)} to {self.shown(self.estimate.high)}"

    @property
    def bound(self) -> str:
        return f"{'at most' if self.is_ceiling else 'at least'} {self.shown(self.limit)}"

    def __str__(self) -> str:
        return f"{self.name} is {self.shown(self.estimate.value)} ({self.interval}), and must be {self.bound}."


def measures_of(samples: Sequence[Sample], thresholds: Thresholds) -> tuple[Measure, ...]:
    scores = sorted(sample.semantic_score for sample in samples if sample.semantic_score is not None)
    estimates = [
        (KL, kl_divergence_of(samples), thresholds.max_kl_divergence),
        (TOP1, agreement_of(samples), thresholds.min_top1_agreement),
        (SEMANTIC, score(scores) if scores else None, thresholds.min_semantic_score),
    ]
    return tuple(Measure(name, found, limit, name == KL) for name, found, limit in estimates if found)


def gate_checks(
    samples: Sequence[Sample], thresholds: Thresholds, explain: Explain = lambda flag, samples: ""
) -> list[Check]:
    """`explain` adds what the samples of a failed check have in common, and how to look into one."""
    checks, has_enough = list(_flaws(samples, thresholds, explain)), len(samples) >= thresholds.min_samples
    for measure in measures_of(samples, thresholds):
        if measure.verdict is not Verdict.BLOCKED:
            checks.append(Check(KEYS[measure.name], measure.verdict, str(measure)))
        elif has_enough:
            detail = f"Too few samples to decide. {measure} {_more_needed(measure, len(samples))}"
            checks.append(Check(KEYS[measure.name], Verdict.BLOCKED, detail))
    ceiling = _TAIL_FACTOR * thresholds.max_kl_divergence
    outliers = [sample for sample in samples if (sample.kl_divergence or 0) > ceiling]
    if len(outliers) > (1 - _TAIL) * len(samples):
        detail = f"The KL divergence is over {ceiling:.3g} {_on(outliers, samples)}, and may be so on {1 - _TAIL:.0%}."
        checks.append(Check("kl_tail", Verdict.DIVERGED, f"{detail} {explain(None, outliers)}".strip()))
    if unseen := [sample.name for sample in samples if not sample.agreements and not sample.answer.raised]:
        detail = f"The candidate's logits could not be followed along the reference's tokens ({some(unseen)})."
        checks.append(Check("logits", Verdict.BLOCKED, detail))
    if not has_enough:
        detail = f"Too few samples to decide: {len(samples)}, and min_samples is {thresholds.min_samples}. Add more."
        checks.append(Check("min_samples", Verdict.BLOCKED, detail))
    return checks


def label_checks(scores: Sequence[LabelScore], thresholds: Thresholds) -> Iterator[Check]:
    """A drop beyond the limit is never accepted. It is a rejection once its whole interval is below zero."""
    for one in scores:
        found, detail = one.difference, f"On your labels, {one.name} is {one.candidate:.1%} against {one.reference:.1%}"
        detail += f": {found.value:+.1%} ({found.low:+.1%} to {found.high:+.1%})"
        detail += f", and may drop by {thresholds.max_score_drop:.1%}."
        if found.value >= -thresholds.max_score_drop:
            yield Check(one.name, Verdict.MATCH, detail)
        elif found.high < 0:
            yield Check(one.name, Verdict.DIVERGED, detail)
        else:
            yield Check(one.name, Verdict.BLOCKED, f"Too few samples to decide. {detail}")


def _on(chosen: Sequence[Sample], samples: Sequence[Sample]) -> str:
    return f"on {len(chosen)} of {counted(len(samples), 'sample')} ({some([sample.name for sample in chosen])})"


def _flaws(samples: Sequence[Sample], thresholds: Thresholds, explain: Explain) -> Iterator[Check]:
    for flag, words in _FLAWS.items():
        if not (flagged := [sample for sample in samples if flag in sample.flags]):
            continue
        if flag in ("loop", "empty"):
            in_reference = [sample for sample in samples if flag in flaws_of(sample.expected.answer)]
            mended = sum(flag not in flaws_of(sample.answer) for sample in in_reference)
            # In a model that does it anyway, any flipped token may start or end it. This is McNemar's test.
            by_chance = in_reference and len(flagged) - mended <= 2 * math.sqrt(len(flagged) + mended)
            if by_chance or len(flagged) <= thresholds.max_flagged_share * len(samples):
                continue
        yield Check(flag, Verdict.DIVERGED, f"{words} {_on(flagged, samples)}. {explain(flag, flagged)}".strip())


def _more_needed(measure: Measure, count: int) -> str:
    """An interval narrows with the root of the number of samples."""
    value, limit = measure.estimate.value, measure.limit
    reach = abs((measure.estimate.high if limit > value else measure.estimate.low) - value)
    if reach >= 10 * abs(limit - value):
        return "It lies too near that limit for any likely number of samples."
    needed = math.ceil(count * (reach / abs(limit - value)) ** 2 / 10) * 10
    return f"About {needed} samples, or longer answers, would decide it."
