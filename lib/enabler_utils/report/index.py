"""The one page that a reviewer reads."""

from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from enabler_utils.report import sections, wording
from enabler_utils.report.markup import Fragment, badge, banner, box, facts, folded, grid, heading, join, page, tag
from enabler_utils.report.overview import Overview, StepOverview, notices_of
from enabler_utils.report.summary import summary_markdown
from enabler_utils.storage import write_atomically


def write_index(folder: Path, overview: Overview) -> None:
    """Write index.html, and summary.md for a pull request."""
    status, steps = overview["status"], overview["steps"]
    links = [tag("li", _link(label, path)) for label, path in overview["links"].items()]
    parts = [
        tag("h1", overview["model"], " ", tag("code", overview["model_type"])),
        banner(status, status[:1].upper() + status[1:], overview["reason"]),
        *(box("warning", text) for text in notices_of(overview)),
        _first_divergence(steps),
        grid(("step", "state", "time", "why"), map(_step_row, steps)),
        *map(_step_section, steps),
        tag("h2", "Files") + tag("ul", *links) if links else None,
        tag("h2", "Versions") + facts(overview["versions"]) if overview["versions"] else None,
    ]
    write_atomically(folder / "index.html", page(f"{status}: {overview['model']}", Fragment(join(parts)).html))
    write_atomically(folder / "summary.md", summary_markdown(folder, overview))


def _link(label: str, path: str | None) -> Markup:
    # Quoting the colon and dropping leading slashes keeps every link a relative path.
    return tag("a", label, href=quote(str(path).replace("\\", "/").lstrip("/"))) if path else join([label])


def _first_divergence(steps: list[StepOverview]) -> Markup | None:
    for result in (result for step in steps if step["state"] == "failed" for result in step["comparisons"]):
        if first := result["first_divergence"]:
            return facts({"Comparison": wording.scope(result), **wording.divergence_facts(first)})
    return None


def _step_row(step: StepOverview) -> tuple[object, ...]:
    why = [*step["reasons"], *(f"Warning: {warning}" for warning in step["warnings"])]
    name = _link(f"{step['number']}. {step['title']}", step["report"])
    time = tag("span", wording.duration(step["seconds"]), class_="ve-unbroken")
    return tag("b", name, class_="ve-unbroken"), badge(step["state"]), time, "\n".join(why)


def _step_section(step: StepOverview) -> Markup | None:
    if not step["comparisons"] and not step["facts"]:
        return None
    parts = [tag("h2", f"{step['number']}. {step['title']} ", badge(step["state"]))]
    if step["state"] == "stale":
        parts.append(box("warning", "These results are out of date, and prove nothing about the present files."))
    for result in step["comparisons"]:
        parts += [
            heading(wording.own_label(result)),
            sections.verdict(result),
            sections.matrix(result),
            folded("Answers", sections.answers(wording.runners(result), result["probes"])),
            folded("What ran", sections.provenance(result)),
        ]
    return join([*parts, *(heading(title) + facts(named) for title, named in step["facts"].items() if named)])
