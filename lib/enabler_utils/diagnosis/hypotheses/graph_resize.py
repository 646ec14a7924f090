"""GenAI has two ways to prepare pictures, and only the one inside its graph is wrong."""

import os

import numpy as np

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.runners.traces.assembly import PIXELS
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage

_SWITCH, _OUTSIDE = "VISION_PREPROCESS", "CPP"


def _outside_the_graph(case: Case) -> Trace:
    before, os.environ[_SWITCH] = os.environ.get(_SWITCH), _OUTSIDE
    try:
        return case.run(case.candidate, case.compared.probe, case.compared.reference)
    finally:
        del os.environ[_SWITCH]
        os.environ.update({} if before is None else {_SWITCH: before})


@hypothesis(
    "graph_resize",
    Stage.PROCESSOR,
    prototype="`resize`",
    genai=f"the Interpolate that visual_language/<family>/classes.cpp adds to the graph; or set {_SWITCH}={_OUTSIDE}",
    costly=True,
)
def graph_resize(case: Case) -> Explanation | None:
    if not case.candidate.kind.uses_genai_build or os.environ.get(_SWITCH) == _OUTSIDE or not case.fails(PIXELS):
        return None
    probe, wanted, seen = case.compared.probe, case.compared.reference, case.pair.candidate.tensors[PIXELS]
    plain = case.run(case.candidate, probe, wanted).turns[case.pair.index]
    if not np.array_equal(plain.tensors[PIXELS], seen):  # the switch must be the only change
        return None
    if not (again := case.judged(wanted, _outside_the_graph(case))).verdict.passes:
        return None
    return Explanation(
        f"{case.failed[0].detail}; with {_SWITCH}={_OUTSIDE}, which resizes outside the graph, {again.summary}",
        again.decisive.error or 0.0,
    )
