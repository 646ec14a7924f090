"""How each live object of a comparison shows itself."""

import io
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image

from enabler_utils.probes.probe import Message, Part, Picture, Probe, Video
from enabler_utils.report import sections, wording
from enabler_utils.report.markup import (
    Fragment,
    badge,
    box,
    folded,
    grid,
    heading,
    image,
    join,
    labelled,
    note,
    tag,
)
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.verdict.cause import Diagnosis
from enabler_utils.verdict.checks import Check, StageResult, Verdict
from enabler_utils.verdict.judgement import Judgement
from enabler_utils.verdict.records import CauseRecord
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.sweep import Sweep

_MAX_DETAILED, _MAX_THUMBNAILS, _THUMBNAIL = 12, 8, (200, 120)


def comparison_view(comparison: Comparison) -> Fragment:
    return Fragment(verdict_view(comparison).content + evidence_view(comparison).content, comparison.title)


def judgement_view(judgement: Judgement) -> Fragment:
    main = judgement.main
    assert main
    others = (
        folded(join([badge(c.verdict), " ", c.label]), comparison_view(c).content)
        for c in judgement.comparisons
        if c is not main
    )
    return Fragment(verdict_view(main, judgement).content + evidence_view(main).content + join(others), main.title)


def verdict_view(comparison: Comparison, whole: Judgement | None = None) -> Fragment:
    result: Any = (whole or comparison).as_dict()
    return Fragment(sections.verdict(result) + sections.matrix(result) + _failures(comparison.probes))


def evidence_view(comparison: Comparison) -> Fragment:
    result = comparison.as_dict()
    detailed = [comparison[probe["name"]] for probe in wording.gravest_probes(result["probes"], _MAX_DETAILED)]
    by_probe = [folded(join([badge(c.verdict), " ", c.probe.name]), _findings(c)) for c in detailed]
    parts = [
        folded(
            "Answers", sections.answers(wording.runners(result), result["probes"]), shown=len(result["probes"]) <= 6
        ),
        folded("Every stage, probe by probe", *by_probe, note(wording.left_out(len(detailed), len(result["probes"])))),
        folded("What ran", sections.provenance(result)),
    ]
    return Fragment(join(parts))


def probe_comparison_view(compared: ProbeComparison) -> Fragment:
    runners = {"reference": compared.reference.runner, "candidate": compared.candidate.runner}
    parts = [
        box(compared.verdict, tag("b", f"{compared.probe.name}: {compared.verdict}"), note(compared.blocker)),
        box("info", f"Accepted: {compared.accepted}") if compared.accepted else None,
        labelled("warning", "Warning", compared.warnings),
        _conversation(compared.probe),
        _findings(compared),
        sections.answers(runners, [compared.as_dict()]),
        _failures([compared]),
    ]
    return Fragment(join(parts), f"{compared.probe.name}: {compared.verdict}")


def _findings(compared: ProbeComparison) -> Markup:
    return sections.stages([result.as_dict() for result in compared.stages]) + join(map(_diagnosis, compared.stages))


def _diagnosis(result: StageResult) -> Markup:
    if not (found := result.diagnosis):
        return Markup()
    named = wording.cause_facts(_record(found), [*map(_record, found.also)])
    opening = {"Stage": result.stage.value} | ({"Layer": found.descent.account} if found.descent else {})
    return sections.diagnosis(opening | named) + sections.other_causes(
        wording.other_causes(found.ruled_out, dict(found.untested))
    )


def _record(found: Diagnosis) -> CauseRecord:
    return {"cause": found.cause, "evidence": found.evidence, "residual": found.residual, "fix": found.fix}


def _failures(probes: Sequence[ProbeComparison]) -> Markup:
    """Each distinct failure once: a model that cannot be loaded fails every probe alike."""
    found: dict[tuple[str, str], Markup] = {}
    for compared in probes:
        for trace in (compared.reference, compared.candidate, *(result.trace for result in compared.stages)):
            if trace and (failure := trace.failure) and (trace.runner, failure.message) not in found:
                title = f"{trace.runner} failed on {compared.probe.name} ({failure.kind}): message and log"
                logs = [tag("pre", text) for text in (failure.message, failure.log[-2000:]) if text]
                found[trace.runner, failure.message] = folded(title, *logs, shown=not found)
    return join(list(found.values())[:_MAX_DETAILED])


def stage_view(result: StageResult) -> Fragment:
    origin = {"own": ", by an error of its own", "inherited": ", inherited from an earlier stage"}
    title = f"{result.stage}: {result.verdict.replace('_', ' ')}{origin.get(result.origin or '', '')}"
    context = [f"Probe {result.trace.probe}" if result.trace else "", result.harmless]
    parts = [box(result.verdict, tag("b", title), note(", ".join(filter(None, context)))), _diagnosis(result)]
    parts.append(_checks(result.checks))
    if result.isolated:
        parts += [heading("With the reference's tensors fed at earlier stages"), _checks(result.isolated.checks)]
    return Fragment(join(parts), title)


def _checks(checks: Sequence[Check]) -> Markup:
    columns: dict[str, list[object]] = {
        "turn": [check.turn + 1 for check in checks] if any(check.turn for check in checks) else [],
        "check": [check.name.split("/", 1)[-1] for check in checks],
        "verdict": [badge(check.verdict) for check in checks],
        "error": [_figure(check.error) for check in checks],
        "noise": [_figure(check.noise) for check in checks],
        "tolerance": [_figure(check.tolerance) for check in checks],
        "would pass at": [_figure(_passing_tolerance(check)) for check in checks],
        "observed": [check.detail for check in checks],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return grid(list(filled), zip(*filled.values(), strict=True))


def _figure(value: float | None) -> Markup | None:
    return None if value is None else tag("span", wording.number(value), class_="ve-unbroken")


def _passing_tolerance(check: Check) -> float | None:
    """The error, rounded up to two digits."""
    if check.verdict is not Verdict.DIVERGED or not (check.tolerance or 0) < (error := check.error or 0) < math.inf:
        return None
    unit = 10.0 ** (math.floor(math.log10(error)) - 1)
    return math.ceil(error / unit) * unit


def trace_view(trace: Trace) -> Fragment:
    rows = [
        (index + 1, name, array.shape, turn.origins[name].dtype if name in turn.origins else "")
        for index, turn in enumerate(trace.turns)
        for name, array in turn.tensors.items()
    ]
    title = f"{trace.runner} on {trace.probe}" + (f": {trace.failure.message}" if trace.failure else "")
    return Fragment(heading(title) + grid(("turn", "tensor", "shape", "seen as"), rows), title)


def sweep_view(sweep: Sweep) -> Fragment:
    title = f"{sweep.reference} against {sweep.candidate}: {sweep.verdict}."
    return Fragment(box(sweep.verdict, tag("b", title), " ", sweep.summary, *map(note, sweep.notes)), title)


def probe_view(probe: Probe) -> Fragment:
    return Fragment(tag("div", heading(probe.name), _conversation(probe), class_="ve-probe"), probe.name)


def _conversation(probe: Probe) -> Markup:
    drawn = probe.media[:_MAX_THUMBNAILS]

    def shown(message: Message, with_role: bool) -> list[Any]:
        parts = [_words(p) if isinstance(p, str) or p not in drawn else _thumbnails(p) for p in message.parts]
        fields = [tag("small", wording.plain(json.dumps(message.fields, ensure_ascii=False), 300), " ")]
        return [*[tag("b", f"{message.role}: ")] * with_role, *parts, *fields * bool(message.fields)]

    turns = [
        join(
            [
                *(tag("div", *shown(message, True)) for message in turn.earlier),
                tag(
                    "div",
                    *shown(turn.messages[-1], bool(turn.earlier)),
                    tag("small", f"(up to {wording.counted(turn.max_new_tokens, 'token')})"),
                ),
            ]
        )
        for turn in probe.turns
    ]
    settings = [
        ("one chat" if probe.chat else "separate requests") if len(turns) > 1 else "",
        f"{probe.num_beams} beams" if probe.num_beams > 1 else "",
        f"repetition penalty {probe.repetition_penalty}" if probe.repetition_penalty else "",
        f"stop ids {list(probe.stop_ids)}" if probe.stop_ids else "",
        f"the template gets {', '.join(probe.template_arguments)}" if probe.template_arguments else "",
    ]
    return join([*turns, note(", ".join(filter(None, settings)))])


def _words(part: Part) -> str:
    return f"“{wording.plain(part, 600)}” " if isinstance(part, str) else f"[{part.name}] "


def _thumbnails(medium: Picture | Video) -> Markup:
    if isinstance(medium, Picture):
        return _thumbnail(medium.name, medium.decode())
    frames = medium.frames()
    chosen = dict.fromkeys((0, len(frames) // 2, len(frames) - 1))
    shown = [_thumbnail(f"{medium.name}, frame {index}", frames[index]) for index in chosen]
    return join([*shown, tag("small", f"({wording.counted(len(frames), 'frame')}, {medium.fps:.3g} per second) ")])


def _thumbnail(name: str, pixels: np.ndarray) -> Markup:
    small, encoded = Image.fromarray(pixels), io.BytesIO()
    description = f"{name}, {small.width}x{small.height}"
    small.thumbnail(_THUMBNAIL)
    small.save(encoded, "JPEG", quality=80)
    return tag("span", image(encoded.getvalue(), "image/jpeg", description), title=description)
