"""An evaluation as JSON. docs/deployment.md lists the keys."""

from dataclasses import asdict
from typing import Any

from enabler_utils.quality.evaluation import Evaluation
from enabler_utils.quality.gate import KL, SEMANTIC, TOP1, Decision
from enabler_utils.quality.loss import Loss
from enabler_utils.quality.remedy import Remedy
from enabler_utils.quality.samples import Sample
from enabler_utils.verdict.checks import json_number
from enabler_utils.verdict.vocabulary import Vocabulary

_KEYS = {KL: "kl_divergence", TOP1: "top1_agreement", SEMANTIC: "semantic_score"}


def _measures(decision: Decision) -> dict[str, Any]:
    found = {key: decision.estimate(name) for name, key in _KEYS.items()}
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


def _sample(sample: Sample, vocabulary: Vocabulary) -> dict[str, Any]:
    agreements, probe = sample.agreements, sample.expected.probe
    return {
        "name": sample.name,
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


def evaluation_record(evaluation: Evaluation) -> dict[str, Any]:
    decision, candidate = evaluation.decision, evaluation.candidate
    vocabulary = Vocabulary(evaluation.reference.files)
    return {
        "verdict": decision.verdict,
        **_measures(decision),
        "reasons": list(decision.reasons),
        "blocker": " ".join(decision.reasons) if decision.verdict == "blocked" else None,
        "warnings": evaluation.all_warnings,
        "reference": evaluation.reference.name,
        "candidate": candidate.name,
        "candidate_model": str(candidate.folder.absolute()),
        "device": candidate.device,
        "ov_config": dict(candidate.properties) if candidate.kind.runs_ir else {},
        "dataset": evaluation.dataset.name,
        "thresholds": asdict(evaluation.thresholds),
        "answers_changed": sum(sample.is_changed for sample in evaluation.samples),
        "performance": {side: asdict(cost) for side, cost in evaluation.costs.items()},
        "samples": [_sample(sample, vocabulary) for sample in evaluation.worst],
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
        return {**_measures(one.decision), "samples": len(one.samples), **asdict(one.costs["candidate"])}

    trial = remedy.trial
    return {
        "ignored_scope": [layer.matrix.module for layer in remedy.wide],
        "script": remedy.script(),
        "folder": str(remedy.target.absolute()) if trial else None,
        "before": trial and measured(trial.before),
        "after": trial and measured(trial.after),
    }
