"""One comparison as a page of its own, plots included."""

from pathlib import Path

from enabler_utils.comparison.results import Comparison
from enabler_utils.report import plots, views
from enabler_utils.report.markup import page, tag
from enabler_utils.storage import write_atomically


def write_comparison_page(comparison: Comparison, path: Path) -> None:
    drawn = {"Tokens": plots.token_diff(comparison)} | {
        title: plot(comparison)
        for title, plot in (
            ("Processor", plots.pixels),
            ("Vision", plots.vision_error),
            ("Placement", plots.placement),
            ("Language model", plots.position_error),
            ("Logits", plots.logits),
        )
        if title in ("Language model", "Logits") or any(compared.probe.pictures for compared in comparison.probes)
    }
    drawn["Generation"] = plots.token_diff(comparison, stage="generation")
    title = f"{comparison.reference.files.model_type}: {comparison.title}"
    parts = [tag("h1", title), views.verdict_view(comparison).html]
    parts += [tag("section", tag("h2", name), plot.html) for name, plot in drawn.items()]
    parts += [tag("h2", "Details"), views.evidence_view(comparison).html]
    write_atomically(path, page(title, tag("article", *parts)))
