"""An evaluation as JSON. docs/api.md lists the keys."""

from dataclasses import asdict
from typing import Any

from enabler_utils.quality.evaluation import Evaluation
from enabler_utils.quality.gate import KEYS
from enabler_utils.quality.loss import Loss
from enabler_utils.quality.remedy import Remedy
from enabler_utils.quality.samples import Sample
from enabler_utils.verdict.checks import Verdict, json_number
from enabler_utils.verdict.records import CoverageRecord
from enabler_utils.verdict.vocabulary import Vocabulary


def _measures(evaluation: Evaluation) -> dict[str, Any]:
    found = dict.fromkeys(KEYS.values()) | {KEYS[measure.name]: measure.estimate for measure in evaluation.measures}
    intervals = {key: [one.low, json_number(one.high)] for key, one in found.items() if one}
    return {**{key: one and one.value for key, one in found.items()}, "intervals": intervals}


def flip_record(sample: Sample, vocabulary: Vocabulary) -> dict[str, Any] | None:
    if (step := sample.first_flip) is None:
        return None
    ours = sample.answer.top_ids[step]
    return {
        "step": step,
        "reference": vocabulary.piece(sample.expected.top_ids[step]),
        "candidate": vocabulary.piece(ours) if ours >= 0 else "NaN",
    }


def _sample(sample: Sample, number: int, vocabulary: Vocabulary) -> dict[str, Any]:
    agreements, probe = sample.agreements, sample.expected.probe
    return {
        "name": sample.name,
        "number": number,
        "prompt": str(probe.turns[-1]),
        "media": [part.name for part in probe.media],
        "tokens": len(sample.expected.answer.ids),
        "kl_divergence": sample.kl_divergence,
        "top1_agreement": sum(agreements) / len(agreements) if agreements else None,
        "semantic_score": sample.semantic_score,
        "first_flip": flip_record(sample, vocabulary),
        "flags": sample.flags,
        "raised": sample.answer.raised,
        "answers": {"reference": sample.expected.answer.text, "candidate": sample.answer.text},
    }


def coverage_record(evaluation: Evaluation) -> CoverageRecord:
    is_blocked, coverage = evaluation.judgement.verdict is Verdict.BLOCKED, evaluation.coverage
    return {"covers": [] if is_blocked else list(coverage.covers), "not_covered": list(coverage.not_covered)}


def evaluation_record(evaluation: Evaluation) -> dict[str, Any]:
    candidate, vocabulary = evaluation.candidate, Vocabulary(evaluation.reference.files)
    numbers = evaluation.dataset.numbers
    return {
        "verdict": evaluation.verdict,
        **_measures(evaluation),
        "label_scores": {one.name: asdict(one) for one in evaluation.label_scores},
        "coverage": coverage_record(evaluation),
        "cut_short": sum(sample.is_cut_short for sample in evaluation.samples) / len(evaluation.samples),
        "reference": evaluation.reference.name,
        "candidate": candidate.name,
        "candidate_model": candidate.device if candidate.kind.remote else str(candidate.folder.absolute()),
        "device": candidate.device,
        "ov_config": dict(candidate.properties) if candidate.kind.runs_ir else {},
        "scheduler_config": candidate.scheduler,
        "dataset": evaluation.dataset.name,
        "thresholds": asdict(evaluation.thresholds),
        "answers_changed": sum(sample.is_changed for sample in evaluation.samples),
        "performance": {side: asdict(cost) for side, cost in evaluation.costs.items()},
        "samples": [_sample(sample, numbers[sample.name], vocabulary) for sample in evaluation.worst],
    }


def loss_record(loss: Loss) -> dict[str, Any]:
    layers = [{"module": one.matrix.module, "kl_divergence": one.kl_divergence} for one in loss.narrow_layers]
    return {
        "samples": list(loss.samples),
        "kl_divergence": loss.kl_divergence,
        "causes": [asdict(cause) for cause in loss.causes],
        "layers": layers,
        "notes": list(loss.notes),
    }


def remedy_record(remedy: Remedy) -> dict[str, Any]:
    def measured(one: Evaluation) -> dict[str, Any]:
        return {**_measures(one), "samples": len(one.samples), **asdict(one.costs["candidate"])}

    trial = remedy.trial
    return {
        "ignored_scope": [layer.matrix.module for layer in remedy.wide],
        "script": remedy.script(),
        "folder": str(remedy.target.absolute()) if trial else None,
        "before": trial and measured(trial.before),
        "after": trial and measured(trial.after),
    }
