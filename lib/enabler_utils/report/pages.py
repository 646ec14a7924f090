"""A result with its plots: in a notebook's cell, as a page of its own, or as a step's page."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from markupsafe import Markup

from enabler_utils.core.storage import write_atomically
from enabler_utils.quality.evaluation import Evaluation
from enabler_utils.quality.loss import Loss
from enabler_utils.quality.remedy import Remedy
from enabler_utils.report.deployment_views import remedy_title, worst_samples
from enabler_utils.report.display import view
from enabler_utils.report.html import join, page, tag
from enabler_utils.report.markup import Fragment, folded, heading, note, paragraph, stack
from enabler_utils.report.navigation import with_contents, with_file_links
from enabler_utils.report.views import judgement_view
from enabler_utils.report.wording import STAGE_MEANINGS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.judgement import Judgement
from enabler_utils.verdict.results import Comparison


def stage_plots(comparison: Comparison, stage: Stage) -> Markup:
    """Its layers lead, if they were searched."""
    from enabler_utils.report import plots  # with matplotlib, which a terminal does not need
    from enabler_utils.report.plots.layers import searches

    of_stage: dict[Stage, Callable] = {
        Stage.TOKENS: plots.token_diff,
        Stage.PROCESSOR: plots.pixels,
        Stage.VISION: plots.vision_error,
        Stage.PLACEMENT: plots.placement,
        Stage.LM_INPUTS: plots.position_error,
        Stage.LOGITS: plots.logits,
        Stage.GENERATION: partial(plots.token_diff, stage="generation"),
    }
    layers = plots.layers(comparison, stage).html if any(searches(comparison, stage)) else None
    return join([layers, of_stage[stage](comparison).html])


def _first_stage(comparison: Comparison | None) -> Stage | None:
    first = comparison and comparison.first_diverged and comparison.first_diverged.first_divergence
    return first.stage if first else None


def telling_plot(comparison: Comparison | None) -> Markup | None:
    return stage_plots(comparison, stage) if comparison and (stage := _first_stage(comparison)) else None


def stage_sections(comparison: Comparison, but: Stage | None = None) -> Markup:
    results = (comparison.stage(stage) for stage in Stage if stage is not but)
    return join(
        tag("h2", tag("code", one.stage), f": {STAGE_MEANINGS[one.stage]}") + stage_plots(comparison, one.stage)
        for one in results
        if one.trace and one.verdict is not Verdict.NOT_APPLICABLE
    )


def result_view(
    judgement: Judgement, parts: Iterable[Any], with_plots: bool, repairs: Fragment | None = None
) -> Fragment:
    """`parts` are whatever else the result holds. A page has `repairs` below the cause, and a terminal last."""
    held, main = {type(part): part for part in parts if part}, judgement.main
    compared = judgement_view(judgement, join([repairs, telling_plot(main) if with_plots else None]))
    if evaluation := held.pop(Evaluation, None):
        shown = _deployment_view(evaluation, held.pop(Loss, None), held.pop(Remedy, None), with_plots)
        by_stage = tag("h2", "A few samples, stage by stage") + compared.content if main else None
        return stack(shown, *map(view, held.values()), by_stage)
    rest = stage_sections(main, but=_first_stage(main)) if main and with_plots else None
    last = repairs and Fragment(text=repairs.text)
    return stack(compared, *map(view, held.values()), folded("More plots, stage by stage", rest), last)


def _deployment_view(evaluation: Evaluation, loss: Loss | None, remedy: Remedy | None, with_plots: bool) -> Fragment:
    by_sample = by_layer = None
    if with_plots:
        from enabler_utils.report import deployment_plots

        by_sample = deployment_plots.samples(evaluation).html
        by_layer = deployment_plots.layers(loss).html if loss and loss.layers else None
    shown = stack(view(evaluation), by_sample, tag("h2", "The worst samples"), worst_samples(evaluation))
    if loss:
        shown += stack(heading("Where the loss comes from", 2), view(loss), by_layer)
        if remedy:
            shown += stack(heading("Remedy", 2), paragraph(remedy_title(remedy, loss)), view(remedy))
    elif any(one.verdict is Verdict.DIVERGED for one in evaluation.measures):
        shown += note("Set explain_loss to true to see where the loss comes from.")
    return shown


def write_page(path: Path, title: str, top: object, body: Iterable[object] = (), above: Markup | None = None) -> None:
    """A table of contents stands between `top` and `body`."""
    content = join([above, tag("h1", title), stack(top, with_contents(join(body))).html])
    write_atomically(path, page(title, with_file_links(content, path.parent)))
