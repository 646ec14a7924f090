"""The state of one model's enablement, as the index and the summary show it."""

from datetime import datetime
from typing import TypedDict

from enabler_utils.report.wording import tolerance_notices
from enabler_utils.verdict.records import ComparisonRecord


class StepOverview(TypedDict):
    number: int
    title: str
    state: str
    reasons: list[str]
    warnings: list[str]
    seconds: float | None
    finished: str  # in ISO 8601, or empty
    report: str | None  # the name of its page
    comparisons: list[ComparisonRecord]
    facts: dict[str, dict[str, str]]  # tables, by title


class Overview(TypedDict):
    model: str
    model_type: str
    status: str
    reason: str
    next_action: str
    not_run: dict[str, str]  # how to run it, by what was left out
    notices: list[str]
    steps: list[StepOverview]
    versions: dict[str, str]
    links: dict[str, str]  # file names, by label


def notices_of(overview: Overview) -> list[str]:
    return overview["notices"] + tolerance_notices(one for step in overview["steps"] for one in step["comparisons"])


def last_finished(overview: Overview) -> str:
    latest = max((step["finished"] for step in overview["steps"]), default="")
    return latest and f"Latest result: {datetime.fromisoformat(latest):%Y-%m-%d, %H:%M %Z}"


def briefly(reason: str, overview: Overview) -> str:
    """Without the evidence of a divergence, which stands beside its cause."""
    probes = (probe for step in overview["steps"] for one in step["comparisons"] for probe in one["probes"])
    for first in filter(None, (probe["first_divergence"] for probe in probes)):
        reason = reason.replace(f": {first['evidence']}", ".")
    return reason
