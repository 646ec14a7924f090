"""A comparison as plain text."""

from enabler_utils.report import wording
from enabler_utils.report.wording import Record

_MAX_PROBES = 10


def describe(result: Record) -> str:
    """`result` is `Comparison.as_dict()`."""
    lines = [f"{wording.scope(result)}", ""]
    for stage in result["stages"]:
        lines.append(f"  {stage['stage']:<11}{wording.verdict_word(stage):<13}{_line(stage['detail'], 200)}")
    probes = wording.gravest_probes(result["probes"], _MAX_PROBES)
    for probe in probes:
        accepted = f" (accepted: {_line(probe['accepted'])})" if probe["accepted"] else ""
        lines += ["", f"  {_line(probe['name'])}: {probe['verdict']}{accepted}"]
        for side, texts in probe["answers"].items():
            lines += [f"    {result[side]:<16}{_line(repr(text), 400)}" for text in texts if text is not None]
    if omitted := wording.left_out(len(probes), len(result["probes"])):
        lines += ["", f"  {omitted}"]
    lines += ["", *(f"WARNING: {_line(warning)}" for warning in result["warnings"]), wording.headline(result)]
    if result["blocker"]:
        lines.append(f"  {_line(result['blocker'])}")
    if first := result["first_divergence"]:
        lines += [f"  {name}: {_line(text)}" for name, text in wording.divergence_facts(first).items()]
    for name, stage in wording.further_faults(result):
        lines.append(_line(f"Also at {stage['stage']}, on {name}: {stage['cause'] or 'unknown'}: {stage['detail']}"))
    return "\n".join(map(wording.plain, lines))


def _line(text: str, limit: int = 1500) -> str:
    """A line break in a model's text must not start what looks like a line of ours."""
    return wording.plain(text, limit).replace("\n", "\\n")
