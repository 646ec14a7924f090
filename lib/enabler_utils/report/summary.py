"""The Markdown summary for a pull request. It names no path of the machine that wrote it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from enabler_utils.port.analysis import markdown
from enabler_utils.report import wording
from enabler_utils.report.overview import Overview, briefly, last_finished, notices_of
from enabler_utils.report.stage_cell import StageCell
from enabler_utils.verdict.records import ComparisonRecord

_MAX_PROBES = 12  # GitHub takes 65,536 characters
_NAME = r"[^\s/\\]+"
_SPACED_NAME = r"[\w-]+(?: [\w()-]+){1,3}"  # such as "Program Files (x86)", where a separator follows
_ABSOLUTE = re.compile(
    rf"(?:file://|(?<![\w<>/\\.~)\]-]))(?:[A-Za-z]:[/\\]+|\\\\|/)(?:(?:{_SPACED_NAME}|{_NAME})[/\\]+)*({_NAME})"
)


def summary_markdown(folder: Path, overview: Overview) -> str:
    def text(value: object) -> str:
        local = re.sub(re.escape(str(folder.absolute())) + r"(?![\w-])", ".", wording.plain(value, 1000))
        return markdown.text(_ABSOLUTE.sub(lambda path: path[0] if path[0] == "/dev/null" else f"…/{path[1]}", local))

    def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
        return markdown.table([*map(text, header)], ([*map(text, row)] for row in rows))

    steps = overview["steps"]
    step_rows = [
        (
            f"{step['number']}. {step['title']}",
            step["state"],
            wording.duration(step["seconds"]),
            briefly(" ".join(step["reasons"]), overview),
        )
        for step in steps
    ]
    blocks = [
        f"## {text(overview['model'])} ({text(overview['model_type'])}): {text(overview['status'])}",
        text(briefly(overview["reason"], overview)),
        text(last_finished(overview)),
        *(f"> **Note:** {text(notice)}" for notice in notices_of(overview)),
        table(("Step", "State", "Time", "Notes"), step_rows),
        f"**Next:** {text(overview['next_action'])}" if overview["next_action"] else "",
        table(("Not run", ""), overview["not_run"].items()) if overview["not_run"] else "",
    ]
    for step in steps:
        if step["comparisons"] or step["facts"] or step["warnings"]:
            blocks.append(f"### {text(step['number'])}. {text(step['title'])}: {text(step['state'])}")
        warnings = [*step["warnings"], *(warning for result in step["comparisons"] for warning in result["warnings"])]
        blocks += [f"> **Warning:** {text(warning)}" for warning in list(dict.fromkeys(warnings))[:_MAX_PROBES]]
        for result in step["comparisons"]:
            blocks.append(f"#### {text(wording.purpose(result))}")
            blocks.append(f"**{text(wording.headline(result))}.** {text(wording.scope(result))}.")
            blocks.append("\n".join(f"- {text(name)}: {text(fact)}" for name, fact in _findings(result)))
            if (first := result["first_divergence"]) and (others := wording.other_causes_of(first)):
                fold = f"<details><summary>{wording.OTHER_CAUSES}</summary>"
                blocks += [fold, *map(text, others), "</details>"]
            probes = wording.gravest_probes(result["probes"], _MAX_PROBES)
            rows = [(probe["name"], *(StageCell.of(s, probe) for s in probe["stages"])) for probe in probes]
            blocks.append(table(("Probe", *(stage["stage"] for stage in result["stages"])), rows))
            cells = (cell for row in rows for cell in row if isinstance(cell, StageCell) and cell.meaning)
            blocks.append(text(" ".join(dict.fromkeys(f"“{cell.word}”: {cell.meaning}." for cell in cells))))
            blocks.append(wording.left_out(len(probes), len(result["probes"])))
        blocks += [table((title, ""), named.items()) for title, named in step["facts"].items() if named]
    if versions := overview["versions"]:
        blocks.append("Versions: " + ", ".join(text(f"{name} {version}") for name, version in versions.items()) + ".")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _findings(result: ComparisonRecord) -> list[tuple[str, str]]:
    first = result["first_divergence"]
    return [
        *([("Blocked by", result["blocker"])] if result["blocker"] else []),
        *(wording.divergence_facts(first).items() if first else []),
        *((f"Also at {f.stage}", f"{f.cause}: {f.fix or f.observed}") for f in wording.further_faults(result)),
        *((f"Accepted on {probe['name']}", probe["accepted"]) for probe in result["probes"] if probe["accepted"]),
        *wording.reach(result).items(),
    ]
