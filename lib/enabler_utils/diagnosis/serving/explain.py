"""Is asked before any hypothesis, since those could only say what such an error looks like."""

from dataclasses import replace

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Cause
from enabler_utils.diagnosis.serving import adapter, servers, settings
from enabler_utils.verdict.cause import UNKNOWN, Descent, Diagnosis
from enabler_utils.verdict.serving.requests import RESPONSE_FORMAT, SAMPLING

CAUSES = (
    *settings.CAUSES,
    adapter.SCALE,
    adapter.TENSORS,
    *servers.CAUSES,
    Cause(SAMPLING, "The two sides sample from other distributions, though their logits are the same."),
    Cause(RESPONSE_FORMAT, "The answer under a request's schema is not valid."),
)
_NO_LAYER = Descent("No layer was searched, since the fault lies in how the model is served.")


def explain_serving(case: Case) -> Diagnosis | None:
    if case.is_blocked:
        return None
    found = settings.by_undoing(case) or _of_the_runner(case)
    if found is None and case.compared.probe.condition and not case.pair.index:  # or else its earlier requests did it
        found = Diagnosis(UNKNOWN, f"It differs from itself alone on a new pipeline: {case.result.summary}.")
    return found and replace(found, descent=_NO_LAYER)


def _of_the_runner(case: Case) -> Diagnosis | None:
    return (
        servers.of_server(case)
        if case.candidate.kind.remote
        else adapter.of_adapter(case) or servers.of_imitation(case)
    )
