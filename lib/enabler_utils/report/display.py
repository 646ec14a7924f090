"""Makes results display themselves in a notebook."""

import sys
from typing import Any

from enabler_utils.port.analysis.description import describe
from enabler_utils.port.analysis.inspection import Analysis
from enabler_utils.port.outcome import Outcome
from enabler_utils.port.patch import Patch
from enabler_utils.report import deployment_views  # noqa: F401 (which registers its views)
from enabler_utils.report.markup import Fragment, facts, folded, heading, labelled, notice, stack, table, verbatim
from enabler_utils.report.views import view

__all__ = ["enable_display", "notice", "table", "view"]


@view.register
def _outcome_view(outcome: Outcome) -> Fragment:
    return stack(
        heading(outcome.title + ("" if outcome.passed else ": failed")),
        facts(outcome.facts()),
        labelled("failed", "Problem", outcome.problems),
        labelled("info", "Note", outcome.notes),
        folded("The patch", verbatim(outcome.diff)) if isinstance(outcome, Patch) and outcome.path else None,
    )


def running_shell() -> Any:
    """None outside IPython, which a command never imports."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def enable_display() -> None:
    """Plots need no registration: they display themselves."""
    if not (shell := running_shell()):
        return
    formatters = shell.display_formatter.formatters
    for kind in view.registry.keys() - {object}:
        formatters["text/html"].for_type(kind, lambda result: view(result)._repr_html_())
        formatters["text/plain"].for_type(kind, _print)  # which also serves an item of a list
    formatters["text/markdown"].for_type(Analysis, describe)


def _print(result: object, printer: Any, _is_cycle: bool) -> None:
    printer.text(view(result).text)
