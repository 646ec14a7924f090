"""The one page that a reviewer reads, and the same as Markdown for a pull request."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any, TypedDict

from markupsafe import Markup

from enabler_utils.core.storage import Corrupt, read_sealed, write_atomically, write_sealed
from enabler_utils.report import sections, wording
from enabler_utils.report.html import join, page, tag
from enabler_utils.report.markup import (
    Fragment,
    badge,
    banner,
    bold,
    facts,
    folded,
    grid,
    heading,
    labelled,
    line,
    lines,
    note,
    piece,
    stack,
    unbroken,
    with_code,
)
from enabler_utils.report.navigation import link, way_back, with_contents, with_file_links
from enabler_utils.report.prose import prose
from enabler_utils.verdict.records import ComparisonRecord

_PROBES_IN_SUMMARY = 12  # GitHub takes 65,536 characters


class StepOverview(TypedDict):
    number: int
    title: str
    state: str
    remark: str  # on what its state speaks for
    reasons: list[str]
    warnings: list[str]
    seconds: float | None
    finished: str  # in ISO 8601, or empty
    report: str | None  # the name of its page
    logs: list[str]  # likewise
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


def write_index(folder: Path, overview: Overview) -> None:
    """Write index.html and summary.md."""
    links = [tag("li", link(label, _readable(folder, name, label))) for label, name in overview["links"].items()]
    shown = _view(folder, overview) + (tag("h2", "Files") + tag("ul", *links) if links else None)
    title = f"{overview['status']}: {overview['model']}"
    write_atomically(folder / "index.html", page(title, with_file_links(shown.html, folder)))
    summary = _view(folder, _without_paths(overview, folder), _PROBES_IN_SUMMARY)
    write_atomically(folder / "summary.md", summary.markdown + "\n")


def _readable(folder: Path, name: str, title: str) -> str:
    """A browser would show Markdown raw, so the link leads to a page that is made from it."""
    if (source := folder / name).suffix != ".md":
        return name
    body = way_back() + with_contents(prose(source.read_text(encoding="utf-8", errors="replace")))
    write_atomically(target := source.with_suffix(".html"), page(title, tag("div", body, class_="markdown")))
    return target.name


def _without_paths(value: Any, folder: Path) -> Any:
    """The summary is published, so it names no path of the machine that wrote it."""
    if isinstance(value, dict):
        return {_without_paths(key, folder): _without_paths(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_paths(item, folder) for item in value]
    if not isinstance(value, str) or not re.search(r"[/\\]", value):
        return value
    local = re.sub(re.escape(str(folder.absolute())) + r"(?![\w-])", ".", wording.plain(value, 1000))
    return wording.without_paths(local)


def _view(folder: Path, overview: Overview, most_probes: int = 120) -> Fragment:
    status, steps = overview["status"], overview["steps"]
    failed = ((step, one) for step in steps if step["state"] == "failed" for one in step["comparisons"])
    lead = next(((step, one) for step, one in failed if one["first_divergence"]), None)
    latest = max((step["finished"] for step in steps), default="")
    tolerances = wording.tolerance_notices(one for step in steps for one in step["comparisons"])
    said = set[str]()  # each warning stands at the first comparison that has it
    model_type = piece(f"({overview['model_type']})").within("small")
    return stack(
        heading(line(overview["model"], " ", model_type, Fragment(markdown=piece(f": {status}").markdown)), 1),
        note(latest and f"Latest result: {datetime.fromisoformat(latest):%Y-%m-%d, %H:%M %Z}"),
        banner(status, status[:1].upper() + status[1:], _briefly(overview["reason"], overview)),
        labelled("warning", "Note", overview["notices"] + tolerances),
        _first_divergence(folder, *lead) if lead else None,
        labelled("info", "Next", filter(None, [overview["next_action"]])),
        grid(("step", "state", "time", "notes"), (_step_row(step, overview) for step in steps), "ve-cards"),
        heading("Not run", 2) + facts(overview["not_run"]) if overview["not_run"] else None,
        *(_step_section(step, lead and lead[1], most_probes, said) for step in steps),
        heading("Versions", 2) + facts(overview["versions"]) if overview["versions"] else None,
    )


def _briefly(reason: str, overview: Overview) -> str:
    """Without the evidence of a divergence, which stands beside its cause."""
    probes = (probe for step in overview["steps"] for one in step["comparisons"] for probe in one["probes"])
    for first in filter(None, (probe["first_divergence"] for probe in probes)):
        reason = reason.replace(f": {first['evidence']}", ".")
    return reason


def store_plot(folder: Path, step: int, finished: str, html: Markup) -> None:
    """The index is written from checkpoints alone. `finished` ties the plot of a divergence to its checkpoint."""
    write_sealed(folder / "plots" / f"step-{step}.json", {"finished": finished, "html": str(html)})


def _first_divergence(folder: Path, step: StepOverview, result: ComparisonRecord) -> Fragment:
    first = result["first_divergence"]
    assert first
    try:
        stored = read_sealed(folder / "plots" / f"step-{step['number']}.json")
        plot = Markup(stored["html"]) if stored["finished"] == step["finished"] else None
    except Corrupt:
        plot = None
    anchor = "full-suite" if result.get("role") == "suite" else first["stage"]
    more = link(f"All plots of step {step['number']}", step["report"], anchor) if step["report"] else None
    return stack(sections.divergence(first), plot, tag("p", more))


def _step_row(step: StepOverview, overview: Overview) -> tuple[object, ...]:
    # The banner gives one reason already, and a comparison's section gives its warnings.
    reasons = [_briefly(reason, overview) for reason in step["reasons"] if reason not in overview["reason"]]
    said_below = {warning for result in step["comparisons"] for warning in result["warnings"]}
    notes = lines(
        step["remark"],
        "See the top of this page." * (len(reasons) < len(step["reasons"])),
        *map(with_code, reasons),
        *(with_code(f"Warning: {warning}") for warning in step["warnings"] if warning not in said_below),
        join(["Logs:", *(join([" ", link(Path(log).name, log)]) for log in step["logs"])]) if step["logs"] else None,
    )
    name = bold(f"{step['number']}. {step['title']}")
    linked = Fragment(tag("span", link(name, step["report"]), class_="ve-unbroken"), name.text, name.markdown)
    return linked, badge(step["state"]), unbroken(wording.duration(step["seconds"])), notes


def _step_section(
    step: StepOverview, lead: ComparisonRecord | None, most_probes: int, said: set[str]
) -> Fragment | None:
    if not step["comparisons"] and not step["facts"]:
        return None
    shown = heading(line(f"{step['number']}. {step['title']} ", badge(step["state"])), 2, id=f"step-{step['number']}")
    for result in step["comparisons"]:
        news = [warning for warning in result["warnings"] if warning not in said]
        said.update(news)
        shown += stack(
            heading(wording.purpose(result), 3),
            sections.verdict({**result, "warnings": news}, with_divergence=result is not lead),
            sections.by_stage(result, most_probes),
            folded("What this comparison covers", sections.reach_in_a_step(result)),
            sections.details(result),
        )
    return stack(shown, *(heading(title) + facts(named) for title, named in step["facts"].items() if named))
