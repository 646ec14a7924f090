"""How each object of a result shows itself: in a notebook, a page or a terminal."""

import io
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image

from enabler_utils.diagnosis.defaults import DeploymentFindings
from enabler_utils.probes.probe import Message, Part, Picture, Probe, Video
from enabler_utils.report import sections, wording
from enabler_utils.report.html import image, join, tag
from enabler_utils.report.markup import (
    Fragment,
    badge,
    bold,
    box,
    folded,
    grid,
    heading,
    labelled,
    line,
    lines,
    note,
    stack,
    unbroken,
    verbatim,
)
from enabler_utils.report.wording import counted, number, plain
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Check, StageResult, Verdict
from enabler_utils.verdict.judgement import Judgement
from enabler_utils.verdict.precision.audit import PrecisionAudit, listed
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.sweep import Sweep

_MAX_FAILURES, _MAX_ANSWERS, _MAX_THUMBNAILS, _THUMBNAIL = 12, 6, 8, (200, 120)


@singledispatch
def view(result: object) -> Fragment:
    """How a result looks. A package above this one adds its own with `@view.register`."""
    raise TypeError(f"{type(result).__name__} has no view")


@view.register
def comparison_view(comparison: Comparison, whole: Judgement | None = None, plot: Markup | None = None) -> Fragment:
    """With `whole`, it stands under the verdict of its whole plan."""
    result: Any = (whole or comparison).as_dict()
    return stack(
        sections.verdict(result),
        plot,
        sections.by_stage(result),
        _failures(comparison.probes),
        sections.details(result, answers_shown=len(comparison.probes) <= _MAX_ANSWERS),
        sections.reach(result["coverage"], result["tolerance"]) if whole else sections.reach_in_a_step(result),
    )


@view.register
def judgement_view(judgement: Judgement, plot: Markup | None = None) -> Fragment:
    if (main := judgement.main) is None:
        return box(judgement.verdict, lines(bold(judgement.verdict), *judgement.reasons))
    shown = comparison_view(main, judgement, plot)
    for one in (one for one in judgement.comparisons if one is not main):
        title = f"{wording.purpose(record := one.as_dict())}. {wording.headline(record)}."
        shown += Fragment(folded(line(badge(one.verdict), " ", title), comparison_view(one)).content, line(title).text)
    return shown


@view.register
def _probe_comparison_view(compared: ProbeComparison) -> Fragment:
    record, runners = compared.as_dict(), {side: getattr(compared, side).runner for side in ("reference", "candidate")}
    return stack(
        box(compared.verdict, lines(bold(f"{compared.probe.name}: {compared.verdict}"), compared.blocker)),
        labelled("info", "Accepted", filter(None, [compared.accepted])),
        sections.warnings(compared.warnings),
        _conversation(compared.probe),
        sections.stages(record),
        *map(_diagnosis, compared.stages),
        sections.answers(runners, [record]),
        _failures([compared]),
    )


def _diagnosis(result: StageResult) -> Fragment:
    if not (found := result.diagnosis):
        return Fragment()
    first, *also = (vars(one) for one in (found, *found.also))
    named = {"Stage": result.stage.value, "Layer": found.descent.account if found.descent else ""}
    return sections.diagnosis(named | wording.cause_facts(first, also)) + sections.other_causes(  # type: ignore[arg-type]
        found.ruled_out, dict(found.untested)
    )


def _failures(probes: Sequence[ProbeComparison]) -> Markup:
    """Each distinct failure once: a model that cannot be loaded fails every probe alike."""
    found: dict[tuple[str, str], Fragment] = {}
    for compared in probes:
        for trace in (compared.reference, compared.candidate, *(result.trace for result in compared.stages)):
            if trace and (failure := trace.failure) and (trace.runner, failure.message) not in found:
                title = f"{trace.runner} failed on {compared.probe.name} ({failure.kind}): message and log"
                logs = [verbatim(text) for text in (failure.message[:2000], failure.log[-2000:]) if text]
                found[trace.runner, failure.message] = folded(title, *logs, shown=not found)
    return join(list(found.values())[:_MAX_FAILURES])


@view.register
def _stage_view(result: StageResult) -> Fragment:
    origin = {"own": ", by an error of its own", "inherited": ", inherited from an earlier stage"}
    title = f"{result.stage}: {result.verdict.replace('_', ' ')}{origin.get(result.origin or '', '')}"
    context = ", ".join(filter(None, [f"Probe {result.trace.probe}" if result.trace else "", result.harmless]))
    shown = stack(box(result.verdict, lines(bold(title), note(context))), _diagnosis(result), _checks(result.checks))
    if result.isolated:
        shown += heading("With the reference's tensors fed at earlier stages") + _checks(result.isolated.checks)
    return shown


def _checks(checks: Sequence[Check]) -> Fragment:
    return sections.filled(
        {
            "turn": [check.turn + 1 for check in checks] if any(check.turn for check in checks) else [],
            "check": [check.name.split("/", 1)[-1] for check in checks],
            "verdict": [badge(check.verdict) for check in checks],
            "error": [unbroken(number(check.error)) for check in checks],
            "limit": [unbroken(number(check.tolerance)) for check in checks],
            "noise": [unbroken(number(check.noise)) for check in checks],
            "would pass at": [unbroken(number(_passing_tolerance(check))) for check in checks],
            "observed": [check.detail for check in checks],
        }
    )


def _passing_tolerance(check: Check) -> float | None:
    """The error, rounded up to two digits."""
    if check.verdict is not Verdict.DIVERGED or not (check.tolerance or 0) < (error := check.error or 0) < math.inf:
        return None
    unit = 10.0 ** (math.floor(math.log10(error)) - 1)
    return math.ceil(error / unit) * unit


@view.register
def _trace_view(trace: Trace) -> Fragment:
    rows = [
        (index + 1, name, array.shape, turn.origins[name].dtype if name in turn.origins else "")
        for index, turn in enumerate(trace.turns)
        for name, array in turn.tensors.items()
    ]
    title = f"{trace.runner} on {trace.probe}" + (f": {trace.failure.message}" if trace.failure else "")
    return heading(title) + grid(("turn", "tensor", "shape", "seen as"), rows)


@view.register
def _sweep_view(sweep: Sweep) -> Fragment:
    title = bold(f"Image sizes, {sweep.reference} against {sweep.candidate}: {sweep.verdict}.")
    return box(sweep.verdict, lines(line(title, " ", sweep.summary), *map(note, sweep.notes)))


@view.register
def _precision_view(audit: PrecisionAudit) -> Fragment:
    stored = _merged(
        (
            sub.runner,
            sub.part,
            sub.declared,
            sub.weight_format,
            listed({dtype: f"{size:,}" for dtype, size in sub.constant_bytes.items()}),
            listed({kind: count for kind, count in sub.conversions.items() if "16" in kind}),
            listed(sub.runtime_options),
        )
        for sub in audit.sub_models
    )
    settings = _merged(
        (sub.part, sub.runner, listed(sub.in_force or sub.requested), "read back" if sub.in_force else "asked for")
        for sub in audit.sub_models
    )
    seen = _merged(
        (s.runner, s.stage, ", ".join(s.dtypes), "" if s.peak is None else f"{s.peak:.3g}") for s in audit.stages
    )
    header = ("runners", "sub-model", "declared", "weights", "bytes of constants", "16-bit casts", "IR's options")
    return stack(
        labelled("failed", "Problem", audit.problems),
        sections.warnings(audit.warnings),
        grid(header, stored),
        grid(("sub-models", "runner", "settings", "source"), settings),
        grid(("runners", "stage", "types seen", "largest value"), seen),
    )


def _merged(rows: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Rows that differ only in their first cell, as one."""
    firsts = defaultdict(list)
    for first, *rest in rows:
        firsts[tuple(rest)].append(first)
    return [(", ".join(names), *rest) for rest, names in firsts.items()]


@view.register
def _defaults_view(found: DeploymentFindings) -> Fragment:
    stages = (Stage.PROCESSOR, Stage.VISION, Stage.LM_INPUTS, Stage.LOGITS)
    rows = [
        (t.label, *(number(t.errors.get(s)) for s in stages), number(t.effect), t.failure or t.answers_changed)
        for t in found.trials
    ]
    header = ("run", *stages, "effect of this setting", "answers changed")
    return labelled("info", "With the device's defaults", [found.answer]) + grid(header, rows)


@view.register
def probe_view(probe: Probe) -> Fragment:
    said = lines(*(f"{probe.name}: {plain(turn, 200)}" for turn in probe.turns))
    return Fragment(tag("div", heading(probe.name), _conversation(probe), class_="ve-probe"), said.text)


@view.register
def _medium_view(medium: Picture | Video) -> Fragment:
    name = "{}, {}x{}".format(medium.name, *medium.size)
    return line(_thumbnails(medium), name)


def _conversation(probe: Probe) -> Markup:
    drawn = probe.media[:_MAX_THUMBNAILS]

    def shown(message: Message, with_role: bool, *after: object) -> Markup:
        parts = [_words(p) if isinstance(p, str) or p not in drawn else _thumbnails(p) for p in message.parts]
        if message.fields:
            parts.append(tag("small", plain(json.dumps(message.fields, ensure_ascii=False), 300), " "))
        return tag("div", tag("b", f"{message.role}: ") if with_role else None, *parts, *after)

    said = []
    for turn in probe.turns:
        length = tag("small", f"(up to {counted(turn.max_new_tokens, 'token')})")
        said += [*(shown(one, True) for one in turn.earlier), shown(turn.messages[-1], bool(turn.earlier), length)]
    settings = [
        ("one chat" if probe.chat else "separate requests") if len(probe.turns) > 1 else "",
        f"{probe.num_beams} beams" if probe.has_beams else "",
        f"repetition penalty {probe.repetition_penalty}" if probe.repetition_penalty else "",
        f"stop ids {list(probe.stop_ids)}" if probe.stop_ids else "",
        f"the template gets {', '.join(probe.template_arguments)}" if probe.template_arguments else "",
    ]
    return join([*said, note(", ".join(filter(None, settings)))])


def _words(part: Part) -> str:
    return f"“{plain(part, 600)}” " if isinstance(part, str) else f"[{part.name}] "


def _thumbnails(medium: Picture | Video) -> Markup:
    if isinstance(medium, Picture):
        return _thumbnail(medium.name, medium.decode())
    frames = medium.frames()
    chosen = dict.fromkeys((0, len(frames) // 2, len(frames) - 1))
    shown = [_thumbnail(f"{medium.name}, frame {index}", frames[index]) for index in chosen]
    return join([*shown, tag("small", f"({counted(len(frames), 'frame')}, {medium.fps:.3g} per second) ")])


def _thumbnail(name: str, pixels: np.ndarray) -> Markup:
    small, encoded = Image.fromarray(pixels), io.BytesIO()
    description = f"{name}, {small.width}x{small.height}"
    small.thumbnail(_THUMBNAIL)
    small.save(encoded, "JPEG", quality=80)
    return tag("span", image(encoded.getvalue(), "image/jpeg", description), title=description)
