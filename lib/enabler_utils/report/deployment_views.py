"""How an evaluation, its loss and its remedy show themselves."""

from dataclasses import replace

from enabler_utils.models.declarations import weight_format_of
from enabler_utils.quality.evaluation import Cost, Evaluation
from enabler_utils.quality.gate import KL, TOP1
from enabler_utils.quality.loss import Loss
from enabler_utils.quality.records import coverage_record, flip_record
from enabler_utils.quality.remedy import Remedy
from enabler_utils.quality.samples import Sample
from enabler_utils.report import sections
from enabler_utils.report.markup import (
    Fragment,
    badge,
    banner,
    box,
    facts,
    folded,
    grid,
    heading,
    labelled,
    lines,
    note,
    paragraph,
    stack,
    verbatim,
    with_code,
)
from enabler_utils.report.parts import part_of
from enabler_utils.report.views import probe_view, view
from enabler_utils.report.wording import counted, plain, sentence
from enabler_utils.runners.runner import STRICT
from enabler_utils.verdict.acceptance import entry_for
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.vocabulary import Vocabulary

_OUTCOMES = {Verdict.MATCH: "passes", Verdict.DIVERGED: "fails", Verdict.BLOCKED: "undecided"}
_FLAGS = {"nan": "Inf or NaN", "loop": "loops", "prompt": "another prompt"}  # the others read well as they are
_SHOWN_LAYERS = 10


@view.register
def evaluation_view(evaluation: Evaluation) -> Fragment:
    judgement = evaluation.judgement
    measures = [
        (one.name, one.shown(one.estimate.value), one.interval, one.bound, badge(one.verdict, _OUTCOMES[one.verdict]))
        for one in evaluation.measures
    ]
    drop = f"at least {-evaluation.thresholds.max_score_drop:+.1%}"
    scores = [
        (f"{s.name} ({s.samples})", f"{s.reference:.1%}", f"{s.candidate:.1%}", f"{by.value:+.1%}", interval, drop)
        for s in evaluation.label_scores
        if (by := s.difference) and (interval := f"{by.low:+.1%} to {by.high:+.1%}")
    ]
    costs = [(side, *_costs(cost)) for side, cost in evaluation.costs.items()]
    return stack(
        banner(evaluation.verdict, evaluation.verdict.capitalize(), *_reasons(evaluation), note(_scope(evaluation))),
        sections.warnings(judgement.warnings),
        grid(("measure", "mean", "95% interval", "must be", "result"), measures),
        grid(("on your labels", "reference", "candidate", "difference", "95% interval", "must be"), scores),
        paragraph(_changes(evaluation)),
        grid(("side", "weights", "first token", "tokens per second", "load time", "peak memory"), costs),
        note("Times are medians of the run that gave the answers. Other work on the machine slows them."),
        sections.reach(coverage_record(evaluation)),
    )


def _scope(evaluation: Evaluation) -> str:
    candidate, samples = evaluation.candidate, evaluation.samples
    how = ""
    if candidate.kind.runs_ir:
        settings = ", ".join(f"{name}={value}" for name, value in candidate.properties.items()) or "default settings"
        how = f" with {weight_format_of(candidate.files)} weights, on {candidate.device} with {settings},"
    tokens = sum(len(sample.expected.answer.ids) for sample in samples)
    return (
        f"{candidate.name}{how} against {evaluation.reference.name} in f32 on the CPU: "
        f"{counted(len(samples), 'sample')} of {evaluation.dataset.name}, {counted(tokens, 'token')}."
    )


def _reasons(evaluation: Evaluation) -> list[object]:
    """With the fix for a stage that diverges, and the way to accept that difference."""
    said: list[object] = [*evaluation.judgement.reasons]
    main = evaluation.judgement.main
    if main and (probe := main.first_diverged) and (first := probe.describe_divergence()):
        said += [f"Fix: {sentence(one['fix'])}" for one in (first, *first["also"]) if one["fix"]]
        said.append(f"To accept that, add to accepted_differences: {entry_for('*', probe.differences)}")
    return said


def _changes(evaluation: Evaluation) -> str:
    samples = evaluation.samples
    flips = sorted(sample.first_flip + 1 for sample in samples if sample.first_flip is not None)
    first = f" The first flip comes at token {flips[len(flips) // 2]} in the median." if flips else ""
    flags = [_FLAGS.get(flag, flag) for sample in samples for flag in sample.flags]
    return (
        f"{sum(sample.is_changed for sample in samples)} of {counted(len(samples), 'answer')} changed.{first} "
        f"Flagged: {', '.join(f'{flag} ({flags.count(flag)})' for flag in dict.fromkeys(flags)) or 'none'}."
    )


def _costs(cost: Cost) -> tuple[str, ...]:
    return (
        f"{cost.size_bytes / 1e6:,.1f} MB" if cost.size_bytes else "-",
        f"{cost.time_to_first_token:.3g} s" if cost.time_to_first_token else "-",
        f"{cost.tokens_per_second:,.1f}" if cost.tokens_per_second else "-",
        f"{cost.load_seconds:.3g} s" if cost.load_seconds else "-",
        f"{cost.peak_memory_bytes / 1e6:,.0f} MB" if cost.peak_memory_bytes else "-",
    )


def _measured(sample: Sample) -> str:
    kl, flip, score = sample.kl_divergence, sample.first_flip, sample.semantic_score
    said = [
        *(_FLAGS.get(flag, flag) for flag in sample.flags),
        kl is not None and f"KL {kl:.3g}",
        flip is not None and f"first flip at token {flip + 1}",
        score is not None and f"semantic score {score:.2f}",
    ]
    return ", ".join(text for text in said if text)


@view.register
def _sample_view(sample: Sample, vocabulary: Vocabulary | None = None) -> Fragment:
    both = sections.side_by_side(sample.expected.answer.text, sample.answer.raised or sample.answer.text)
    flip = vocabulary and flip_record(sample, vocabulary)
    ranks = flip and f". There the reference ranks {flip['reference']} first, and the candidate {flip['candidate']}"
    answers = facts(dict(zip(("reference", "candidate"), both, strict=True)))
    shown = lines(probe_view(sample.expected.probe), answers, note(_measured(sample), ranks))
    return box("failed" if sample.flags else "", shown)


def worst_samples(result: object, count: int = 5) -> Fragment:
    """With their pictures and both answers, and then a row for every sample. A terminal shows those that changed."""
    evaluation = part_of(result, Evaluation)
    vocabulary, worst, numbers = Vocabulary(evaluation.reference.files), evaluation.worst, evaluation.dataset.numbers
    rows = [
        (numbers[s.name], s.name, _measured(s), plain(s.expected.answer.text, 600), plain(s.answer.text, 600))
        for s in worst
    ]
    shown = [(_sample_view(one, vocabulary), one.is_changed or bool(one.flags)) for one in worst[:count]]
    return stack(
        *(replace(one, text=one.text * is_telling) for one, is_telling in shown),
        folded("All samples, the worst first", grid(("number", "sample", "measured", "reference", "candidate"), rows)),
    )


@view.register
def _loss_view(loss: Loss) -> Fragment:
    in_all = "" if loss.kl_divergence is None else f", on which the KL divergence is {loss.kl_divergence:.3g}"
    causes = [
        ("the weights of " * (one.kind == "sub-model") + one.name, one.failure or f"{one.kl_divergence:.2g}")
        for one in loss.causes
    ]
    total = sum(layer.kl_divergence for layer in loss.narrow_layers) or 1
    layers = [(one.matrix.module, f"{one.kl_divergence / total:.1%}") for one in loss.narrow_layers[:_SHOWN_LAYERS]]
    return stack(
        box("info", with_code(_advice(loss))) if loss.causes else None,
        labelled("warning", "Note", loss.notes),
        heading(f"Each cause alone, on {counted(len(loss.samples), 'sample')}{in_all}"),
        grid(("cause", "KL divergence"), causes),
        note("Settings are measured against the same export under strict ones. The causes need not add up."),
        grid(("layer", "estimated share of the layers' loss"), layers),
    )


def _advice(loss: Loss) -> str:
    cause = loss.causes[0]
    if cause.kind == "pipeline":
        return "Most is lost without any compression. Compare the worst sample to find the stage that differs."
    if cause.kind == "sub-model":
        is_language = cause.name == "language"
        wider = "Keep its worst layers wider, or export" if is_language else "Take its two files from an export"
        return f"Most is lost in the weights of {cause.name}. {wider} with a wider `weight_format`."
    if (name := cause.name.replace("=", " ").split()[0]) in STRICT:
        return f'Most is lost to {name}. To undo that, put `"{name}": "{STRICT[name]}"` into `ov_config`.'
    return f"Most is lost to {cause.name}. Compare a sample with the same device and `ov_config` to find the layer."


def remedy_title(remedy: Remedy, loss: Loss) -> str:
    saved, total = (sum(layer.kl_divergence for layer in layers) for layers in (remedy.wide, loss.layers))
    return (
        f"Keep {len(remedy.wide)} of {counted(len(loss.layers), 'layer')} in int8. They hold an estimated "
        f"{saved / (total or 1):.0%} of what the layers lose when all are plainly rounded to int4."
    )


@view.register
def _remedy_view(remedy: Remedy) -> Fragment:
    def row(name: str, evaluation: Evaluation) -> tuple[str, ...]:
        found = {one.name: f"{one.shown(one.estimate.value)} ({one.interval})" for one in evaluation.measures}
        return name, found.get(KL, "-"), found.get(TOP1, "-"), _costs(evaluation.costs["candidate"])[0]

    shown = note("Set try_remedy to run the script, and to measure its export on the other samples.")
    if trial := remedy.trial:
        header = (f"on {counted(len(trial.after.samples), 'held-out sample')}", KL, TOP1, "weights")
        shown = grid(header, [row("the candidate", trial.before), row("the remedy", trial.after)])
        shown += note(f"That export is in {remedy.target}. To qualify it, evaluate it as candidate_model.")
    plainly = "It rounds plainly. If you compress with AWQ or the like, give its ignored_scope to your own call."
    return stack(shown, replace(verbatim(remedy.script()), text="The report has the script."), note(plainly))
