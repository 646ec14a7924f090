"""The parts of a comparison's report. They read `Comparison.as_dict()`, so stored results can be shown too."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from enabler_utils.report import wording
from enabler_utils.report.html import tint
from enabler_utils.report.markup import (
    Fragment,
    badge,
    banner,
    bold,
    facts,
    folded,
    grid,
    labelled,
    line,
    lines,
    note,
    piece,
    stack,
    unbroken,
    with_code,
)
from enabler_utils.report.wording import PIXEL_LIMIT, StageCell
from enabler_utils.verdict.records import ComparisonRecord, CoverageRecord, DivergenceRecord, ProbeRecord

_MAX_PROBES, _MAX_ANSWERED, _MAX_WARNINGS = 120, 30, 20


def verdict(result: ComparisonRecord, with_divergence: bool = True) -> Fragment:
    """The verdict, what to change, and the warnings."""
    first = result["first_divergence"]
    failed = [check["detail"] for check in result.get("checks", []) if check["verdict"] == "diverged"]
    further = [
        diagnosis(
            {"Also at": f"{f.stage}, on the probe {f.probe!r}", "Cause": f"{f.cause}: {f.observed}", "Fix": f.fix}
        )
        for f in wording.further_faults(result)
    ]
    accepted = [(probe["name"], probe["accepted"]) for probe in result["probes"] if probe["accepted"]]
    return stack(
        banner(result["verdict"], wording.headline(result), wording.scope(result), result["blocker"], *failed),
        divergence(first) if first and with_divergence else None,
        *further,
        warnings(result["warnings"]),
        grid(("accepted difference", "your reason"), accepted),
    )


def warnings(said: Sequence[str]) -> Fragment:
    more = [f"And {len(said) - _MAX_WARNINGS} more."] * (len(said) > _MAX_WARNINGS)
    return labelled("warning", "Warning", [*said[:_MAX_WARNINGS], *more])


def reach(coverage: CoverageRecord | None, tolerance: float | None = None) -> Fragment:
    """What a verdict speaks for."""
    lists = {"Covers": coverage["covers"], "Does not cover": coverage["not_covered"]} if coverage else {}
    lists["Tolerance"] = [f"{tolerance:g}, set by the tolerance parameter"] if tolerance else []
    said = {name: "; ".join(text.rstrip(".") for text in texts) for name, texts in lists.items() if texts}
    return lines(*(note(bold(f"{name}:"), " ", text) for name, text in said.items()))


def reach_in_a_step(result: ComparisonRecord) -> Fragment:
    """The export's comparison leaves out the port, which the one beside it covers. That one speaks for both."""
    return reach(result.get("coverage") if result.get("role") != "export" else None, result.get("tolerance"))


def divergence(first: DivergenceRecord) -> Fragment:
    considered = other_causes(first.get("ruled_out", []), first.get("untested", {}))
    untested = other_causes([], first.get("untested", {}), shown=first["cause"] == wording.UNKNOWN)
    return diagnosis(wording.divergence_facts(first)) + replace(considered, text=untested.text)


def diagnosis(named: Mapping[str, str]) -> Fragment:
    """Stage, cause and fix. A fix has its function names in backticks."""
    shown = {name: with_code(text) if name.startswith("Fix") else text for name, text in named.items() if text}
    return facts(shown, "ve-diagnosis")


def other_causes(ruled_out: Sequence[str], untested: Mapping[str, str], shown: bool = False) -> Fragment:
    by_reason = defaultdict(list)
    for cause, reason in untested.items():
        by_reason[f"Could not be tested, because {reason}"].append(cause)
    listed = {"Tested and ruled out": ruled_out, **by_reason}
    said = lines(*(note(f"{why}: {', '.join(causes)}.") for why, causes in listed.items() if causes))
    return folded("Other causes that were considered", said, shown=shown)


def stages(record: ComparisonRecord | ProbeRecord) -> Fragment:
    cells = wording.stage_cells(record)
    columns: dict[str, list[Any]] = {
        "stage": [bold(cell.stage) for cell in cells],
        "verdict": [_painted(piece(cell.word), cell, "span", "ve-badge") for cell in cells],
        "error": [unbroken(cell.error) for cell in cells],
        "limit": [unbroken(cell.limit) for cell in cells],
        "noise": [unbroken(cell.noise) for cell in cells],
        "observed": [wording.plain(cell.detail, 600) for cell in cells],
    }
    return filled(columns) + _legend(cells)


def filled(columns: Mapping[str, Sequence[object]]) -> Fragment:
    """A table of those columns that hold anything."""
    kept = {name: cells for name, cells in columns.items() if any(cells)}
    return grid(list(kept), zip(*kept.values(), strict=True))


def _painted(shown: Fragment, cell: StageCell, name: str, class_: str, title: str = "") -> Fragment:
    style = tint(cell.verdict, round(cell.strength * 0.7, 2))
    return shown.within(name, class_=f"{class_} ve-first" if cell.first else class_, style=style, title=title)


def _legend(cells: Sequence[StageCell]) -> Fragment:
    said = "An error is the relative error of the worst row. " * any(cell.error for cell in cells)
    said += "Pixels are judged by their worst value, of 255 levels. " * any(c.limit == PIXEL_LIMIT for c in cells)
    said += "Noise is the reference's own, as measured on this input. " * any(cell.noise for cell in cells)
    said += "".join(dict.fromkeys(f"“{cell.word}”: {cell.meaning}. " for cell in cells if cell.meaning))
    return note(said.strip())


def by_stage(result: ComparisonRecord, most: int = _MAX_PROBES) -> Fragment:
    """Stages by probes. A single probe has room for what was observed, and a terminal shows each stage's gravest."""
    gravest = stages(result)
    if len(result["probes"]) == 1:
        return gravest
    probes = wording.gravest_probes(result["probes"], most)
    cells = [wording.stage_cells(probe) for probe in probes]
    rows = [
        (bold(probe["name"] + " (accepted)" * bool(probe["accepted"])), *map(_stage_cell, row))
        for probe, row in zip(probes, cells, strict=True)
    ]
    shown = grid(("probe", *(stage["stage"] for stage in result["stages"])), rows, "ve-matrix")
    shown += _legend([cell for row in cells for cell in row])
    shown += note(wording.left_out(len(probes), len(result["probes"])))
    return replace(shown, text=gravest.text)


def _stage_cell(cell: StageCell) -> Fragment:
    small = [piece(text).within("small") for text in (cell.error, *cell.bounds) if text]
    return _painted(lines(cell.word, *small), cell, "div", "ve-cell", title=wording.plain(cell.detail, 300))


def answers(runners: Mapping[str, str], probes: list[ProbeRecord]) -> Fragment:
    shown, rows, said = wording.gravest_probes(probes, _MAX_ANSWERED), [], []
    for probe in shown:
        for turn, prompt in enumerate(probe["prompts"]):
            texts = [next(iter(probe["answers"][side][turn:]), None) for side in runners]
            name = probe["name"] + (f", turn {turn + 1}" if len(probe["prompts"]) > 1 else "")
            asked = lines(line(bold(name), " ", badge(probe["verdict"])), note(wording.plain(prompt, 300)))
            rows.append((asked, *side_by_side(*texts)))
            both = {
                f"{n} ({side})": wording.plain(repr(t), 400)
                for (side, n), t in zip(runners.items(), texts, strict=True)
            }
            said.append(lines(f"{name}: {probe['verdict']}", facts(both)))
    table = grid(("probe", *(f"{name} ({side})" for side, name in runners.items())), rows).within(
        "div", class_="ve-answers"
    )
    return Fragment(table.content, lines(*said).text) + note(wording.left_out(len(shown), len(probes)))


def side_by_side(theirs: str | None, ours: str | None) -> list[Fragment]:
    """Each is marked from where they part."""
    if theirs is None or ours is None:
        return [note("no answer") if text is None else piece(text) for text in (theirs, ours)]
    texts = [wording.plain(text.strip(), 1500) for text in (theirs, ours)]
    same = next((i for i, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), min(map(len, texts)))
    marked = [
        line(text[:same], text[same:] and piece(text[same:]).within("span", style=tint("warning"))) for text in texts
    ]
    return [one or note("an empty answer") for one in marked]


def details(result: ComparisonRecord, answers_shown: bool = False) -> Fragment:
    """The answers, each probe's stages, and what ran. They are too long for a pull request."""
    probes = wording.gravest_probes(result["probes"], 12) if result["probes"][1:] else []
    by_probe = [folded(line(badge(one["verdict"]), " ", one["name"]), stages(one)) for one in probes]
    conditions = [(one["name"], badge(one["verdict"]), one["detail"]) for one in result.get("conditions", [])]
    failed = [name for name, *_ in conditions if any(probe["name"] == name for probe in result["probes"])]
    served = note(f"In {', '.join(failed)}, the reference is the candidate itself, asked alone." * bool(failed))
    shown = stack(
        folded("Answers", answers(wording.runners(result), result["probes"]), served, shown=answers_shown),
        folded("Conditions of serving", grid(("condition", "verdict", "observed"), conditions), shown=answers_shown),
        folded("What was observed, probe by probe", *by_probe),
        folded("What ran", _provenance(result)),
    )
    return replace(shown, markdown="")


def _provenance(result: ComparisonRecord) -> Fragment:
    sides = {side: _flat(result["provenance"][side]) for side in ("reference", "candidate")}
    for side, found in sides.items():
        found["time on the probes"] = wording.duration(sum(p["seconds"][side] or 0 for p in result["probes"]))
    names = dict.fromkeys([*sides["reference"], *sides["candidate"]])
    rows = [(name, *(found.get(name) for found in sides.values())) for name in names]
    return grid(("", result["reference"], result["candidate"]), rows)


def _flat(info: dict[str, Any]) -> dict[str, Any]:
    merged = info.get("identity", {}).get("libraries", {}) | info.get("identity", {}) | info
    return {name: _listed(value) for name, value in merged.items() if name not in ("identity", "libraries", "runner")}


def _listed(value: object) -> str:
    if not isinstance(value, dict):
        return str(value)
    return "\n".join(f"{name}: {_listed(item)}".replace("\n", ", ") for name, item in value.items())
