"""What `compare` does with `repair` and with `genai_checkout`."""

from dataclasses import replace

from enabler_utils.errors import BadInput, Blocked
from enabler_utils.playbook.repair.outcome import Repair
from enabler_utils.playbook.repair.patching import build, patch_genai
from enabler_utils.playbook.repair.search import repair
from enabler_utils.playbook.repair.target import check_target
from enabler_utils.playbook.result import Result
from enabler_utils.playbook.session import Session


def check_before_comparing(session: Session) -> None:
    """Refuses what would fail later. GenAI is built now, so that the verdict is that of the checkout as it is."""
    parameters = session.parameters
    if parameters.repair:
        models = filter(None, (session.original.folder, parameters.candidate_model, session.folder))
        check_target(parameters.repair, models, parameters.output_dir)
    if parameters.build_command and not parameters.genai_build:
        raise BadInput(
            "Set genai_build to the folder that build_command fills, or the installed GenAI would be judged."
        )
    build(session)


def with_repairs(result: Result) -> Result:
    """The folder is corrected for the GenAI that gave the verdict, so a patch comes last."""
    if target := result.plan.session.parameters.repair:
        try:
            result = replace(result, repair=repair(result, target))
        except (BadInput, Blocked) as error:  # the verdict stands without it
            written = target if target.is_dir() and any(target.iterdir()) else None
            result = replace(result, repair=Repair(written, "blocked", left=(str(error),)))
    return replace(result, patch=patch_genai(result))
