"""Whether a pull request may be opened, and its text: the checkout's own template, filled with what was measured."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from enabler_utils.core.jobs.connection import Connection, NoReply
from enabler_utils.core.jobs.processes import heartbeat
from enabler_utils.core.store.edits import write_editable
from enabler_utils.errors import Blocked
from enabler_utils.models.declarations import inspect_ir
from enabler_utils.models.export import exported_by_optimum
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.analysis.markdown import code, table, text
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.family import why_not_paged
from enabler_utils.port.in_build import NEW_TOKENS, SIDE, MeasureSpeed
from enabler_utils.port.outcome import Outcome
from enabler_utils.port.shipped import ENGINE_PATCH
from enabler_utils.probes.spans import declared_limits
from enabler_utils.runners.genai_build import GenAIBuild
from enabler_utils.verdict import semantic
from enabler_utils.verdict.audit.coverage import probes_left_out
from enabler_utils.verdict.records import ComparisonRecord

_SUITE = "the gaps of pictures, prompts and further inputs"
_OF_THE_SUITE = {"very-wide", "two-images-different", "chat-three-turns", "two-beams"}
PULL_REQUEST = "genai-pull-request.md"
TEMPLATE = ".github/pull_request_template.md"
_HEADING = "## Description\n"

Similarities = Callable[[list[tuple[str, str]]], list[float]]


@dataclass(frozen=True, kw_only=True)
class Gaps(Outcome):
    title = "Gaps of step 1"
    closed: dict[str, bool]

    def facts(self) -> dict[str, str]:
        return {gap: "closed" if is_closed else "open" for gap, is_closed in self.closed.items()}


def check_gaps(files: ModelFiles, in_genai: Sequence[ComparisonRecord]) -> Gaps:
    """`in_genai` are the comparisons of steps that have passed. A word is at least one token."""
    probes = [probe for comparison in in_genai for probe in comparison["probes"] if not probe["blocker"]]
    names = {probe["name"] for probe in probes}
    longest = max((len(prompt.split()) for probe in probes for prompt in probe["prompts"]), default=0)
    closed = {_SUITE: names | probes_left_out(in_genai) >= _OF_THE_SUITE}
    problems = [f"The full suite closes {_SUITE}, and GenAI has not run it. Set probes to full."] * (not closed[_SUITE])
    for name, limit in declared_limits(files).items():
        closed[name] = name in names or longest > limit
        if not closed[name]:
            problems.append(
                f"The language model changes after {limit} tokens, and no prompt in GenAI was that long ({name}). "
                f"Run the full suite on the twin, or add a prompt of over {limit} words to text_prompts."
            )
    return Gaps(closed=closed, problems=tuple(problems))


def measured_speed(export: ModelFiles, build: GenAIBuild, device: str, folder: Path) -> str:
    log = folder / "logs" / "speed.log"
    try:
        with Connection(log, build.environment(), build.python) as child:
            speed = child.call(MeasureSpeed(export.folder, device), heartbeat(log, "Timing GenAI"), timeout=1800)
    except NoReply:
        return "Not measured: the run failed."
    return (
        f"On {code(device)}, with one {SIDE}x{SIDE} image, {speed.prompt_tokens} prompt tokens and {NEW_TOKENS} new "
        f"ones: {speed.first_token_ms:.0f} ms to the first token, and then {speed.tokens_per_second:.1f} tokens/s."
    )


def what_optimum_needs(export: ModelFiles) -> str:
    parts = (
        f"- {code(f'openvino_{name}_model.xml')}: {', '.join(code(port.name) for port in part.inputs)} to "
        + ", ".join(code(port.name) for port in part.outputs)
        for name, part in inspect_ir(export).items()
    )
    return "\n".join(
        [
            "optimum-intel does not export this model as the port loads it, so GenAI's Python tests cannot cover it "
            f"yet. It needs an export config for {code(export.model_type)} and a class in `MODEL_TYPE_TO_CLS_MAPPING`, "
            "with a stateful language model and these sub-models. `enabler export MODEL DIR` writes them.\n",
            *parts,
        ]
    )


def _row(comparison: ComparisonRecord, similarities: Similarities) -> list[str]:
    probes = comparison["probes"]
    turns = (zip(one["answers"]["reference"], one["answers"]["candidate"], strict=False) for one in probes)
    pairs = [(a.strip(), b.strip()) for turn in turns for a, b in turn if a is not None and b is not None]
    try:
        score = f"{mean(similarities(pairs)):.4f}" if pairs else "no answers"
    except Blocked:
        score = "not measured"
    backend = comparison["provenance"]["candidate"].get("backend")
    sides = (comparison.get("label", ""), f"{probes[0]['name']} and {len(probes) - 1} more", backend or "")
    return [*map(text, sides), comparison["verdict"], f"{sum(a == b for a, b in pairs)} of {len(pairs)}", score]


def write_pull_request(
    checkout: Checkout,
    export: ModelFiles,
    model: str,
    comparisons: Sequence[ComparisonRecord],
    similarities: Similarities,
    speed: str,
    changed: Sequence[str],
    folder: Path,
) -> Path:
    """`changed` are the files of the diff. Boxes about the ticket and the guidelines are the author's to tick."""
    reason, rows = why_not_paged(export), [_row(one, similarities) for one in comparisons]
    blocks = [
        f"Adds {code(export.model_type)} to VLMPipeline. It was checked on {text(model)}.",
        f"The model requires SDPA. {reason}" if reason else "",
        f"It depends on the changes to the engine in {code(ENGINE_PATCH)}." * (folder / ENGINE_PATCH).is_file(),
        "" if exported_by_optimum(export) else f"### Export\n\n{what_optimum_needs(export)}",
        "### Accuracy",
        "The inputs and outputs of each sub-model were compared in f32. Similarity is who-what-benchmark's metric on "
        f"these probes: the mean cosine of the answers under {code(semantic.MODEL)}. "
        "A twin is a tiny copy with random weights.",
        table(["Comparison", "Probes", "Attention", "Verdict", "Equal answers", "Similarity"], rows),
        "### Speed",
        speed,
    ]
    template = re.sub(r"(?s) ?<!--.*?-->", "", (checkout.read(TEMPLATE) or "").replace("\r\n", "\n"))
    template = re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m)^(CVS-###|Fixes #\(issue\))$", "", template)).strip()
    for topic, place in (("Tests have been", "tests/"), ("documentation", "site/docs/")):
        if any(path.startswith(place) for path in changed):
            template = re.sub(rf"(?m)^- \[ \](?=.*{topic})", "- [x]", template)
    before, heading, after = template.partition(_HEADING)
    before, after = (before, after) if heading else ("", template)
    description = "\n\n".join(filter(None, blocks))
    write_editable(folder / PULL_REQUEST, f"{before}{_HEADING}\n{description}\n\n{after.strip()}\n")
    return folder / PULL_REQUEST
