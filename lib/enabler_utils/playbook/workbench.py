"""From a result to its arrays."""

from typing import NamedTuple

import numpy as np

from enabler_utils.core.jobs.connection import NoReply
from enabler_utils.diagnosis.layers.descent import ROLES
from enabler_utils.diagnosis.layers.sides import CannotReplay, Sides, open_sides
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.report.parts import comparison_of
from enabler_utils.runners.bench import Bench, WorkerFailed
from enabler_utils.runners.traces.assembly import INPUTS_EMBEDS, PIXELS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.stages.lm_inputs import POSITIONS, comparable_positions
from enabler_utils.verdict.stages.tokens import comparable_ids
from enabler_utils.verdict.stages.vision import is_final

_MAIN_TENSOR = {
    Stage.TOKENS: PROMPT_IDS,
    Stage.PROCESSOR: PIXELS,
    Stage.PLACEMENT: PROMPT_IDS,
    Stage.LM_INPUTS: INPUTS_EMBEDS,
    Stage.LOGITS: "logits/values",
    Stage.GENERATION: "generation/ids",
}


class Arrays(NamedTuple):
    reference: np.ndarray
    candidate: np.ndarray

    def __repr__(self) -> str:
        return "Arrays(" + ", ".join(f"{side}={a.dtype}{list(a.shape)}" for side, a in self._asdict().items()) + ")"


def arrays(comparison: object, name: str, *, probe: str | None = None, turn: int = 0, isolated: bool = False) -> Arrays:
    """Both sides' arrays in any result, as they were compared. `name` is a stage, a tensor, or a module's path.

    Without `probe`, it is the one that diverges first. With `isolated`, the candidate had the reference's tensors
    fed at the earlier stages, where that was done. A layer is always fed the reference's input.
    """
    comparison = comparison_of(comparison, probe)
    compared = _probe(comparison, probe, turn)
    pairs = {stage: _pair(comparison, compared, stage, turn, isolated) for stage in Stage}
    tensors = {key: pair for stage, pair in pairs.items() if pair for key in pair.shared(stage)}
    main = {**_MAIN_TENSOR, Stage.VISION: next(filter(is_final, tensors), "")}
    stages = {stage.value: main[stage] for stage in Stage if main[stage] in tensors}
    if name == Stage.PLACEMENT and name in stages:
        pair = tensors[PROMPT_IDS]
        return Arrays(*(np.flatnonzero(ids == pair.files.image_token_id) for ids in pair.get(PROMPT_IDS)))
    if (key := stages.get(name, name)) in tensors:
        return Arrays(*_as_compared(tensors[key], key))
    known = f"Stages: {', '.join(stages) or 'none'}. Tensors: {', '.join(tensors) or 'none'}."
    if name in list(Stage):
        raise BadInput(f"{name} has no arrays on {compared.probe.name}: {compared[name].summary}. {known}")
    try:
        return _of_layer(comparison, compared, name, turn, known)
    except CannotReplay as reason:
        raise BadInput(f"There is no array {name!r}. {known} Layers cannot be opened, because {reason}.") from None
    except (NoReply, WorkerFailed) as error:
        raise Blocked(f"The layers could not be run again: {error}") from error


def _probe(comparison: Comparison, name: str | None, turn: int) -> ProbeComparison:
    compared = comparison[name] if name is not None else comparison.first_diverged or comparison.probes[0]
    if not 0 <= turn < len(compared.probe.turns):
        raise BadInput(f"There is no turn {turn}. Turns are counted from 0 to {len(compared.probe.turns) - 1}.")
    return compared


def _pair(
    comparison: Comparison, compared: ProbeComparison, stage: Stage, turn: int, isolated: bool
) -> TurnPair | None:
    result = compared[stage]
    trace = (result.isolated if isolated and result.isolated else result).trace
    if trace is None or turn >= min(len(trace.turns), len(compared.reference.turns)):
        return None
    return TurnPair(compared.probe, comparison.reference.files, compared.reference, trace, turn)


def _as_compared(pair: TurnPair, key: str) -> tuple[np.ndarray, np.ndarray]:
    if key == PROMPT_IDS:
        return comparable_ids(pair)
    is_lined_up = key == POSITIONS and pair.same_length and pair.is_per_token(key)
    return comparable_positions(pair) if is_lined_up else pair.as_compared(key)


def _of_layer(comparison: Comparison, compared: ProbeComparison, name: str, turn: int, known: str) -> Arrays:
    layers: list[str] = []
    if compared.reference.folder is None:
        raise CannotReplay("the traces are not stored")
    with Bench(compared.reference.folder.parents[1]) as bench:
        for stage, role in ROLES.items():
            if (pair := _pair(comparison, compared, stage, turn, isolated=True)) is None:
                continue
            with open_sides(bench, comparison.reference, comparison.candidate, pair) as sides:
                for part in sides.parts([role]):
                    outer, modules = sides.ask(sides.subject(sides.searched, part), "list_layers")
                    if name in modules:
                        found = _capture(sides, part, name)
                        return found if comparison.candidate.kind.runs_ir else Arrays(*reversed(found))
                    layers += filter(None, outer)
    raise BadInput(
        f"There is no array {name!r}. {known} Layers, and any module inside one: {', '.join(layers) or 'none'}."
    )


def _capture(sides: Sides, part: str, module: str) -> Arrays:
    subject, streams = sides.subject(sides.searched, part), sides.streams(part)
    cuts = sides.ask(subject, "plan_module", module)
    sides.record(sides.source, part, [cut.point for cut in cuts], streams)
    if (found := sides.ask(subject, "capture", cuts, streams)) is None:
        raise Blocked(f"No tensor of the IR has the size of {module}'s output. Try the module around it.")
    return Arrays(*found)
