"""A comparison as plain text."""

from typing import Any, cast

from enabler_utils.report import wording
from enabler_utils.verdict.cause import UNKNOWN
from enabler_utils.verdict.records import ComparisonRecord

_MAX_PROBES = 10


def describe(result: ComparisonRecord) -> str:
    lines = [f"{wording.scope(result)}", ""]
    for stage in result["stages"]:
        lines.append(f"  {stage['stage']:<11}{wording.verdict_word(stage):<13}{_line(stage['detail'], 200)}")
        if noise := wording.noise(stage):
            lines[-1] += f" ({noise})"
    probes = wording.gravest_probes(result["probes"], _MAX_PROBES)
    for probe in probes:
        accepted = f" (accepted: {_line(probe['accepted'])})" if probe["accepted"] else ""
        lines += ["", f"  {_line(probe['name'])}: {probe['verdict']}{accepted}"]
        for side, texts in probe["answers"].items():
            lines += [
                f"    {wording.runners(result)[side]:<16}{_line(repr(text), 400)}" for text in texts if text is not None
            ]
    if omitted := wording.left_out(len(probes), len(result["probes"])):
        lines += ["", f"  {omitted}"]
    lines += ["", *(f"WARNING: {_line(warning)}" for warning in result["warnings"]), wording.headline(result)]
    if result["blocker"]:
        lines.append(f"  {_line(result['blocker'])}")
    if first := result["first_divergence"]:
        lines += [f"  {name}: {_line(text)}" for name, text in wording.divergence_facts(first).items()]
        if first["cause"] == UNKNOWN:  # a terminal has no fold, and what was ruled out can wait for the page
            lines += [f"  {_line(text)}" for text in wording.other_causes([], first.get("untested", {}))]
    for fault in wording.further_faults(result):
        lines.append(_line(f"Also at {fault.stage}, on {fault.probe}: {fault.cause}: {fault.observed}"))
        lines += [f"  Fix: {_line(fault.fix)}"] * bool(fault.fix)
    lines += map(_line, wording.elsewhere(result))
    if deployed := cast(dict[str, Any], result).get("deployment"):  # `compare` adds it for deployment_defaults
        lines += ["", f"With the device's defaults: {_line(deployed['answer'])}"]
    lines += ["", *(f"{name}: {_line(text)}" for name, text in wording.reach(result).items())]
    return "\n".join(map(wording.plain, lines))


def _line(text: str, limit: int = 1500) -> str:
    """A line break in a model's text must not start what looks like a line of ours."""
    return wording.plain(text, limit).replace("\n", "\\n")
