"""Makes results display themselves in a notebook."""

from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython

from enabler_utils.comparison.results import Comparison, ProbeComparison, StageResult
from enabler_utils.probes.probe import Probe
from enabler_utils.report import views
from enabler_utils.report.markup import Fragment, notice, table
from enabler_utils.report.wording import plain

__all__ = ["enable_display", "notice", "table"]

_VIEWS: dict[type, Callable[[Any], Fragment]] = {
    Comparison: views.comparison_view,
    ProbeComparison: views.probe_comparison_view,
    StageResult: views.stage_view,
    Probe: views.probe_view,
}


def enable_display() -> None:
    """Does nothing outside IPython. Plots need no registration: they display themselves."""
    if (shell := get_ipython()) is None or shell.display_formatter is None:
        return
    for kind in _VIEWS:
        shell.display_formatter.mimebundle_formatter.for_type(kind, _bundle)


def _bundle(result: object) -> dict[str, str]:
    fragment = next(view for kind, view in _VIEWS.items() if isinstance(result, kind))(result)
    return {"text/html": fragment._repr_html_(), "text/plain": plain(fragment.summary)}
