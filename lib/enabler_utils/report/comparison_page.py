"""One comparison with its plots: as a page of its own, or as sections of a step's page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from markupsafe import Markup

from enabler_utils.core.storage import write_atomically
from enabler_utils.report import plots, views
from enabler_utils.report.markup import Fragment, join, page, tag
from enabler_utils.report.navigation import with_contents
from enabler_utils.report.plots.canvas import Plot
from enabler_utils.report.plots.layers import searched_stages
from enabler_utils.report.wording import STAGE_MEANINGS, purpose
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.judgement import Judgement
from enabler_utils.verdict.results import Comparison

_PLOTS: dict[Stage, Callable[[Comparison], Plot | Fragment]] = {
    Stage.TOKENS: plots.token_diff,
    Stage.PROCESSOR: plots.pixels,
    Stage.VISION: plots.vision_error,
    Stage.PLACEMENT: plots.placement,
    Stage.LM_INPUTS: plots.position_error,
    Stage.LOGITS: plots.logits,
    Stage.GENERATION: partial(plots.token_diff, stage="generation"),
}


def _first_stage(comparison: Comparison) -> Stage | None:
    first = comparison.first_diverged and comparison.first_diverged.first_divergence
    return first.stage if first else None


def telling_plot(comparison: Comparison) -> Markup | None:
    """Of the first divergence: its layers if they were searched, or else its stage."""
    if (stage := _first_stage(comparison)) is None:
        return None
    return (plots.layers(comparison, stage) if stage in searched_stages(comparison) else _PLOTS[stage](comparison)).html


def comparison_section(comparison: Comparison) -> Markup:
    return tag("h2", purpose(comparison.as_dict())) + views.comparison_view(comparison).html


def stage_sections(comparison: Comparison) -> Markup:
    """The first divergence leads, and the other stages follow in order."""
    first, results = _first_stage(comparison), map(comparison.stage, Stage)
    stages = [result.stage for result in results if result.trace and result.verdict is not Verdict.NOT_APPLICABLE]
    return join(
        tag(
            "section",
            tag("h2", tag("code", stage), f": {STAGE_MEANINGS[stage]}"),
            plots.layers(comparison, stage).html if stage in searched_stages(comparison) else None,
            _PLOTS[stage](comparison).html,
        )
        for stage in sorted(stages, key=lambda stage: stage is not first)
    )


def write_judgement_page(judgement: Judgement, path: Path) -> None:
    """The main comparison with its plots, and then each other one."""
    main = judgement.main
    assert main
    title = f"{main.reference.files.model_type}: {main.title}"
    sections = stage_sections(main) + tag("h2", "Details") + views.evidence_view(main).html
    sections += join(comparison_section(one) for one in judgement.comparisons if one is not main)
    write_atomically(
        path, page(title, tag("h1", title) + views.verdict_view(main, judgement).html + with_contents(sections))
    )
