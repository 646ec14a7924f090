"""One comparison as a page of its own, plots included."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from enabler_utils.comparison.checks import Verdict
from enabler_utils.comparison.results import Comparison
from enabler_utils.report import plots, views
from enabler_utils.report.markup import Fragment, join, page, tag
from enabler_utils.report.plots.canvas import Plot
from enabler_utils.report.plots.layers import searched_stages
from enabler_utils.storage import write_atomically
from enabler_utils.traces.turn import Stage

_PLOTS: dict[Stage, Callable[[Comparison], Plot | Fragment]] = {
    Stage.TOKENS: plots.token_diff,
    Stage.PROCESSOR: plots.pixels,
    Stage.VISION: plots.vision_error,
    Stage.PLACEMENT: plots.placement,
    Stage.LM_INPUTS: plots.position_error,
    Stage.LOGITS: plots.logits,
    Stage.GENERATION: partial(plots.token_diff, stage="generation"),
}


def write_comparison_page(comparison: Comparison, path: Path) -> None:
    """The plot of the first divergence comes right after the verdict, and the other stages follow in order."""
    first = comparison.first_diverged and comparison.first_diverged.first_divergence
    results = map(comparison.stage, Stage)
    stages = [result.stage for result in results if result.trace and result.verdict is not Verdict.NOT_APPLICABLE]
    stages.sort(key=lambda stage: not first or stage is not first.stage)
    title = f"{comparison.reference.files.model_type}: {comparison.title}"
    parts = [tag("h1", title), views.verdict_view(comparison).html]
    for stage in stages:
        layers = plots.layers(comparison, stage).html if stage in searched_stages(comparison) else None
        parts.append(tag("section", tag("h2", "Stage ", tag("code", stage)), layers, _PLOTS[stage](comparison).html))
    parts += [tag("h2", "Details"), views.evidence_view(comparison).html]
    write_atomically(path, page(title, join(parts)))
