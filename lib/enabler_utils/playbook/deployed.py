"""A plan's dataset on the candidate as it would be deployed, against the strict reference."""

import json
from dataclasses import replace

from enabler_utils.errors import BadInput, Blocked
from enabler_utils.models.declarations import compression_of
from enabler_utils.playbook.parameters import OF_THE_GATE, Parameters
from enabler_utils.playbook.plan import Plan
from enabler_utils.playbook.serving.answers import ServerAnswers
from enabler_utils.quality.answers import Answers
from enabler_utils.quality.evaluation import Evaluation, evaluate_candidate, with_own_settings, with_semantic_scores
from enabler_utils.runners.kinds import OPTIMUM, PROTOTYPE
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.audit.sameness import is_self_comparison
from enabler_utils.verdict.checks import Check, Verdict

NEARLY_WHOLE = ("fp32", "fp16", "bf16")


def run_as_deployed(plan: Plan) -> Evaluation:
    session, parameters = plan.session, plan.session.parameters
    assert plan.dataset

    def deployed(runner: Runner) -> Runner:
        return runner.moved(session.device, parameters.ov_config, strict=False)

    candidate, reference = deployed(session.candidate), session.whole_reference
    answers = ServerAnswers(session.bench, reference) if candidate.kind.remote else Answers(session.bench)
    if candidate.kind.uses_family_file and parameters.candidate == "auto" and not parameters.family_file:
        raise Blocked(
            f"GenAI cannot run this model, so nothing can be qualified: {session.genai_refusal(candidate.folder)} "
            "Set genai_build to a build that has the family, or candidate to prototype to judge the export alone."
        )
    if is_self_comparison(reference, candidate):
        raise BadInput(f"{candidate.name} would be compared with itself. Choose another candidate_model.")
    library = OPTIMUM if session.by_optimum else PROTOTYPE
    has_stand_in = candidate.kind.uses_genai_build and not parameters.adapter  # which no other runner would apply
    stand_in = deployed(session.as_candidate(library.name)) if has_stand_in else None
    found = with_own_settings(
        session.bench, evaluate_candidate(answers, reference, candidate, plan.dataset, plan.limits, stand_in)
    )
    doubts, notes = [], list(session.device_warnings)
    if reference.kind.runs_ir and (stored := compression_of(reference.files)):
        compressed = f"The reference is itself an {stored} export, so the loss of that compression is not measured."
        if stored in NEARLY_WHOLE or parameters.reference != "auto":
            notes.append(compressed)
        else:
            advice = (
                "Give the checkpoint as the model, and this export as candidate_model. To judge only the device and "
                f"its settings, set reference to {reference.name}."
            )
            doubts.append(Check("reference", Verdict.BLOCKED, f"{compressed} {advice}"))
    if session.has_random_weights:
        notes.append("The weights are random: no semantic score is taken, and trained weights may fare otherwise.")
    elif parameters.min_semantic_score:
        found = with_semantic_scores(answers, found)
    return replace(found, doubts=(*doubts, *found.doubts), notes=(*found.notes, *notes))


def compare_command(parameters: Parameters) -> list[str]:
    """The start of the command that compares one sample of the dataset. Empty for the built-in one."""
    if not parameters.dataset:
        return []
    command, values = ["enabler", "compare", parameters.model_id], parameters.model_dump(mode="json")
    for name in parameters.chosen_but(("model_id", "dataset", *OF_THE_GATE)):
        command += ["-p", name, values[name] if isinstance(values[name], str) else json.dumps(values[name])]
    return [*command, "--dataset", str(parameters.dataset)]
