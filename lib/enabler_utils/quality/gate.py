"""The one place where a deployment's measurements become its verdict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from enabler_utils.quality.samples import Flag, Sample, agreement_of, flaws_of, kl_divergence_of
from enabler_utils.quality.statistics import Estimate, score
from enabler_utils.verdict.audit.findings import counted, some

Outcome = Literal["accepted", "rejected", "blocked"]
KL, TOP1, SEMANTIC = "KL divergence", "Top-token agreement", "Semantic score"
_FLAWS: dict[Flag, str] = {
    "nan": "The logits hold Inf or NaN",
    "raised": "The candidate raised an exception",
    "loop": "The candidate alone loops",
    "empty": "The candidate alone gives an empty answer",
}


@dataclass(frozen=True)
class Thresholds:
    """docs/deployment.md gives the reasons for the defaults, which the parameters hold."""

    max_kl_divergence: float
    min_top1_agreement: float
    min_semantic_score: float
    max_flagged_share: float
    min_samples: int


@dataclass(frozen=True)
class Measure:
    name: str
    estimate: Estimate
    limit: float
    is_ceiling: bool

    @property
    def outcome(self) -> Outcome:
        """It is decided only when the whole interval lies on one side of the limit."""
        ends = (self.estimate.low, self.estimate.high)
        within = [end <= self.limit if self.is_ceiling else end >= self.limit for end in ends]
        return "accepted" if all(within) else "blocked" if any(within) else "rejected"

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


@dataclass(frozen=True)
class Decision:
    verdict: Outcome
    reasons: tuple[str, ...]
    measures: tuple[Measure, ...]

    def estimate(self, name: str) -> Estimate | None:
        return next((measure.estimate for measure in self.measures if measure.name == name), None)


def decide(samples: Sequence[Sample], thresholds: Thresholds, doubts: Sequence[str] = ()) -> Decision:
    """`doubts` say why good numbers would prove nothing. They cannot save a deployment that is seen to be bad."""
    scores = [sample.semantic_score for sample in samples if sample.semantic_score is not None]
    estimates = [
        (KL, kl_divergence_of(samples), thresholds.max_kl_divergence),
        (TOP1, agreement_of(samples), thresholds.min_top1_agreement),
        (SEMANTIC, score(scores) if scores else None, thresholds.min_semantic_score),
    ]
    measures = tuple(Measure(name, found, limit, name == KL) for name, found, limit in estimates if found)
    failures = [*_flaws(samples, thresholds), *(str(one) for one in measures if one.outcome == "rejected")]
    if failures:
        return Decision("rejected", tuple(failures), measures)
    undecided = [*doubts, *_too_few(samples, measures, thresholds)]
    return Decision("blocked" if undecided else "accepted", tuple(undecided), measures)


def _flaws(samples: Sequence[Sample], thresholds: Thresholds) -> Iterator[str]:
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
        names, raised = some([sample.name for sample in flagged]), flagged[0].answer.raised
        yield f"{words} on {len(flagged)} of {counted(len(samples), 'sample')} ({names})" + (
            f": {raised.rstrip('.')}." if raised else "."
        )


def _too_few(samples: Sequence[Sample], measures: Sequence[Measure], thresholds: Thresholds) -> Iterator[str]:
    if unseen := [sample.name for sample in samples if not sample.agreements]:
        yield f"The candidate's logits could not be followed along the reference's tokens ({some(unseen)})."
    if len(samples) < thresholds.min_samples:
        yield f"Too few samples to decide: {len(samples)}, and min_samples is {thresholds.min_samples}. Add more."
        return
    for measure in (measure for measure in measures if measure.outcome == "blocked"):
        yield f"Too few samples to decide. {measure} {_more_needed(measure, len(samples))}"


def _more_needed(measure: Measure, count: int) -> str:
    """An interval narrows with the root of the number of samples."""
    value, limit = measure.estimate.value, measure.limit
    reach = abs((measure.estimate.high if limit > value else measure.estimate.low) - value)
    if reach >= 10 * abs(limit - value):
        return "It lies too near that limit for any likely number of samples."
    needed = math.ceil(count * (reach / abs(limit - value)) ** 2 / 10) * 10
    return f"About {needed} samples, or longer answers, would decide it."
