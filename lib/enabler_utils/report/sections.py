"""The parts of a comparison's report. They read `Comparison.as_dict()`, so stored results can be shown too."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from enabler_utils.report import wording
from enabler_utils.report.markup import (
    badge,
    banner,
    box,
    facts,
    folded,
    grid,
    heading,
    join,
    labelled,
    note,
    scrolling,
    tag,
    tint,
    with_code,
)
from enabler_utils.report.stage_cell import StageCell
from enabler_utils.verdict.records import ComparisonRecord, DivergenceRecord, ProbeRecord, StageRecord

_MAX_PROBES, _MAX_ANSWERED, _MAX_WARNINGS = 120, 30, 20


def verdict(result: ComparisonRecord, with_divergence: bool = True) -> Markup:
    """The verdict, what to change, the warnings, and what the verdict speaks for."""
    first, warnings = result["first_divergence"], result["warnings"]
    parts = [banner(result["verdict"], wording.headline(result), wording.scope(result), result["blocker"])]
    if first and with_divergence:
        parts.append(divergence(first))
    parts += map(note, wording.elsewhere(result))
    parts.append(labelled("warning", "Warning", warnings[:_MAX_WARNINGS]))
    if (more := len(warnings) - _MAX_WARNINGS) > 0:
        parts.append(box("warning", f"And {wording.counted(more, 'more warning')}."))
    if further := wording.further_faults(result):
        parts += [heading("Further faults"), grid(("stage", "probe", "cause", "observed", "fix"), further)]
    if accepted := [(probe["name"], probe["accepted"]) for probe in result["probes"] if probe["accepted"]]:
        parts += [heading("Accepted differences"), grid(("probe", "reason"), accepted)]
    return join([*parts, *(note(tag("b", f"{name}: "), text) for name, text in wording.reach(result).items())])


def divergence(first: DivergenceRecord) -> Markup:
    return diagnosis(wording.divergence_facts(first)) + other_causes(wording.other_causes_of(first))


def diagnosis(named: Mapping[str, str]) -> Markup:
    """Stage, cause and fix. A fix has its function names in backticks."""
    shown = {name: with_code(text) if name.startswith("Fix") else text for name, text in named.items()}
    return tag("div", facts(shown), class_="ve-diagnosis")


def other_causes(sentences: list[str]) -> Markup:
    return folded(wording.OTHER_CAUSES, *map(note, sentences)) if sentences else Markup()


def _stage_cell(stage: StageRecord, probe: ProbeRecord) -> Markup:
    shown = StageCell.of(stage, probe)
    return tag(
        "td",
        shown.word,
        tag("small", " ", shown.error) if shown.error else None,
        tag("div", tag("small", shown.noise)) if shown.noise else None,
        class_="ve-first" if shown.first else "",
        data_column=stage["stage"],
        style=tint(stage["verdict"], round(shown.strength * 0.7, 2)),
        title=wording.plain(stage["detail"], 300),
    )


def matrix(result: ComparisonRecord) -> Markup:
    """Stages by probes."""
    probes = wording.gravest_probes(result["probes"], _MAX_PROBES)
    header = tag("tr", tag("th", "probe"), *(tag("th", stage["stage"]) for stage in result["stages"]))
    rows = [
        tag(
            "tr",
            tag("th", probe["name"], " (accepted)" if probe["accepted"] else "", title=" / ".join(probe["prompts"])),
            *(_stage_cell(stage, probe) for stage in probe["stages"]),
        )
        for probe in probes
    ]
    cells = [StageCell.of(stage, probe) for probe in probes for stage in probe["stages"]]
    legend = "Numbers are the relative error of the worst row. " * any(cell.error for cell in cells)
    legend += "Noise is the reference's own, as measured on this input. " * any(cell.noise for cell in cells)
    legend += "A frame marks a probe's first divergence. " * any(cell.first for cell in cells)
    legend += "".join(dict.fromkeys(f"“{cell.word}”: {cell.meaning}. " for cell in cells if cell.meaning))
    return scrolling(tag("table", header, *rows, class_="ve-matrix")) + note(
        legend, wording.left_out(len(probes), len(result["probes"]))
    )


def stages(results: list[StageRecord]) -> Markup:
    rows = [
        (s["stage"], badge(s["verdict"]), s["origin"], s["cause"], wording.plain(s["detail"], 600)) for s in results
    ]
    return grid(("stage", "verdict", "origin", "cause", "observed"), rows)


def answers(runners: Mapping[str, str], probes: list[ProbeRecord]) -> Markup:
    shown = wording.gravest_probes(probes, _MAX_ANSWERED)
    rows = []
    for probe in shown:
        for turn, prompt in enumerate(probe["prompts"]):
            theirs, ours = (_answer(probe, side, turn) for side in ("reference", "candidate"))
            name = probe["name"] + (f", turn {turn + 1}" if len(probe["prompts"]) > 1 else "")
            rows.append((tag("b", name) + note(wording.plain(prompt, 300)), *_side_by_side(theirs, ours)))
    header = ("probe", *(f"{name} ({side})" for side, name in runners.items()))
    return tag("div", grid(header, rows), class_="ve-answers") + note(wording.left_out(len(shown), len(probes)))


def _answer(probe: ProbeRecord, side: str, turn: int) -> str | None:
    texts = probe["answers"][side]
    return texts[turn] if turn < len(texts) else None


def _side_by_side(theirs: str | None, ours: str | None) -> list[Markup]:
    """Each is marked from where they part."""
    if theirs is None or ours is None:
        return [note("no answer") if text is None else join([text]) for text in (theirs, ours)]
    texts = [wording.plain(text.strip(), 1500) for text in (theirs, ours)]
    same = next((i for i, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), min(map(len, texts)))
    return [join([text[:same], tag("span", text[same:], style=tint("warning"))]) for text in texts]


def provenance(result: ComparisonRecord) -> Markup:
    """What really ran on each side, and for how long."""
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
