"""What a step shows at its end, and its page where the notebook is not ours to render, as in JupyterLab."""

import os
from collections.abc import Iterable
from pathlib import Path

from markupsafe import Markup

from enabler_utils.core.storage import write_atomically
from enabler_utils.report.markup import Fragment, box, facts, join, labelled, note, notice, page, tag
from enabler_utils.report.navigation import link, way_back, with_contents, with_file_links


def finding_section(title: str, named: dict[str, str], problems: list[str], warnings: list[str]) -> Markup:
    body = labelled("failed", "Problem", problems) + labelled("warning", "Warning", warnings) + facts(named)
    return tag("h2", title) + Fragment(body).html if body else Markup()


def conclusion(verdict: str, next_action: str, index: Path | None) -> Fragment:
    """The last output of a step that has passed. JupyterLab opens a link that is relative to the notebook."""
    if index is None:
        return notice(verdict, "passed")
    is_near = index.anchor == Path.cwd().anchor
    lines = [
        tag("b", verdict),
        tag("div", "Next: ", next_action) if next_action else None,
        tag("div", "Report: ", link(index, os.path.relpath(index) if is_near else None)),
        note("JupyterLab's preview does not follow links between pages. For those, open the file in your browser."),
    ]
    return Fragment(box("passed", *lines), f"{verdict} Report: {index}")


def write_step_page(
    path: Path, title: str, state: str, verdict: str, notices: list[str], sections: Iterable[Markup]
) -> None:
    top = Fragment(box(state, verdict) + join(box("warning", text) for text in notices)).html
    body = join([way_back(), tag("h1", title), top, with_contents(join(sections))])
    write_atomically(path, page(title, with_file_links(body, path.parent)))
