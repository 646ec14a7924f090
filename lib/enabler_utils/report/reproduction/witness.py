"""What a script looks at to see a fault. It has no traces, so it watches one thing, in the last turn."""

from dataclasses import dataclass, replace

import numpy as np

from enabler_utils.core.ir.parts import LOGITS
from enabler_utils.report.reproduction.shrinking import failing_turn
from enabler_utils.runners.traces.assembly import INPUTS_EMBEDS, PIXELS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.stages.lm_inputs import POSITIONS
from enabler_utils.verdict.stages.processor import level_size

_ROUNDING_LEVELS = 2.01  # by which two correct resizes differ


@dataclass(frozen=True)
class Witness:
    kind: str  # the script's template has a branch for each
    words: str
    tap: tuple[str, str] | None = None  # the sub-model and the tensor at which GenAI is watched
    limit: float = 0
    only_end: bool = False  # one side takes the earlier rows from a cache


def witnesses(comparison: Comparison, compared: ProbeComparison) -> list[Witness]:
    """Those that differ in the traces, the nearest to the fault first."""
    first, index = compared.first_divergence, failing_turn(compared)
    assert first
    if any(trace.failure and len(trace.turns) == index + 1 for trace in (compared.reference, compared.candidate)):
        return [Witness("error", "whether the request raises")]
    runners = (comparison.reference, comparison.candidate)
    turns = [trace.turns[index] for trace in (compared.reference, compared.candidate)]
    in_genai = [turn for turn, runner in zip(turns, runners, strict=True) if runner.kind.uses_genai_build]
    cached = any(turn.offset for turn in turns)
    one_beam, both_ir = not compared.probe.has_beams, all(runner.kind.runs_ir for runner in runners)

    def watching(key: str, witness: Witness) -> list[Witness]:
        if not all(key in turn.origins for turn in turns):
            return []
        part, _, name = (in_genai[0].origins[key].label if in_genai else LOGITS).split(".")[:3]
        partial = any(turn.origins[key].fresh_rows < len(turn.tensors[key]) for turn in turns)
        return [replace(witness, tap=(part, name) if in_genai else None, only_end=witness.only_end or partial)]

    def limit(stage: Stage) -> float:
        return max(check.tolerance or comparison.tolerance.limit for check in compared[stage].checks)

    def fails(key: str) -> bool:
        return any(check.name == key and not check.verdict.passes for check in compared[Stage.LM_INPUTS].checks)

    found = []
    if first.stage is Stage.TOKENS:
        found += watching(PROMPT_IDS, Witness("ids", "the token ids of the prompt"))
    if first.stage is Stage.PROCESSOR:
        if index == 0 and turns[0].prefill_rows != turns[1].prefill_rows:
            found.append(Witness("length", "the number of tokens in the prompt"))
        if all(PIXELS in turn.tensors for turn in turns):
            level = float(level_size(comparison.reference.files).min())
            theirs, ours = (turn.tensors[PIXELS] for turn in turns)
            largest = float(np.abs(ours - theirs).max()) if theirs.shape == ours.shape else np.inf
            allowed = _ROUNDING_LEVELS * level if not largest <= _ROUNDING_LEVELS * level else largest / 2
            found += watching(PIXELS, Witness("pixels", "the pixels that the vision model gets", limit=allowed))
    if both_ir and one_beam:
        positions = Witness("position_ids", "the language model's position_ids", only_end=cached)
        embeds = Witness("inputs_embeds", "the language model's inputs_embeds", None, limit(Stage.LM_INPUTS), cached)
        for key, witness in ((INPUTS_EMBEDS, embeds), (POSITIONS, positions)):
            found += watching(key, witness) if fails(key) else []
    if compared[Stage.LOGITS].diverged and (one_beam or not in_genai):
        found += watching("logits/values", Witness("logits", "the logits", None, limit(Stage.LOGITS), True))
    if turns[0].text != turns[1].text:
        found.append(Witness("answer", "the answer"))
    return found
