"""The state of one model's enablement, as the index and the summary show it."""

from typing import TypedDict

from enabler_utils.comparison.records import ComparisonRecord
from enabler_utils.report.wording import tolerance_notices


class StepOverview(TypedDict):
    number: int
    title: str
    state: str
    reasons: list[str]
    warnings: list[str]
    seconds: float | None
    report: str | None  # the name of its page
    comparisons: list[ComparisonRecord]
    facts: dict[str, dict[str, str]]  # tables, by title


class Overview(TypedDict):
    model: str
    model_type: str
    status: str
    reason: str
    notices: list[str]
    steps: list[StepOverview]
    versions: dict[str, str]
    links: dict[str, str]  # file names, by label


def notices_of(overview: Overview) -> list[str]:
    return overview["notices"] + tolerance_notices(one for step in overview["steps"] for one in step["comparisons"])
