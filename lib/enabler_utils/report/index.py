"""The one page that a reviewer reads."""

from pathlib import Path

from markupsafe import Markup

from enabler_utils.core.storage import write_atomically
from enabler_utils.report import sections, wording
from enabler_utils.report.markup import (
    Fragment,
    badge,
    banner,
    box,
    facts,
    folded,
    grid,
    heading,
    join,
    note,
    page,
    tag,
)
from enabler_utils.report.navigation import link, with_file_links
from enabler_utils.report.overview import Overview, StepOverview, briefly, last_finished, notices_of
from enabler_utils.report.summary import summary_markdown
from enabler_utils.report.telling_plot import stored_plot
from enabler_utils.verdict.records import ComparisonRecord


def write_index(folder: Path, overview: Overview) -> None:
    """Write index.html, and summary.md for a pull request."""
    status, steps = overview["status"], overview["steps"]
    failed = ((step, one) for step in steps if step["state"] == "failed" for one in step["comparisons"])
    lead = next(((step, one) for step, one in failed if one["first_divergence"]), None)
    links = [tag("li", link(label, path)) for label, path in overview["links"].items()]
    parts = [
        tag("h1", overview["model"], " ", tag("code", overview["model_type"])),
        note(last_finished(overview)),
        banner(status, status[:1].upper() + status[1:], briefly(overview["reason"], overview)),
        *(box("warning", text) for text in notices_of(overview)),
        _first_divergence(folder, *lead) if lead else None,
        box("info", tag("b", "Next: "), overview["next_action"]) if overview["next_action"] else None,
        grid(("step", "state", "time", "notes"), (_step_row(step, overview) for step in steps)),
        tag("h2", "Not run") + facts(overview["not_run"]) if overview["not_run"] else None,
        *(_step_section(step, lead[1] if lead else None) for step in steps),
        tag("h2", "Files") + tag("ul", *links) if links else None,
        tag("h2", "Versions") + facts(overview["versions"]) if overview["versions"] else None,
    ]
    body = with_file_links(Fragment(join(parts)).html, folder)
    write_atomically(folder / "index.html", page(f"{status}: {overview['model']}", body))
    write_atomically(folder / "summary.md", summary_markdown(folder, overview))


def _first_divergence(folder: Path, step: StepOverview, result: ComparisonRecord) -> Markup:
    first = result["first_divergence"]
    assert first
    anchor = "full-suite" if result.get("role") == "suite" else first["stage"]
    more = link(f"All plots of step {step['number']}", step["report"], anchor) if step["report"] else None
    return join([sections.divergence(first), stored_plot(folder, step["number"], step["finished"]), tag("p", more)])


def _step_row(step: StepOverview, overview: Overview) -> tuple[object, ...]:
    # The banner gives one reason already, and a comparison's section gives its warnings.
    reasons = [briefly(reason, overview) for reason in step["reasons"] if reason not in overview["reason"]]
    said_below = {warning for result in step["comparisons"] for warning in result["warnings"]}
    notes = ["See the top of this page."] * (len(reasons) < len(step["reasons"])) + reasons
    notes += [f"Warning: {warning}" for warning in step["warnings"] if warning not in said_below]
    name = link(f"{step['number']}. {step['title']}", step["report"])
    time = tag("span", wording.duration(step["seconds"]), class_="ve-unbroken")
    return tag("b", name, class_="ve-unbroken"), badge(step["state"]), time, "\n".join(notes)


def _step_section(step: StepOverview, lead: ComparisonRecord | None) -> Markup | None:
    if not step["comparisons"] and not step["facts"]:
        return None
    parts = [tag("h2", f"{step['number']}. {step['title']} ", badge(step["state"]), id=f"step-{step['number']}")]
    for result in step["comparisons"]:
        parts += [
            tag("h3", wording.purpose(result)),
            sections.verdict(result, with_divergence=result is not lead),
            sections.matrix(result),
            folded("Answers", sections.answers(wording.runners(result), result["probes"])),
            folded("What ran", sections.provenance(result)),
        ]
    return join([*parts, *(heading(title) + facts(named) for title, named in step["facts"].items() if named)])
