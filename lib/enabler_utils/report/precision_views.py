"""How the precision audit and the trial of deployment settings show themselves."""

from collections import defaultdict
from collections.abc import Iterable

from enabler_utils.diagnosis.defaults import DeploymentFindings
from enabler_utils.report.markup import Fragment, box, grid, labelled, tag
from enabler_utils.report.wording import number
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.precision.audit import PrecisionAudit, listed

_FLOAT_STAGES = (Stage.PROCESSOR, Stage.VISION, Stage.LM_INPUTS, Stage.LOGITS)


def audit_view(audit: PrecisionAudit) -> Fragment:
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
    return Fragment(
        labelled("failed", "Problem", audit.problems)
        + labelled("warning", "Warning", audit.warnings)
        + grid(header, stored)
        + grid(("sub-models", "runner", "settings", "source"), settings)
        + grid(("runners", "stage", "types seen", "largest value"), seen),
        f"Precision audit: {'passed' if audit.passed else 'failed'}",
    )


def _merged(rows: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Rows that differ only in their first cell, as one."""
    firsts = defaultdict(list)
    for first, *rest in rows:
        firsts[tuple(rest)].append(first)
    return [(", ".join(names), *rest) for rest, names in firsts.items()]


def deployment_view(found: DeploymentFindings) -> Fragment:
    rows = [
        (t.label, *(number(t.errors.get(s)) for s in _FLOAT_STAGES), number(t.effect), t.failure or t.answers_changed)
        for t in found.trials
    ]
    header = ("run", *_FLOAT_STAGES, "effect of this setting", "answers changed")
    answer = box("info", tag("b", "Compression, runtime setting or bug? "), found.answer)
    return Fragment(answer + grid(header, rows), found.answer)
