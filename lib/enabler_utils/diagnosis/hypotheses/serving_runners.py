"""The candidate has an adapter, or is a server or the imitation of one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from enabler_utils.diagnosis.case import Case, Explanation
from enabler_utils.diagnosis.hypothesis import Cause, hypothesis
from enabler_utils.diagnosis.mend import Mend
from enabler_utils.runners.kinds import GENAI
from enabler_utils.runners.serving import PEFT_SCALES
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN
from enabler_utils.verdict.serving.adapter import MERGE, dropped_tensors

unknown = Cause(UNKNOWN, "No cause was proven, so the evidence says where the error lies and what it looks like.")
_last_resort = partial(unknown.test, *Stage, overrules=True, costly=True)


def _has_adapter(case: Case) -> bool:
    is_own = case.candidate.serving.adapter and not case.candidate.kind.remote
    return bool(is_own and not case.compared.probe.condition and case.failed[0].error is not None)


_of_adapter = partial(hypothesis, applies=_has_adapter, overrules=True)


@_of_adapter(*Stage)
def adapter_tensors(case: Case) -> Explanation | None:
    """GenAI leaves out tensors of the adapter that PEFT applies, such as those of the vision tower."""
    dropped = dropped_tensors(case.compared.reference, case.compared.candidate, case.result.stage)
    return Explanation(f"{case.detail}. {dropped}", None, fix=MERGE) if dropped else None


@_of_adapter(Stage.LOGITS)
def adapter_scale(case: Case) -> Explanation | None:
    """GenAI scales an adapter by the alpha that it is given, not by `lora_alpha / r` of its `adapter_config.json`."""
    scales, alpha = list(case.compared.reference.info.get(PEFT_SCALES, ())), case.candidate.serving.alpha
    if scales in ([], [alpha]):
        return None
    evidence = f"PEFT scales the adapter by {', '.join(f'{scale:g}' for scale in scales)}, and GenAI by {alpha:g}"
    if len(scales) > 1:
        return Explanation(f"{evidence}, its one alpha for all layers: {case.detail}", None, fix=MERGE)
    again = case.again(case.candidate.serving_with(alpha=scales[0]))
    if (left := again.decisive.error) is None or not (again.verdict.passes or case.removes(case.error, left)):
        return None
    fix = f"Set adapter_alpha to {scales[0]:.8g}, which is AdapterConfig(adapter, alpha={scales[0]:.8g}) in GenAI"
    return Explanation(f"{evidence}: {case.detail}. With alpha {scales[0]:g}, {left:.1e} is left", left, fix=fix)


@adapter_scale.repair
def _with_its_own_scale(case: Case) -> Iterator[Mend]:
    if len(scales := list(case.compared.reference.info.get(PEFT_SCALES, ()))) == 1:
        alpha = scales[0]
        config = f"openvino_genai.AdapterConfig(openvino_genai.Adapter(adapter_file), {alpha:.8g})"
        python = f'properties["adapters"] = {config}'
        yield Mend(f"Give the adapter the alpha {alpha:.8g}", parameters={"adapter_alpha": alpha}, python=python)


@hypothesis(Stage.TOKENS, applies=lambda case: case.candidate.kind.imitates, overrules=True)
def server_prompt(case: Case) -> Explanation | None:
    """OpenVINO Model Server builds another prompt than `VLMPipeline` does."""
    if case.compared.probe.condition or not case.again(replace(case.candidate, name=GENAI.name)).verdict.passes:
        return None
    return Explanation(
        f"{case.detail}. The prompt is right through VLMPipeline. The server joins a message's parts with a line "
        "break, applies the template itself, and then lets the tokenizer add its special tokens",
        fix="In the served folder's chat template: take out the line break beside a picture's tag, or the BOS token",
    )


@_last_resort(applies=lambda case: case.candidate.kind.remote)
def _inside_a_server(case: Case) -> Explanation:
    """Its insides cannot be seen or changed, so nothing more can be proven."""
    suspects = ["its weights or their precision", "a penalty of its own", "a prompt of the same length"]
    *others, last = suspects + ["its pixels"] * case.pair.has_pictures
    fix = (
        "Compare the folder that it serves as candidate_model. If it is compressed or runs in 16 bits, "
        "`enabler evaluate` says whether the loss is bearable"
    )
    return Explanation(f"{case.result.summary}. That may come from {', '.join(others)} or {last}.", None, fix=fix)


@_last_resort(applies=lambda case: case.compared.probe.condition and not case.pair.index)
def _against_itself(case: Case) -> Explanation:
    """The other tests read a reference, which did not run the condition."""
    return Explanation(f"It differs from itself alone on a new pipeline: {case.result.summary}.", None)
