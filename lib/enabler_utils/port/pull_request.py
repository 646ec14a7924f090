"""The text of the pull request: the checkout's own template, filled with what was measured."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

from rapidfuzz.distance import Indel

from enabler_utils.core.jobs.connection import Connection, NoReply
from enabler_utils.core.jobs.processes import heartbeat
from enabler_utils.core.store.edits import write_editable
from enabler_utils.models.declarations import inspect_ir
from enabler_utils.models.export import exported_by_optimum
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.analysis.markdown import code, table, text
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.family import why_not_paged
from enabler_utils.port.shipped import ENGINE_PATCH
from enabler_utils.port.speed import NEW_TOKENS, SIDE, MeasureSpeed
from enabler_utils.runners.genai_build import GenAIBuild
from enabler_utils.verdict.records import ComparisonRecord

PULL_REQUEST = "genai-pull-request.md"
TEMPLATE = ".github/pull_request_template.md"
_HEADING = "## Description\n"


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


def _rows(comparisons: Sequence[ComparisonRecord]) -> Iterator[list[str]]:
    for one in comparisons:
        given = (probe["answers"] for probe in one["probes"])
        turns = (pair for answers in given for pair in zip(answers["reference"], answers["candidate"], strict=False))
        if scores := [Indel.normalized_similarity(a, b) for a, b in turns if a is not None and b is not None]:
            probes = f"{one['probes'][0]['name']} and {len(one['probes']) - 1} more"
            sides = (probes, one["reference"], one["provenance"]["candidate"].get("backend", ""))
            equal = f"{scores.count(1)} of {len(scores)}"
            yield [*map(text, sides), one["verdict"], equal, f"{mean(scores):.4f}"]


def write_pull_request(
    checkout: Checkout,
    export: ModelFiles,
    model: str,
    comparisons: Sequence[ComparisonRecord],
    speed: str,
    changed: Sequence[str],
    folder: Path,
) -> Path:
    """`changed` are the files of the diff. Boxes about the ticket and the guidelines are the author's to tick."""
    reason = why_not_paged(export)
    blocks = [
        f"Adds {code(export.model_type)} to VLMPipeline. It was checked on {text(model)}.",
        f"The model requires SDPA. {reason}" if reason else "",
        f"It depends on the changes to the engine in {code(ENGINE_PATCH)}." * (folder / ENGINE_PATCH).is_file(),
        "" if exported_by_optimum(export) else f"### Export\n\n{what_optimum_needs(export)}",
        "### Accuracy",
        "The inputs and outputs of each sub-model were compared in f32. Similarity is that of the answers' characters, "
        "and not who-what-benchmark's score.",
        table(["Probes", "Reference", "Attention", "Verdict", "Equal answers", "Similarity"], _rows(comparisons)),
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
