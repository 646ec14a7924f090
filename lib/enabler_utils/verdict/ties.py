"""Proves that rows differ because rounding decided a near tie in the model: PyTorch decides it the other way."""

import math
from collections.abc import Callable
from dataclasses import replace

from enabler_utils.core.words import counted
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.runners.worker.messages import TIES, Tie
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.evidence import Evidence
from enabler_utils.verdict.measures import Measurements
from enabler_utils.verdict.results import ProbeComparison
from enabler_utils.verdict.stages.logits import HIDDEN_STATES

ROUTING_TIE = "routing_tie"
_MOST_TRIES = 16  # each runs both sides again


def past_ties(
    compared: ProbeComparison,
    compare: Callable[[Probe], ProbeComparison],
    judged: Callable[[Evidence], ProbeComparison],
) -> ProbeComparison:
    """A tie stays decided anew only if its token's row, the first that was wrong, is then right."""
    decided, tried = list[Tie](), list[Tie]()
    while len(tried) < _MOST_TRIES:
        place = _first_wrong(compared)
        noted = (Tie(*one) for one in compared.reference.info.get(TIES, ()))
        if not (tie := next((one for one in noted if one.token == place[1] and one not in tried), None)):
            break
        tried.append(tie)
        again = compare(replace(compared.probe, pipeline={**compared.probe.pipeline, TIES: [*decided, tie]}))
        if _first_wrong(again) > place and again.verdict is not Verdict.BLOCKED:
            compared = again
            decided.append(tie)
    if not decided:
        return compared
    detail = (
        f"PyTorch was made to decide {counted(len(decided), 'near tie')} between experts or attended tokens as the "
        f"candidate does, first at token {decided[0].token}"
    )
    evidence, check = compared.evidence, Check("logits/ties", Verdict.CLOSE, detail, harmless=ROUTING_TIE)
    logits = evidence.measured[Stage.LOGITS]
    measured = {**evidence.measured, Stage.LOGITS: Measurements((*logits.all, check), logits.trace)}
    warning = f"On {compared.probe.name}, {detail}. Left alone, it may give another answer."
    return judged(replace(evidence, measured=measured, warnings=(*evidence.warnings, warning)))


def _first_wrong(compared: ProbeComparison) -> tuple[float, float]:
    """The turn, and the token in it."""
    logits = compared[Stage.LOGITS]
    checks = logits.alone.checks if logits in compared.faults else ()
    places = ((one.turn, one.row) for one in checks if one.name.startswith(HIDDEN_STATES) and one.row is not None)
    return min(places, default=(math.inf, math.inf))
