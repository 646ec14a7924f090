"""A matrix as a page, as JUnit XML and for the terminal."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from enabler_utils.core.storage import write_atomically
from enabler_utils.report.html import join, tag, tint
from enabler_utils.report.markup import (
    Fragment,
    badge,
    banner,
    bold,
    box,
    facts,
    folded,
    grid,
    line,
    lines,
    note,
    stack,
)
from enabler_utils.report.matrix_records import AXES, FAILING, OF_THE_FILES, Entry, MatrixResult, Outcome
from enabler_utils.report.navigation import link
from enabler_utils.report.pages import write_page
from enabler_utils.report.sections import warnings
from enabler_utils.report.wording import counted, duration, plain

_MAX_CHARACTERS = 20_000  # of a text in JUnit


def matrix_text(result: MatrixResult) -> str:
    changes = result.changes
    changed = (f"Changed: {e.name}: {changes[e.id] or 'new'} -> {e.outcome}" for e in result.entries if e.id in changes)
    return "\n".join([*map(plain, changed), result.tally])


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


def write_matrix_page(result: MatrixResult, path: Path, running: bool = False) -> None:
    """Models down, and the ways to run them across."""
    entries, changes = result.entries, result.changes
    varying = [axis for axis in AXES if len({entry.labels.get(axis) for entry in entries}) > 1]
    down = ["model_id", *(axis for axis in OF_THE_FILES[1:] if axis in varying)]
    across = [axis for axis in varying if axis not in OF_THE_FILES]
    rows: dict[str, list[Entry]] = {}
    for entry in entries:
        rows.setdefault(", ".join(entry.labels.get(axis, "default") for axis in down), []).append(entry)
    columns = [
        ", ".join(f"{axis}: {entry.labels.get(axis, 'default')}" for axis in across) or "result"
        for entry in next(iter(rows.values()))
    ]
    cells = [(bold(name), *(_cell(entry, changes) for entry in row)) for name, row in rows.items()]
    since = f"{counted(len(changes), 'cell')} changed since the last run."
    since = "There is no earlier run to compare with." if result.before is None else since
    reused = sum(entry.outcome.reused for entry in entries)
    changed = [(e.name, _state(changes[e.id]), _state(e.outcome)) for e in entries if e.id in changes]
    changed += [(entry.name, _state(entry.outcome), _state(None)) for entry in result.removed]
    shown = stack(
        banner(
            next(iter(result.counts)),
            f"{counted(len(entries), 'cell')}: {result.tally}",
            "This run has not finished." if running else since,
            f"Taken from an earlier run, since nothing that they depend on has changed: {reused}." * bool(reused),
        ),
        facts({axis: label for axis, label in entries[0].labels.items() if axis not in (*down, *across)}),
        grid((", ".join(down), *columns), cells, "ve-cards ve-outcomes"),
        tag("h2", "Changed since the last run") + grid(("cell", "before", "now"), changed).content if changed else None,
        tag("h2", "Details"),
        *map(_details, entries),
    )
    write_page(path, result.title, shown)


def _cell(entry: Entry, changes: dict[str, Outcome | None]) -> Fragment:
    outcome, before = entry.outcome, changes.get(entry.id)
    mark = "new" if before is None else "changed" if before.verdict == outcome.verdict else f"was {before.verdict}"
    verdict = link(bold(outcome.verdict), next(iter(outcome.reports.values()), None))
    return lines(
        line(verdict, " ", badge("warning", mark)) if entry.id in changes else verdict,
        note(plain(outcome.summary, 140)),
        note(tag("a", counted(len(outcome.warnings), "warning"), href=f"#{entry.id}")) if outcome.warnings else None,
    ).within("div", class_="ve-cell" + " ve-first" * (entry.id in changes), style=tint(outcome.verdict))


def _state(outcome: Outcome | None) -> object:
    return lines(badge(outcome.verdict), *map(note, outcome.findings)) if outcome else "not in the matrix"


def _details(entry: Entry) -> Fragment:
    outcome = entry.outcome
    links = [join([link(label, path), " · "]) for label, path in outcome.reports.items()]
    return folded(
        line(badge(outcome.verdict), " ", entry.name),
        tag("div", *(box(outcome.verdict, text) for text in outcome.details or [outcome.summary]), id=entry.id),
        warnings(outcome.warnings),
        note(*links, duration(outcome.seconds), ", in an earlier run" * outcome.reused),
    )
