"""A matrix as JUnit XML: one test case for each cell."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from enabler_utils.core.storage import write_atomically
from enabler_utils.report.matrix_records import FAILING, MatrixResult
from enabler_utils.report.wording import plain

_MAX_CHARACTERS = 20_000


def write_junit(result: MatrixResult, folder: Path, path: Path) -> None:
    """A blocked cell is an error and not a skip, which CI would show as green."""
    counts = result.counts
    totals = {
        "name": plain(result.title),
        "tests": str(len(result.entries)),
        "failures": str(sum(counts.get(verdict, 0) for verdict in FAILING)),
        "errors": str(counts.get("blocked", 0)),
        "time": f"{sum(entry.outcome.seconds for entry in result.entries):.1f}",
    }
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals, skipped="0")
    for entry in result.entries:
        outcome = entry.outcome
        names = {"classname": totals["name"], "name": plain(entry.name)}
        case = SubElement(suite, "testcase", names, time=f"{outcome.seconds:.1f}")
        if kind := "failure" if outcome.verdict in FAILING else "error" if outcome.verdict == "blocked" else None:
            problem = SubElement(case, kind, type=outcome.verdict, message=plain(outcome.summary))
            problem.text = plain("\n".join(outcome.details or [outcome.summary]), _MAX_CHARACTERS)
        lines = [
            f"{outcome.verdict}: {outcome.summary}",
            *(f"Warning: {warning}" for warning in outcome.warnings),
            *(f"{label}: {folder / report}" for label, report in outcome.reports.items()),
        ]
        SubElement(case, "system-out").text = plain("\n".join(lines), _MAX_CHARACTERS)
    indent(root)
    write_atomically(path, tostring(root, "utf-8", xml_declaration=True) + b"\n")
