"""GenAI applies an adapter with another scale than PEFT, or leaves some of it out."""

from collections.abc import Iterator

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Cause
from enabler_utils.diagnosis.mend import Mend
from enabler_utils.runners.serving import ADAPTER_CONFIG, PEFT_SCALES
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import Diagnosis
from enabler_utils.verdict.runners import compare_probe
from enabler_utils.verdict.serving.adapter import ADAPTER_TENSORS, MERGE, dropped_tensors

SCALE = Cause(
    "adapter_scale",
    f"GenAI scales an adapter by the alpha that it is given, and not by `lora_alpha / r` of its `{ADAPTER_CONFIG}`.",
)
TENSORS = Cause(
    ADAPTER_TENSORS, "GenAI leaves out tensors of the adapter that PEFT applies, such as those of the vision tower."
)


def _scales(case: Case) -> list[float]:
    return list(case.compared.reference.info.get(PEFT_SCALES, ()))


def of_adapter(case: Case) -> Diagnosis | None:
    if not case.candidate.serving.adapter or case.compared.probe.condition or case.failed[0].error is None:
        return None
    if dropped := dropped_tensors(case.compared.reference, case.compared.candidate, case.result.stage):
        return Diagnosis(TENSORS.name, f"{case.failed[0].detail}. {dropped}", fix=MERGE)
    scales, alpha = _scales(case), case.candidate.serving.alpha
    if case.result.stage is not Stage.LOGITS or scales in ([], [alpha]):
        return None
    if len(scales) > 1:
        listed = ", ".join(f"{scale:g}" for scale in scales)
        return Diagnosis(
            SCALE.name,
            f"PEFT scales its layers by {listed}, and GenAI has one alpha for all: {case.failed[0].detail}",
            fix=MERGE,
        )
    scaled, compared = case.candidate.serving_with(alpha=scales[0]), case.compared
    again = compare_probe(case.bench, case.reference, scaled, compared.probe, compared.reference, case.tolerance)[
        Stage.LOGITS
    ]
    left = (again.isolated or again).decisive.error
    if left is None or not ((again.isolated or again).verdict.passes or case.removes(case.failed[0].error, left)):
        return None
    evidence = (
        f"PEFT scales the adapter by {scales[0]:g}, and GenAI by {alpha:g}: {case.failed[0].detail}. "
        f"With alpha {scales[0]:g}, {left:.1e} is left"
    )
    return Diagnosis(
        SCALE.name,
        evidence,
        left,
        f"Set adapter_alpha to {scales[0]:.8g}, which is AdapterConfig(adapter, alpha={scales[0]:.8g}) in GenAI",
    )


@SCALE.repair
def _with_its_own_scale(case: Case) -> Iterator[Mend]:
    if len(scales := _scales(case)) == 1:
        python = f"adapters = ov_genai.AdapterConfig(ov_genai.Adapter(adapter_file), {scales[0]:.8g})"
        yield Mend(
            f"Give the adapter the alpha {scales[0]:.8g}", parameters={"adapter_alpha": scales[0]}, python=python
        )
