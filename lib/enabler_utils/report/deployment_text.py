"""An evaluation in words and table rows, the same in the terminal and in HTML."""

from enabler_utils.models.declarations import weight_format_of
from enabler_utils.quality.evaluation import Cost, Evaluation
from enabler_utils.quality.gate import KL, TOP1
from enabler_utils.quality.loss import Cause, Loss
from enabler_utils.quality.records import coverage_record
from enabler_utils.quality.remedy import Remedy
from enabler_utils.quality.samples import Sample
from enabler_utils.report.wording import counted, coverage_facts, plain, sentence
from enabler_utils.runners.runner import STRICT
from enabler_utils.verdict.acceptance import entry_for
from enabler_utils.verdict.checks import Verdict

Rows = list[tuple[str, ...]]  # the first is the header
OUTCOMES = {Verdict.MATCH: "passes", Verdict.DIVERGED: "fails", Verdict.BLOCKED: "undecided"}
FLAGS = {
    "nan": "Inf or NaN",
    "raised": "raised",
    "loop": "loops",
    "empty": "empty",
    "prompt": "another prompt",
    "decoding": "decoding",
}
_SHOWN_SAMPLES, _SHOWN_LAYERS = 3, 5


def scope(evaluation: Evaluation) -> str:
    candidate, samples = evaluation.candidate, evaluation.samples
    settings = ", ".join(f"{name}={value}" for name, value in candidate.properties.items()) or "default settings"
    how = f" with {weight_format_of(candidate.files)} weights, on {candidate.device} with {settings},"
    tokens = sum(len(sample.expected.answer.ids) for sample in samples)
    return (
        f"{candidate.name}{how * candidate.kind.runs_ir} against {evaluation.reference.name} in f32 on the CPU: "
        f"{counted(len(samples), 'sample')} of {evaluation.dataset.name}, {counted(tokens, 'token')}."
    )


def changes(evaluation: Evaluation) -> str:
    samples = evaluation.samples
    flips = sorted(sample.first_flip + 1 for sample in samples if sample.first_flip is not None)
    first = f" The first flip comes at token {flips[len(flips) // 2]} in the median." if flips else ""
    flagged = [f"{n} {words}" for flag, words in FLAGS.items() if (n := sum(flag in one.flags for one in samples))]
    return (
        f"{sum(sample.is_changed for sample in samples)} of {counted(len(samples), 'answer')} changed.{first} "
        f"Flagged: {', '.join(flagged) or 'none'}."
    )


def measure_rows(evaluation: Evaluation) -> Rows:
    rows = [
        (one.name, one.shown(one.estimate.value), one.interval, one.bound, OUTCOMES[one.verdict])
        for one in evaluation.measures
    ]
    return [("", "mean", "95% interval", "must be", ""), *rows]


def label_rows(evaluation: Evaluation) -> Rows:
    rows = [
        (
            f"{one.name} ({one.samples})",
            f"{one.reference:.1%}",
            f"{one.candidate:.1%}",
            f"{by.value:+.1%}",
            f"{by.low:+.1%} to {by.high:+.1%}",
        )
        for one in evaluation.label_scores
        if (by := one.difference)
    ]
    return [("on your labels", "reference", "candidate", "difference", "95% interval"), *rows]


def reasons(evaluation: Evaluation) -> list[str]:
    """With the fix for a stage that diverges, and the way to accept that difference."""
    main = evaluation.judgement.main
    if not main or not (probe := main.first_diverged) or not (first := probe.describe_divergence()):
        return evaluation.judgement.reasons
    accept = f"To bear with that, add to accepted_differences: {entry_for('*', probe.differences)}"
    return [*evaluation.judgement.reasons, *[f"Fix: {sentence(first['fix'])}"] * bool(first["fix"]), accept]


def reach(evaluation: Evaluation) -> dict[str, str]:
    return coverage_facts(coverage_record(evaluation))


def _cost_cells(cost: Cost) -> tuple[str, ...]:
    first, rate = cost.time_to_first_token, cost.tokens_per_second
    return (
        f"{cost.size_bytes / 1e6:,.1f} MB",
        f"{first:.3g} s" if first else "-",
        f"{rate:,.1f}" if rate else "-",
        f"{cost.load_seconds:.3g} s" if cost.load_seconds else "-",
        f"{cost.peak_memory_bytes / 1e6:,.0f} MB" if cost.peak_memory_bytes else "-",
    )


def cost_rows(evaluation: Evaluation) -> Rows:
    rows = [(side, *_cost_cells(cost)) for side, cost in evaluation.costs.items()]
    return [("", "weights", "first token", "tokens per second", "load time", "peak memory"), *rows]


def sample_facts(sample: Sample) -> list[str]:
    kl, flip, score = sample.kl_divergence, sample.first_flip, sample.semantic_score
    return [
        *(FLAGS[flag] for flag in sample.flags),
        *([] if kl is None else [f"KL {kl:.3g}"]),
        *([] if flip is None else [f"first flip at token {flip + 1}"]),
        *([] if score is None else [f"semantic score {score:.2f}"]),
    ]


def cause_name(cause: Cause) -> str:
    return f"the weights of {cause.name}" if cause.kind == "sub-model" else cause.name


def loss_title(loss: Loss) -> str:
    total = "" if loss.kl_divergence is None else f", on which the KL divergence is {loss.kl_divergence:.3g}"
    return f"Each cause alone, on {counted(len(loss.samples), 'sample')}{total}"


def cause_rows(loss: Loss) -> Rows:
    rows = [(cause_name(cause), cause.failure or f"{cause.kl_divergence:.2g}") for cause in loss.causes]
    return [("cause", "KL divergence"), *rows]


def layer_rows(loss: Loss, count: int) -> Rows:
    total = sum(layer.kl_divergence for layer in loss.narrow_layers) or 1
    rows = [(one.matrix.module, f"{one.kl_divergence / total:.1%}") for one in loss.narrow_layers[:count]]
    return [("layer", "estimated share of the layers' loss"), *rows]


def advice(loss: Loss) -> str:
    """About the largest cause."""
    if not (cause := next(iter(loss.causes), None)):
        return ""
    if cause.kind == "pipeline":
        return "Most is lost without any compression. `enabler compare` or `enabler run` finds the stage that differs."
    if cause.kind == "sub-model":
        wider = (
            "Keep its worst layers wider, or export"
            if cause.name == "language"
            else "Take its two files from an export"
        )
        return f"Most is lost in the weights of {cause.name}. {wider} with a wider --weight-format."
    if (name := cause.name.replace("=", " ").split()[0]) in STRICT:
        return f'Most is lost to {name}. To undo that, put "{name}": "{STRICT[name]}" into ov_config.'
    return f"Most is lost to {cause.name}. `enabler compare` with the same device and ov_config finds the layer."


def remedy_title(remedy: Remedy, loss: Loss) -> str:
    saved, total = (sum(layer.kl_divergence for layer in layers) for layers in (remedy.wide, loss.layers))
    return (
        f"Keep {len(remedy.wide)} of {counted(len(loss.layers), 'layer')} in int8. They hold an estimated "
        f"{saved / (total or 1):.0%} of what the layers lose when all are plainly rounded to int4."
    )


def trial_rows(remedy: Remedy) -> Rows:
    if not remedy.trial:
        return []

    def row(name: str, evaluation: Evaluation) -> tuple[str, ...]:
        found = {one.name: f"{one.shown(one.estimate.value)} ({one.interval})" for one in evaluation.measures}
        return name, found.get(KL, "-"), found.get(TOP1, "-"), _cost_cells(evaluation.costs["candidate"])[0]

    header = (f"on {counted(len(remedy.trial.after.samples), 'held-out sample')}", KL, TOP1, "weights")
    return [header, row("the candidate", remedy.trial.before), row("the remedy", remedy.trial.after)]


def next_step(remedy: Remedy) -> str:
    if remedy.trial:
        return f"That export is in {remedy.target}. To qualify it, evaluate it as candidate_model."
    return "Set try_remedy to run the script, and to measure its export on the other samples."


def _line(text: str, limit: int = 1500) -> str:
    """A line break in a model's text must not start what looks like a line of ours."""
    return plain(text, limit).replace("\n", "\\n")


def _table(rows: Rows) -> list[str]:
    cells = [[_line(cell, 200) for cell in row] for row in rows]
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
    return [*(f"  {''.join(map(str.ljust, row, widths))}".rstrip() for row in cells), ""] if rows[1:] else []


def describe_evaluation(evaluation: Evaluation, loss: Loss | None, remedy: Remedy | None) -> str:
    lines = [_line(scope(evaluation)), "", *_table(measure_rows(evaluation)), *_table(label_rows(evaluation))]
    lines += _table(cost_rows(evaluation))
    lines += [changes(evaluation), ""]
    for sample in [one for one in evaluation.worst if one.is_changed or one.flags][:_SHOWN_SAMPLES]:
        lines += [
            f"  {sample.name} ({', '.join(sample_facts(sample))}): {_line(str(sample.expected.probe.turns[-1]), 120)}",
            f"    reference  {_line(repr(sample.expected.answer.text), 400)}",
            f"    candidate  {_line(sample.answer.raised or repr(sample.answer.text), 400)}",
            "",
        ]
    if loss:
        lines += [f"{loss_title(loss)}:", *_table(cause_rows(loss)), *_table(layer_rows(loss, _SHOWN_LAYERS))]
        lines += [*map(_line, filter(None, [advice(loss), *loss.notes])), ""]
    if loss and remedy:
        lines += [f"Remedy: {remedy_title(remedy, loss)} The report has the script.", *_table(trial_rows(remedy))]
        lines += [_line(next_step(remedy)), ""]
    lines += [f"WARNING: {_line(warning)}" for warning in evaluation.judgement.warnings]
    lines += [evaluation.verdict.capitalize(), *(f"  {_line(reason)}" for reason in reasons(evaluation))]
    if not loss and any(one.verdict is Verdict.DIVERGED for one in evaluation.measures):
        lines.append("  Set explain_loss to true to see where the loss comes from.")
    lines += ["", *(f"{name}: {_line(text)}" for name, text in reach(evaluation).items())]
    return "\n".join(lines)
