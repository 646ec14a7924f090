"""How an evaluation, its loss and its remedy show themselves."""

from markupsafe import Markup

from enabler_utils.quality.evaluation import Evaluation
from enabler_utils.quality.loss import Loss
from enabler_utils.quality.records import flip_record
from enabler_utils.quality.remedy import Remedy
from enabler_utils.quality.samples import Sample
from enabler_utils.report import deployment_text as text
from enabler_utils.report.display import enable_display, view
from enabler_utils.report.markup import (
    Fragment,
    badge,
    banner,
    box,
    folded,
    grid,
    heading,
    join,
    labelled,
    note,
    tag,
    verbatim,
)
from enabler_utils.report.views import probe_view
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.vocabulary import Vocabulary

__all__ = ["enable_display"]  # importing it from here also registers the views below

_STATES = {Verdict.MATCH: "passed", Verdict.CLOSE: "passed", Verdict.DIVERGED: "failed", Verdict.BLOCKED: "blocked"}
_BADGES = {word: badge(_STATES[outcome], word) for outcome, word in text.OUTCOMES.items()}
_SHOWN_LAYERS = 10


def _grid(rows: text.Rows) -> Markup:
    return grid(rows[0], ([_BADGES.get(cell, cell) for cell in row] for row in rows[1:])) if rows[1:] else Markup()


@view.register
def evaluation_view(evaluation: Evaluation) -> Fragment:
    verdict, reasons = evaluation.verdict, text.reasons(evaluation)
    return Fragment(
        banner(_STATES[evaluation.judgement.verdict], verdict.capitalize(), *reasons, note(text.scope(evaluation)))
        + labelled("warning", "Warning", evaluation.judgement.warnings)
        + _grid(text.measure_rows(evaluation))
        + _grid(text.label_rows(evaluation))
        + tag("p", text.changes(evaluation))
        + _grid(text.cost_rows(evaluation))
        + note("Times are medians of the run that gave the answers. Other work on the machine slows them.")
        + join(note(tag("b", f"{name}: "), said) for name, said in text.reach(evaluation).items()),
        " ".join([verdict, *reasons]),
    )


def _sample(sample: Sample, vocabulary: Vocabulary) -> Markup:
    flip = flip_record(sample, vocabulary)
    answers = [("reference", sample.expected.answer.text), ("candidate", sample.answer.raised or sample.answer.text)]
    return box(
        "failed" if sample.flags else "",
        probe_view(sample.expected.probe).content,
        tag("table", *(tag("tr", tag("th", side), tag("td", said)) for side, said in answers), class_="ve-facts"),
        note(", ".join(text.sample_facts(sample))),
        note(
            flip
            and f"At that flip, the reference ranks {flip['reference']} first, and the candidate {flip['candidate']}"
        ),
    )


def worst_samples(evaluation: Evaluation, count: int = 5) -> Fragment:
    """With their pictures and both answers, and then a row for every sample."""
    vocabulary, worst = Vocabulary(evaluation.reference.files), evaluation.worst
    rows = [
        (
            one.name,
            ", ".join(text.sample_facts(one)),
            one.expected.answer.text,
            one.answer.text if one.is_changed else "(the same)",
        )
        for one in worst
    ]
    return Fragment(
        join(_sample(sample, vocabulary) for sample in worst[:count])
        + folded("All samples, the worst first", grid(("sample", "measured", "reference", "candidate"), rows)),
        "The worst samples",
    )


@view.register
def loss_view(loss: Loss) -> Fragment:
    return Fragment(
        join(box("info", advice) for advice in [text.advice(loss)] if advice)
        + labelled("warning", "Note", loss.notes)
        + heading(text.loss_title(loss))
        + _grid(text.cause_rows(loss))
        + note("Settings are measured against the same export under strict ones. The causes need not add up.")
        + _grid(text.layer_rows(loss, _SHOWN_LAYERS)),
        text.advice(loss),
    )


@view.register
def remedy_view(remedy: Remedy) -> Fragment:
    return Fragment(
        _grid(text.trial_rows(remedy))
        + note(text.next_step(remedy))
        + verbatim(remedy.script())
        + note("It rounds plainly. If you compress with AWQ or the like, give its ignored_scope to your own call."),
        remedy.script(),
    )
