"""Makes results display themselves in a notebook."""

from functools import singledispatch

from IPython.core.getipython import get_ipython

from enabler_utils.diagnosis.defaults import DeploymentFindings
from enabler_utils.port.analysis.description import describe
from enabler_utils.port.analysis.inspection import Analysis
from enabler_utils.port.outcome import Outcome
from enabler_utils.port.patch import Patch
from enabler_utils.probes.probe import Probe
from enabler_utils.report import port_views, precision_views, views
from enabler_utils.report.markup import Fragment, notice, table
from enabler_utils.report.wording import plain
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.verdict.checks import StageResult
from enabler_utils.verdict.precision.audit import PrecisionAudit
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.sweep import Sweep

__all__ = ["enable_display", "notice", "table", "view"]


@singledispatch
def view(result: object) -> Fragment:
    """How a result looks. A package above this one adds its own with `@view.register`."""
    raise TypeError(f"{type(result).__name__} has no view")


view.register(Comparison, views.comparison_view)
view.register(ProbeComparison, views.probe_comparison_view)
view.register(StageResult, views.stage_view)
view.register(Probe, views.probe_view)
view.register(Trace, views.trace_view)
view.register(Sweep, views.sweep_view)
view.register(PrecisionAudit, precision_views.audit_view)
view.register(DeploymentFindings, precision_views.deployment_view)
view.register(Outcome, port_views.outcome_view)
view.register(Patch, port_views.patch_view)


def enable_display() -> None:
    """Does nothing outside IPython. Plots need no registration: they display themselves."""
    if (shell := get_ipython()) is None or shell.display_formatter is None:
        return
    for kind in view.registry.keys() - {object}:
        shell.display_formatter.mimebundle_formatter.for_type(kind, _bundle)
    shell.display_formatter.formatters["text/markdown"].for_type(Analysis, describe)


def _bundle(result: object) -> dict[str, str]:
    fragment = view(result)
    return {"text/html": fragment._repr_html_(), "text/plain": plain(fragment.summary)}
