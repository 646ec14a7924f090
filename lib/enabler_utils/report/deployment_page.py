"""One evaluation as a page of its own, plots included."""

from pathlib import Path

from markupsafe import Markup

from enabler_utils.core.storage import write_atomically
from enabler_utils.quality.evaluation import Evaluation
from enabler_utils.quality.loss import Loss
from enabler_utils.quality.remedy import Remedy
from enabler_utils.report import deployment_plots, deployment_text
from enabler_utils.report.comparison_page import telling_plot
from enabler_utils.report.deployment_views import evaluation_view, loss_view, remedy_view, worst_samples
from enabler_utils.report.markup import join, page, tag
from enabler_utils.report.views import comparison_view


def write_evaluation_page(
    model: str, evaluation: Evaluation, loss: Loss | None, remedy: Remedy | None, path: Path
) -> None:
    title = f"{model}: is this deployment good enough?"
    parts = [tag("h1", title), evaluation_view(evaluation).html, deployment_plots.samples(evaluation).html]
    parts += [tag("h2", "The worst samples"), worst_samples(evaluation).html]
    if main := evaluation.judgement.main:
        parts += [
            tag("h2", "A few samples, stage by stage"),
            comparison_view(main).html,
            telling_plot(main) or Markup(),
        ]
    if loss:
        parts += [tag("h2", "Where the loss comes from"), loss_view(loss).html]
        parts += [deployment_plots.layers(loss).html] if loss.layers else []
    if loss and remedy:
        parts += [tag("h2", "Remedy"), tag("p", deployment_text.remedy_title(remedy, loss)), remedy_view(remedy).html]
    write_atomically(path, page(title, join(parts)))
