"""Runs a dataset on a candidate as it would be deployed, and holds that against the strict reference."""

import contextlib
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from enabler_utils.errors import Blocked
from enabler_utils.quality.answers import Answers, Expected
from enabler_utils.quality.dataset import Dataset
from enabler_utils.quality.gate import Decision, Thresholds, decide
from enabler_utils.quality.requests import Answer
from enabler_utils.quality.samples import Sample
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict import semantic
from enabler_utils.verdict.audit.findings import counted, some


@dataclass(frozen=True)
class Cost:
    size_bytes: int  # of the weights
    time_to_first_token: float | None  # the median, in seconds
    tokens_per_second: float | None  # after the first


@dataclass(frozen=True)
class Evaluation:
    reference: Runner
    candidate: Runner
    dataset: Dataset
    samples: tuple[Sample, ...]  # those that the reference answered
    thresholds: Thresholds
    observed: Runner  # whose logits were read: the candidate, or its stand-in
    doubts: tuple[str, ...] = ()  # why good numbers would prove nothing
    warnings: tuple[str, ...] = ()

    @property
    def decision(self) -> Decision:
        return decide(self.samples, self.thresholds, self.doubts)

    @property
    def all_warnings(self) -> list[str]:
        """A rejection has other reasons than the doubts, which must still be said."""
        return list(dict.fromkeys([*self.warnings, *self.doubts * (self.decision.verdict == "rejected")]))

    @property
    def worst(self) -> list[Sample]:
        """All samples: the flagged ones first, and then by KL divergence."""
        return sorted(self.samples, key=lambda sample: (not sample.flags, -(sample.kl_divergence or 0)))

    @property
    def costs(self) -> dict[str, Cost]:
        expected = [sample.expected for sample in self.samples]
        return {
            "reference": _cost(self.reference, expected, [one.answer for one in expected]),
            "candidate": _cost(self.candidate, expected, [sample.answer for sample in self.samples]),
        }


def evaluate_candidate(
    answers: Answers,
    reference: Runner,
    candidate: Runner,
    dataset: Dataset,
    thresholds: Thresholds,
    stand_in: Runner | None = None,
) -> Evaluation:
    """`stand_in` runs the same export with the same settings, for where the candidate's logits cannot be seen."""
    asked = answers.of_reference(reference, dataset.probes)
    expected, failed = ([one for one in asked if bool(one.answer.raised) == raised] for raised in (False, True))
    if not expected:
        raise Blocked(f"The reference, {reference.name}, answered no sample: {failed[0].answer.raised}")
    warnings, doubts, observed = dataset.warnings, [], candidate
    if failed:
        names = some([one.probe.name for one in failed])
        left_out = f"The reference failed on {counted(len(failed), 'sample')} ({names}): {failed[0].answer.raised}"
        doubts.append(f"{left_out.rstrip('.')}. Mend or remove those samples.")
    given = answers.of_candidate(candidate, expected, f"{candidate.name} on {candidate.device}")
    if stand_in and not any(answer.top_ids for answer in given) and not all(answer.raised for answer in given):
        warnings.append(
            f"The logits of {candidate.name} cannot be seen on {candidate.device}. KL divergence and agreement are "
            f"those of {stand_in.name} on the same export, device and ov_config, which has its own preprocessing and "
            f"no paged attention. The answers, flags, semantic score and speed are {candidate.name}'s."
        )
        try:
            forced = answers.of_candidate(stand_in, expected, f"{stand_in.name} on {stand_in.device}", free=False)
            observed, pairs = stand_in, zip(given, forced, strict=True)
            given = [replace(free, kl_divergences=one.kl_divergences, top_ids=one.top_ids) for free, one in pairs]
        except Blocked as error:
            warnings.pop()
            doubts.append(f"No logits could be seen on {candidate.device}. {error}")
    if candidate.kind.paged and any(answer.backend == "sdpa" for answer in given):
        warnings.append(f"{candidate.name} fell back from paged attention: the SDPA back end really ran.")
    samples = tuple(map(Sample, expected, given))
    return Evaluation(reference, candidate, dataset, samples, thresholds, observed, tuple(doubts), tuple(warnings))


def with_semantic_scores(answers: Answers, evaluation: Evaluation) -> Evaluation:
    answered = [sample for sample in evaluation.samples if not sample.answer.raised]
    pairs = [(sample.expected.answer.text.strip(), sample.answer.text.strip()) for sample in answered]
    try:
        scores = dict(zip((one.name for one in answered), semantic.similarities(answers.bench, pairs), strict=True))
    except Blocked as error:
        doubt = f"{error}\nTo decide without that score, set min_semantic_score to 0."
        return replace(evaluation, doubts=(*evaluation.doubts, doubt))
    samples = (replace(sample, semantic_score=scores.get(sample.name)) for sample in evaluation.samples)
    return replace(evaluation, samples=tuple(samples))


def size_of(runner: Runner) -> int:
    weights = [path.with_suffix(".bin") for path in runner.files.ir_parts.values()]
    return sum(path.stat().st_size for path in weights or runner.folder.glob("*.safetensors"))


def _cost(runner: Runner, expected: Sequence[Expected], answers: Sequence[Answer]) -> Cost:
    def with_new_media() -> Iterator[Answer]:
        """A runner may have kept a picture that it has seen, and would then seem faster than it is."""
        seen: set[str] = set()
        for one, answer in zip(expected, answers, strict=True):
            if (media := {part.digest for part in one.probe.media}) and not media & seen:
                yield answer
            seen |= media

    first_token = rate = None
    with contextlib.suppress(statistics.StatisticsError):
        first_token = statistics.median(one.seconds[0] for one in list(with_new_media()) or answers if one.seconds)
    timed = [one.seconds for one in answers if one.seconds and one.seconds[-1] > one.seconds[0]]
    with contextlib.suppress(statistics.StatisticsError):
        rate = statistics.median((len(seconds) - 1) / (seconds[-1] - seconds[0]) for seconds in timed)
    return Cost(size_of(runner), first_token, rate)
