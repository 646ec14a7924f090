"""What can be said of a server's divergence, and of the imitation of one."""

from dataclasses import replace

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Cause
from enabler_utils.runners.kinds import GENAI
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN, Diagnosis
from enabler_utils.verdict.runners import compare_probe
from enabler_utils.verdict.serving.counts import PICTURE_IGNORED, PICTURE_TOKENS, SYSTEM_PROMPT
from enabler_utils.verdict.serving.server import ENDS_OTHERWISE

SERVER_PROMPT = Cause("server_prompt", "OpenVINO Model Server builds another prompt than `VLMPipeline` does.")
CAUSES = (
    SERVER_PROMPT,
    Cause(SYSTEM_PROMPT, "A server's count of prompt tokens is off only with a system message."),
    Cause(PICTURE_IGNORED, "A server counts as many prompt tokens with a picture as without."),
    Cause(PICTURE_TOKENS, "A server makes another number of tokens of a picture."),
)


def of_server(case: Case) -> Diagnosis:
    """Its insides cannot be seen or changed, so nothing more can be proven."""
    if case.fails(ENDS_OTHERWISE):
        return Diagnosis(
            "stop_token",
            case.failed[0].detail,
            fix="Give the server the stop ids of the checkpoint's generation_config.json, and no limit of its own",
        )
    suspects = ["its weights or their precision", "a penalty of its own", "a prompt of the same length"]
    suspects += ["its pixels"] * case.pair.has_pictures
    evidence = f"{case.result.summary}. That may come from {', '.join(suspects[:-1])} or {suspects[-1]}."
    fix = (
        "Compare the folder that it serves as candidate_model. If it is compressed or runs in 16 bits, "
        "`enabler evaluate` says whether the loss is bearable"
    )
    return Diagnosis(UNKNOWN, evidence, fix=fix)


def of_imitation(case: Case) -> Diagnosis | None:
    compared = case.compared
    if not case.candidate.kind.imitates or case.result.stage is not Stage.TOKENS or compared.probe.condition:
        return None
    plain = replace(case.candidate, name=GENAI.name)
    if not compare_probe(case.bench, case.reference, plain, compared.probe, compared.reference, case.tolerance)[
        Stage.TOKENS
    ].verdict.passes:
        return None
    evidence = (
        f"{case.failed[0].detail}. The prompt is right through VLMPipeline. The server joins a message's parts with a "
        "line break, applies the template itself, and then lets the tokenizer add its special tokens"
    )
    fix = "In the served folder's chat template: take out the line break beside a picture's tag, or the BOS token"
    return Diagnosis(SERVER_PROMPT.name, evidence, 0.0, fix)
