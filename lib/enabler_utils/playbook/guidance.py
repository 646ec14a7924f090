"""What a run has left out, and what to do next."""

from enabler_utils.playbook.checkpoints import STEPS
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import Standing
from enabler_utils.port.family import shipped_family
from enabler_utils.runners.kinds import GENAI, KINDS

ENABLED, PROTOTYPE_VERIFIED = "enabled in GenAI", "prototype verified, GenAI port pending"


def not_run(session: Session, steps: list[Standing]) -> dict[str, str]:
    """Each check that no current result stands for, and how to run it."""
    parameters, current = session.parameters, [step for step in steps if step.current]
    compared = [one for step in steps for one in step.comparisons]
    roles, candidates = {one["role"] for one in compared}, {one["candidate"] for one in compared}
    waiting = ", ".join(f"{step.step} ({STEPS[step.step][1]})" for step in steps if step not in current)
    left_out = {"Steps": f"{waiting}."} if waiting else {}
    if steps[2] not in current:  # which leaves out all of the below
        return left_out
    if all(KINDS[one["reference"]].runs_ir for one in compared):
        left_out["The export against PyTorch"] = "Give the checkpoint as the model, and leave reference on auto."
    if not any(KINDS[name].port == GENAI.port for name in candidates):
        left_out["GenAI's VLMPipeline"] = "It runs once GenAI has this family. Set genai_build to a build that does."
    if "suite" not in roles:
        left_out["The full suite"] = (
            "Several images, odd sizes, long prompts, chats and beams, on both attention back ends. Set probes to full."
        )
    elif parameters.full_suite_on == "twin" and not parameters.twin:
        left_out["The full suite on the real weights"] = "It ran on the twin. Set full_suite_on to model."
    if not parameters.deployment_defaults:
        left_out["Deployment settings"] = (
            "A device's defaults, such as f16 arithmetic and an 8-bit cache, can change answers. "
            "Set deployment_defaults to true to measure each, or evaluate the deployment on your own requests."
        )
    if not parameters.genai_checkout:
        left_out["GenAI's own tests"] = "Set genai_checkout to a clone of openvino.genai."
    return left_out


def next_action(session: Session, steps: list[Standing], status: str) -> str:
    parameters = session.parameters
    if stopped := next((step for step in steps if step.state in ("failed", "blocked")), None):
        accept = " If the difference is known and harmless, add its stage and cause to accepted_differences."
        return (
            f"Fix what stopped step {stopped.step}, and run again. Only what your change affects is run a second time."
            + accept * (status == "diverged")
        )
    if status == PROTOTYPE_VERIFIED:
        return _porting(session)
    if waiting := next((step for step in steps if step.state != "passed"), None):
        return f"Run step {waiting.step} ({STEPS[waiting.step][1]})."
    if status != ENABLED:  # its reason says what is missing
        return ""
    if parameters.genai_checkout:
        return "Open the pull request, with genai-pull-request.patch as its change and summary.md as its description."
    return "Evaluate the export and the settings that you will deploy on your own requests: see docs/deployment.md."


def _porting(session: Session) -> str:
    parameters = session.parameters
    build = "set apply_patch to true and build_command to the command that builds it"
    if not parameters.genai_checkout:
        ready = " A finished port of this family is included." * bool(shipped_family(session.original.files.model_type))
        return (
            f"Port it to C++.{ready} Set genai_checkout to a clone of openvino.genai, and step 2 writes the patch. "
            f"To test that patch, {build}. docs/port-a-model.md walks through it."
        )
    if not (parameters.build_command or parameters.genai_build):
        return f"Build the port in genai-port.patch: {build}. Steps 2 and 3 then test that build."
    return "Test your build of GenAI: set candidate to auto."
