"""A matrix as one page: models down, and the ways to run them across."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from enabler_utils.core.storage import write_atomically
from enabler_utils.report.markup import Fragment, badge, banner, box, facts, folded, grid, join, note, page, tag, tint
from enabler_utils.report.matrix_records import AXES, Entry, MatrixResult, Outcome
from enabler_utils.report.wording import counted, duration, plain

_DOWN = AXES[:3]  # these choose the files, and the others how they run
_COLOURED_AS = {"accepted": "match", "rejected": "diverged"}
_CELL = "border:1px solid #8883;min-width:9em;overflow-wrap:anywhere"


def write_matrix_page(result: MatrixResult, path: Path, running: bool = False) -> None:
    entries, changes = result.entries, result.changes
    varying = [axis for axis in AXES if len({entry.labels.get(axis) for entry in entries}) > 1]
    down = ["model_id", *(axis for axis in _DOWN[1:] if axis in varying)]
    across = [axis for axis in varying if axis not in _DOWN]
    rows: dict[tuple[str, ...], list[Entry]] = {}
    for entry in entries:
        rows.setdefault(tuple(entry.labels.get(axis, "default") for axis in down), []).append(entry)

    header = tag("tr", *(tag("th", axis) for axis in down), *(_column(e, across) for e in next(iter(rows.values()))))
    lines = [
        tag("tr", *(tag("th", label, style=_CELL) for label in labels), *(_cell(entry, result) for entry in row))
        for labels, row in rows.items()
    ]
    reused = sum(entry.outcome.reused for entry in entries)
    since = (
        "There is no earlier run to compare with."
        if result.before is None
        else f"{counted(len(changes), 'cell')} changed since the last run."
    )
    parts = [
        tag("h1", result.title),
        banner(
            _colour(next(iter(result.counts))),
            f"{counted(len(entries), 'cell')}: {result.tally}",
            "This run has not finished." if running else since,
            f"Taken from an earlier run, since nothing that they depend on has changed: {reused}." if reused else None,
        ),
        facts({axis: label for axis, label in entries[0].labels.items() if axis not in (*down, *across)}),
        tag("div", tag("table", header, *lines), style="overflow-x:auto"),
        _changes(result),
        tag("h2", "Details"),
        *map(_details, entries),
    ]
    write_atomically(path, page(f"{result.tally}: {result.title}", Fragment(join(parts)).html))


def _colour(verdict: str) -> str:
    return _COLOURED_AS.get(verdict, verdict)


def _column(entry: Entry, axes: Sequence[str]) -> Markup:
    lines = [tag("div", tag("small", f"{axis}: "), entry.labels.get(axis, "default")) for axis in axes]
    return tag("th", join(lines) or "result", style=_CELL)


def _link(content: object, path: str) -> Markup:
    return tag("a", content, href=quote(path))


def _cell(entry: Entry, result: MatrixResult) -> Markup:
    outcome, is_changed = entry.outcome, entry.id in (changes := result.changes)
    before = changes.get(entry.id)
    mark = "new" if before is None else "changed" if before.verdict == outcome.verdict else f"was {before.verdict}"
    verdict, report = tag("b", outcome.verdict), next(iter(outcome.reports.values()), None)
    return tag(
        "td",
        _link(verdict, report) if report else verdict,
        join([" ", badge("warning", mark)]) if is_changed else None,
        note(plain(outcome.summary, 140)),
        note(tag("a", counted(len(outcome.warnings), "warning"), href=f"#{entry.id}")) if outcome.warnings else None,
        class_="ve-first" * is_changed,
        style=f"{tint(_colour(outcome.verdict))};{_CELL}",
    )


def _changes(result: MatrixResult) -> Markup | None:
    def shown(outcome: Outcome | None) -> Markup:
        if outcome is None:
            return join(["not in the matrix"])
        return badge(_colour(outcome.verdict), outcome.verdict) + note("\n".join(outcome.findings))

    changes = result.changes
    rows = [(e.name, shown(changes[e.id]), shown(e.outcome)) for e in result.entries if e.id in changes]
    rows += [(entry.name, shown(entry.outcome), shown(None)) for entry in result.removed]
    return tag("h2", "Changed since the last run") + grid(("cell", "before", "now"), rows) if rows else None


def _details(entry: Entry) -> Markup:
    outcome, colour = entry.outcome, _colour(entry.outcome.verdict)
    links = [join([_link(label, path), " · "]) for label, path in outcome.reports.items()]
    return folded(
        join([badge(colour, outcome.verdict), " ", entry.name]),
        tag("div", *(box(colour, text) for text in outcome.details or [outcome.summary]), id=entry.id),
        *(box("warning", warning) for warning in outcome.warnings),
        note(*links, duration(outcome.seconds), ", in an earlier run" * outcome.reused),
    )
