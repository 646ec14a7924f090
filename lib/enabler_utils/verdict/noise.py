"""How far float rounding alone moves a stage of the reference.

PyTorch runs again in float64, which shows how far its own float32 result is from the exact one. Any reference also runs
again with its input changed in the last bit, so that many roundings fall anew. Only the reference is measured. A faulty
candidate, such as one that rounds to 16 bits, would show a large noise and so excuse itself.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from enabler_utils.runners.bench import Bench, Substitution
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.assembly import FED_IDS, INPUTS_EMBEDS, PIXELS
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import StageResult, Verdict
from enabler_utils.verdict.evidence import Evidence, Noise
from enabler_utils.verdict.measures import row_errors
from enabler_utils.verdict.results import ProbeComparison
from enabler_utils.verdict.tolerance import Tolerance

_INPUT_OF = {Stage.VISION: PIXELS, Stage.LOGITS: INPUTS_EMBEDS}  # the other stages compute nothing in floats
_EXACT, _JITTERS = 0, (1, 2, 3, 4)  # the samples, each with its seed
_SAMPLE_SPREAD = 4  # how much larger than the first sample a later one may well be


def with_noise(
    bench: Bench,
    reference: Runner,
    compared: ProbeComparison,
    tolerance: Tolerance,
    judged: Callable[[Evidence], ProbeComparison],
) -> ProbeComparison:
    """Judged again, with the noise of each stage whose error might be noise. A probe that passes costs nothing."""
    for stage in _INPUT_OF:
        for seed in _JITTERS if reference.kind.runs_ir else (_EXACT, *_JITTERS):
            if compared[stage] not in compared.faults or not _may_be_noise(compared[stage].alone, tolerance):
                break
            known = compared.evidence.noise
            # A row that moves further has taken another path, as when a position falls into the next bucket.
            larger = {
                place: np.maximum(np.where(rows <= tolerance.most_noise, rows, 0), known.get(place, 0))
                for place, rows in _sample(bench, reference, compared, stage, seed).items()
            }
            compared = judged(replace(compared.evidence, noise={**known, **larger}))
    return compared


def _may_be_noise(result: StageResult, tolerance: Tolerance) -> bool:
    failed = [check for check in result.checks if check.verdict is Verdict.DIVERGED]
    return all(
        check.error is not None
        and check.error <= tolerance.ceiling
        and (check.noise is None or check.error <= _SAMPLE_SPREAD * tolerance.noise_factor * check.noise)
        for check in failed
    )


def _sample(bench: Bench, reference: Runner, compared: ProbeComparison, stage: Stage, seed: int) -> Noise:
    wanted, probe = compared.reference, compared.probe
    keys = tuple(_INPUT_OF.values()) if seed == _EXACT else (_INPUT_OF[stage],)  # one exact pass serves both stages
    fed = Substitution(wanted, wanted, keys, jitter=seed)
    forced = not probe.has_beams and all(turn.ids for turn in wanted.turns)
    again = bench.trace(replace(reference, float64=seed == _EXACT), probe, wanted, forced, fed)
    if again.failure or (stage is Stage.LOGITS and not _fed_alike(wanted, again)):
        return {}
    pairs = {
        (index, key): (theirs.tensors[key], ours.tensors[key])
        for index, (theirs, ours) in enumerate(zip(wanted.turns, again.turns, strict=True))
        for key in theirs.names(stage)
        if key in ours.tensors
    }
    return {place: row_errors(a, b) for place, (a, b) in pairs.items() if a.shape == b.shape and a.dtype.kind == "f"}


def _fed_alike(first: Trace, second: Trace) -> bool:
    """Beams cannot be forced, and rows of other tokens are no measure of noise."""
    turns = zip(first.turns, second.turns, strict=True)
    return all(np.array_equal(a.tensors.get(FED_IDS, []), b.tensors.get(FED_IDS, [])) for a, b in turns)
