"""Runs a dataset on a candidate as it would be deployed, and holds that against the strict reference."""

import json
import shlex
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from enabler_utils.core.words import counted
from enabler_utils.errors import Blocked
from enabler_utils.probes.probe import Probe
from enabler_utils.quality import gate
from enabler_utils.quality.answers import Answers, Expected, in_running_order
from enabler_utils.quality.dataset import Dataset
from enabler_utils.quality.gate import KEYS, KL, OUTCOMES, SEMANTIC, TOP1, Measure, Thresholds
from enabler_utils.quality.labels import LabelScore, label_scores
from enabler_utils.quality.outliers import shared_traits, what_happened
from enabler_utils.quality.requests import Answer
from enabler_utils.quality.samples import Flag, Sample, kl_divergence_of
from enabler_utils.quality.statistics import share
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.worker.adapter import PENALTIES
from enabler_utils.runners.worker.generation_settings import FILE, in_effect
from enabler_utils.verdict import semantic
from enabler_utils.verdict.audit.findings import some
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.judgement import Judgement
from enabler_utils.verdict.results import Coverage

_ONLY_ENDING = ("eos_token_id", "max_length", "stop_strings", "length_penalty", "early_stopping")


@dataclass(frozen=True)
class Cost:
    size_bytes: int  # of the weights
    time_to_first_token: float | None  # the median, in seconds
    tokens_per_second: float | None  # after the first
    load_seconds: float | None
    peak_memory_bytes: int | None


@dataclass(frozen=True, repr=False)
class Evaluation:
    reference: Runner
    candidate: Runner
    dataset: Dataset
    samples: tuple[Sample, ...]  # those that the reference answered
    thresholds: Thresholds
    observed: Runner  # whose logits were read: the candidate, or its stand-in
    doubts: tuple[Check, ...] = ()  # what else keeps good numbers from being accepted
    notes: tuple[str, ...] = ()
    judgement: Judgement = Judgement()  # noqa: RUF009 (it is frozen). Of the whole plan, once that is judged
    coverage: Coverage = Coverage()  # noqa: RUF009

    def __repr__(self) -> str:
        return f"<Evaluation {self.verdict}, on {len(self.samples)} samples: {' '.join(map(str, self.measures))}>"

    @property
    def verdict(self) -> str:
        return OUTCOMES[self.judgement.verdict]

    @property
    def measures(self) -> tuple[Measure, ...]:
        return gate.measures_of(self.samples, self.thresholds)

    @property
    def label_scores(self) -> list[LabelScore]:
        labels = self.dataset.labels
        return label_scores([(s.expected.answer.text, s.answer.text, labels.get(s.name, ())) for s in self.samples])

    def checks(self, command: Sequence[str] = ()) -> list[Check]:
        """For the judge. `command` is the start of one that compares a sample of this dataset."""

        def explain(flag: Flag | None, chosen: Sequence[Sample]) -> str:
            worst, shared = min(chosen, key=_gravity), shared_traits(chosen, self.samples)
            said = [what_happened(flag, worst, self.reference.files, self.candidate.files)]
            said += [f"They share what most others lack: {', '.join(shared)}."] * bool(shared and chosen[1:])
            typed = shlex.join([*command, "--sample", str(self.dataset.numbers[worst.name])])
            said += [f"To see the stage and the cause, run: {typed}"] if command else []
            return " ".join(filter(None, said))

        measured = gate.gate_checks(self.samples, self.thresholds, explain)
        return [*measured, *gate.label_checks(self.label_scores, self.thresholds), *self.doubts]

    @property
    def telling(self) -> list[Probe]:
        """The few samples to compare stage by stage: the worst, two with other media, and one of text alone.

        And one for each way of decoding that the samples ask for, since the gate measures greedy answers.
        """
        ordered = sorted((sample.expected.probe for sample in self.samples), key=in_running_order)
        with_media = list({probe.media[0].digest: probe for probe in ordered if probe.media}.values())
        text = [probe for probe in ordered if not probe.media]
        chosen = [self.worst[0].expected.probe, *with_media[:1], *with_media[-1:], *text[:1]]
        chosen += {_way_of_decoding(one): one for one in ordered if any(_way_of_decoding(one))}.values()
        return list({probe.name: probe.with_beams() for probe in chosen}.values())

    @property
    def worst(self) -> list[Sample]:
        """All samples: the flagged ones first, and then by KL divergence."""
        return sorted(self.samples, key=_gravity)

    @property
    def costs(self) -> dict[str, Cost]:
        expected = [sample.expected for sample in self.samples]
        return {
            "reference": _cost(self.reference, expected, [one.answer for one in expected]),
            "candidate": _cost(self.candidate, expected, [sample.answer for sample in self.samples]),
        }


def _way_of_decoding(probe: Probe) -> tuple[object, ...]:
    return *probe.decoding, probe.decoding.get("num_beams"), _is_penalised(probe)


def _gravity(sample: Sample) -> tuple[object, ...]:
    return not sample.flags, -(sample.kl_divergence or 0), in_running_order(sample.expected.probe)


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
    warnings, doubts, observed = dataset.warnings, list[Check](), candidate
    if failed:
        names = some([one.probe.name for one in failed])
        left_out = f"The reference failed on {counted(len(failed), 'sample')} ({names}): {failed[0].answer.raised}"
        doubts.append(Check("reference", Verdict.BLOCKED, f"{left_out.rstrip('.')}. Mend or remove those samples."))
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
            doubts.append(Check("logits", Verdict.BLOCKED, f"No logits could be seen on {candidate.device}. {error}"))
    if candidate.kind.paged and any(answer.backend == "sdpa" for answer in given):
        warnings.append(f"{candidate.name} fell back from paged attention: the SDPA back end really ran.")
    theirs, ours = (_score_changers(side) for side in (reference, candidate))
    samples = tuple(
        Sample(one, answer, penalised=bool(theirs or _is_penalised(one.probe)) and theirs == ours)
        for one, answer in zip(expected, given, strict=True)
    )
    if missing := sorted(set(reference.files.stop_ids) - set(candidate.files.stop_ids)):
        warnings.append(f"The candidate's files lack the reference's stop ids {missing}, so an answer can run on.")
    return Evaluation(reference, candidate, dataset, samples, thresholds, observed, tuple(doubts), tuple(warnings))


def _is_penalised(probe: Probe) -> bool:
    return probe.repetition_penalty not in (None, 1) or any(name in probe.decoding for name in PENALTIES)


def _score_changers(runner: Runner) -> dict[str, object]:
    return {
        name: v for name, v in in_effect(runner.files.generation_config, "kept").items() if name not in _ONLY_ENDING
    }


def with_own_settings(bench: Bench, evaluation: Evaluation) -> Evaluation:
    """Runs the folder once as a user's program would: without taps, and with nothing overridden but the length."""
    candidate = replace(evaluation.candidate, taps=False)
    if not (answered := [sample.expected.probe for sample in evaluation.samples if not sample.answer.raised]):
        return evaluation
    probe = min(answered, key=lambda one: (not one.media, in_running_order(one)))
    if not (failure := bench.trace(candidate, replace(probe, own_settings=True)).failure):
        return evaluation
    verdict = Verdict.DIVERGED if failure.kind == "raised" else Verdict.BLOCKED
    detail = f"With the folder's own {FILE}, as a program would run it, {candidate.name} fails: {failure.message}"
    return replace(evaluation, doubts=(Check("own_settings", verdict, detail), *evaluation.doubts))


def _until_its_first_answer(probe: Probe) -> Probe:
    """From there on, each side would go on from its own text. The turns before it only bring a given history."""
    count = next(count for count, turn in enumerate(probe.turns, 1) if turn.answer_stays or count == len(probe.turns))
    return replace(probe, turns=probe.turns[:count], num_beams=1, chat=probe.chat and count > 1)


def loss_on_probes(
    answers: Answers, reference: Runner, candidate: Runner, probes: Sequence[Probe], limits: Thresholds
) -> tuple[Check, ...]:
    """The gate's limits that a few probes miss. They are judged as measured, with the tokens as the sample."""
    requests = list(map(_until_its_first_answer, probes))
    try:
        expected = [one for one in answers.of_reference(reference, requests) if not one.answer.raised]
        given = answers.of_candidate(candidate, expected, f"{candidate.name}, for its loss", free=False)
    except Blocked as error:
        return (Check(KEYS[KL], Verdict.BLOCKED, f"Its loss could not be measured: {error}"),)
    samples = list(map(Sample, expected, given))
    divergence = kl_divergence_of(samples)
    if not divergence or len(samples) < len(requests) or not all(sample.agreements for sample in samples):
        return (Check(KEYS[KL], Verdict.BLOCKED, "Its loss could not be measured, for want of logits."),)
    agreement = share([[agrees] for sample in samples for agrees in sample.agreements])
    missed = {
        KL: divergence.value > limits.max_kl_divergence
        and f"{divergence.value:.3g}, over {limits.max_kl_divergence:g}",
        TOP1: agreement.high < limits.min_top1_agreement
        and f"{agreement.value:.0%}, under {limits.min_top1_agreement:.0%}",
    }
    return tuple(Check(KEYS[name], Verdict.DIVERGED, f"{name} is {how}.") for name, how in missed.items() if how)


def with_coverage(evaluation: Evaluation, compared: Coverage) -> Evaluation:
    """`compared` is that of the samples which were compared stage by stage."""
    samples, probes = evaluation.samples, [sample.expected.probe for sample in evaluation.samples]
    pictured, cut = sum(bool(probe.pictures) for probe in probes), sum(sample.is_cut_short for sample in samples)
    shown = sum(sample.shows_prompt for sample in samples)
    covers = [
        f"{counted(len(samples), 'sample')}, {pictured} with pictures, as deployed on {evaluation.candidate.device}"
        + (f" with scheduler_config {json.dumps(given)}" if (given := evaluation.candidate.scheduler) else ""),
        *[f"the exact prompt ids and media tokens of {counted(shown, 'sample')}"] * bool(shown),
        "one request with the folder's own generation settings",
    ]
    left_out = [
        *["pictures, since no sample has one: the vision model never ran"] * (not any(probe.media for probe in probes)),
        *[f"the ends of {cut} answers ({cut / len(samples):.0%}), which were cut short at the length limit"]
        * bool(cut),
        *[f"the prompt ids of {counted(len(samples) - shown, 'sample')}, which a runner does not show"]
        * (shown < len(samples)),
        *["the KL divergence, and agreement after an answer's first other token: a server cannot be led along"]
        * evaluation.candidate.kind.remote,
    ]
    return replace(evaluation, coverage=Coverage((*covers, *compared.covers), (*left_out, *compared.not_covered)))


def with_semantic_scores(answers: Answers, evaluation: Evaluation) -> Evaluation:
    answered = [sample for sample in evaluation.samples if not sample.answer.raised]
    pairs = [(sample.expected.answer.text.strip(), sample.answer.text.strip()) for sample in answered]
    try:
        scores = dict(zip((one.name for one in answered), semantic.similarities(answers.bench, pairs), strict=True))
    except Blocked as error:
        doubt = f"{error}\nTo decide without that score, set min_semantic_score to 0."
        return replace(evaluation, doubts=(*evaluation.doubts, Check(KEYS[SEMANTIC], Verdict.BLOCKED, doubt)))
    samples = (replace(sample, semantic_score=scores.get(sample.name)) for sample in evaluation.samples)
    return replace(evaluation, samples=tuple(samples))


def size_of(runner: Runner) -> int:
    """0 for a server, whose weights cannot be seen."""
    if runner.kind.remote:
        return 0
    weights = [path.with_suffix(".bin") for path in runner.files.ir_parts.values()]
    return sum(path.stat().st_size for path in weights or runner.folder.glob("*.safetensors"))


def _cost(runner: Runner, expected: Sequence[Expected], answers: Sequence[Answer]) -> Cost:
    seen, unseen = set[str](), []  # a runner may have kept a picture, and would then seem faster than it is
    for one, answer in sorted(zip(expected, answers, strict=True), key=lambda pair: in_running_order(pair[0].probe)):
        media = {part.digest for part in one.probe.media}
        unseen += [answer] if media and not media & seen else []
        seen |= media
    waits = [one.seconds[0] for one in unseen or answers if one.seconds]
    rates = [(len(at) - 1) / (at[-1] - at[0]) for one in answers if (at := one.seconds) and at[-1] > at[0]]
    first_token, rate = (statistics.median(values) if values else None for values in (waits, rates))
    loads, peaks = [one.load_seconds for one in answers], [one.peak_bytes or 0 for one in answers]
    return Cost(size_of(runner), first_token, rate, max(loads, default=0) or None, max(peaks, default=0) or None)
