"""How the outcomes of porting work show themselves."""

from enabler_utils.port.outcome import Outcome
from enabler_utils.port.patch import Patch
from enabler_utils.report.markup import Fragment, facts, folded, heading, labelled, verbatim


def outcome_view(outcome: Outcome) -> Fragment:
    title = outcome.title + ("" if outcome.passed else ": failed")
    remarks = labelled("failed", "Problem", outcome.problems) + labelled("info", "Note", outcome.notes)
    return Fragment(heading(title) + facts(outcome.facts()) + remarks, title)


def patch_view(patch: Patch) -> Fragment:
    shown = outcome_view(patch)
    return Fragment(shown.content + folded("The patch", verbatim(patch.diff)), shown.summary) if patch.path else shown
