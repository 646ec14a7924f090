"""A result with its plots: in a notebook's cell, as a page of its own, or as a step's page."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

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
    from enabler_utils.report.plots.layers import searched_stages

    of_stage: dict[Stage, Callable] = {
        Stage.TOKENS: plots.token_diff,
        Stage.PROCESSOR: plots.pixels,
        Stage.VISION: plots.vision_error,
        Stage.PLACEMENT: plots.placement,
        Stage.LM_INPUTS: plots.position_error,
        Stage.LOGITS: plots.logits,
        Stage.GENERATION: partial(plots.token_diff, stage="generation"),
    }
    layers = plots.layers(comparison, stage).html if stage in searched_stages(comparison) else None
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
    judgement: Judgement, parts: Iterable[object], with_plots: bool, repairs: Fragment | None = None
) -> Fragment:
    """`parts` are whatever else the result holds. A page has `repairs` below the cause, and a terminal last."""
    held, main = {type(part): part for part in parts if part}, judgement.main
    compared = judgement_view(judgement, join([repairs, telling_plot(main) if with_plots else None]))
    evaluation, loss, remedy = (held.pop(kind, None) for kind in (Evaluation, Loss, Remedy))
    if not isinstance(evaluation, Evaluation):
        rest = stage_sections(main, but=_first_stage(main)) if main and with_plots else None
        last = repairs and Fragment(text=repairs.text)
        return stack(compared, *map(view, held.values()), folded("More plots, stage by stage", rest), last)

    def drawn(name: str, subject: object) -> Markup | None:
        if not with_plots:
            return None
        from enabler_utils.report import deployment_plots

        return getattr(deployment_plots, name)(subject).html

    shown = stack(
        view(evaluation), drawn("samples", evaluation), tag("h2", "The worst samples"), worst_samples(evaluation)
    )
    if isinstance(loss, Loss):
        shown += stack(
            heading("Where the loss comes from", 2), view(loss), drawn("layers", loss) if loss.layers else None
        )
        if isinstance(remedy, Remedy):
            shown += stack(heading("Remedy", 2), paragraph(remedy_title(remedy, loss)), view(remedy))
    elif any(one.verdict is Verdict.DIVERGED for one in evaluation.measures):
        shown += note("Set explain_loss to true to see where the loss comes from.")
    return stack(
        shown, *map(view, held.values()), main and tag("h2", "A few samples, stage by stage") + compared.content
    )


def write_page(path: Path, title: str, top: object, body: Iterable[object] = (), above: Markup | None = None) -> None:
    """A table of contents stands between `top` and `body`."""
    content = join([above, tag("h1", title), stack(top, with_contents(join(body))).html])
    write_atomically(path, page(title, with_file_links(content, path.parent)))
