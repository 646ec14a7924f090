"""Tensors of an adapter that PEFT applies and GenAI does not. They count whether or not this request needs them."""

import re
from collections.abc import Iterator

from enabler_utils.core.words import counted
from enabler_utils.runners.serving import GENAI_TENSORS, PEFT_PREFIX, PEFT_TENSORS
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.audit.findings import some
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.evidence import Apart

ADAPTER_TENSORS = "adapter_tensors"
MERGE = "Merge the adapter with PEFT's merge_and_unload(), save the result into an empty folder, and export that"
_OF_PICTURES = re.compile(r"vis(ion|ual)|projector|connector|merger|resampler|mlp1|vpm|image|img")


def _stage_of(name: str) -> Stage:
    return Stage.VISION if _OF_PICTURES.search(name) else Stage.LM_INPUTS if "embed" in name else Stage.LOGITS


def dropped_tensors(reference: Trace, candidate: Trace, stage: Stage) -> str | None:
    """A sentence on those that act at this stage, if there are any."""
    if GENAI_TENSORS not in candidate.info:
        return None
    dropped = set(reference.info.get(PEFT_TENSORS, ())) - set(candidate.info[GENAI_TENSORS])
    if not (names := sorted(name.removeprefix(PEFT_PREFIX) for name in dropped if _stage_of(name) is stage)):
        return None
    return (
        f"GenAI does not apply {counted(len(names), 'tensor')} of the adapter that PEFT does: {some(names)}. "
        "It applies only those whose name stands in a node of the language model's graph"
    )


def adapter_findings(reference: Trace, candidate: Trace) -> Iterator[Apart]:
    for stage in Stage:
        if said := dropped_tensors(reference, candidate, stage):
            yield Apart(stage, Check(ADAPTER_TENSORS, Verdict.DIVERGED, said), MERGE)
