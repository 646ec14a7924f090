"""A patch for the causes that lie in GenAI, and the comparison again on the build that has it."""

from dataclasses import replace

from enabler_utils.errors import BadInput, Blocked
from enabler_utils.playbook.engine import run
from enabler_utils.playbook.repair.outcome import GenAIPatch
from enabler_utils.playbook.result import Result
from enabler_utils.playbook.session import Session
from enabler_utils.port.build import run_build
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.genai_fixes import Fix, all_fixes, write_patch

_PATCH = "patches/genai-fixes.patch"


def build(session: Session) -> None:
    """The checkout as it is, if there is a command for that."""
    checkout, command = session.parameters.genai_checkout, session.parameters.build_command
    session.bench.close()
    if checkout and command and (problems := run_build(Checkout.open(checkout), command, session.folder).problems):
        raise Blocked(problems[0])


def _fixes_for(result: Result) -> list[Fix]:
    model_type = result.plan.session.original.files.model_type
    seen = {
        difference
        for comparison in result.judgement.comparisons
        if comparison.candidate.kind.uses_genai_build
        for compared in comparison.probes
        if not compared.accepted
        for difference in compared.differences
    }
    return [fix for fix in all_fixes() if any(fix.may_mend(model_type, *difference) for difference in seen)]


def patch_genai(before: Result) -> GenAIPatch | None:
    """None where no known fix fits. With a build, it goes on while a further cause appears behind the first."""
    session, parameters = before.plan.session, before.plan.session.parameters
    if not parameters.genai_checkout or not (fixes := _fixes_for(before)):
        return None
    try:
        checkout = Checkout.open(parameters.genai_checkout)
    except (BadInput, Blocked) as error:  # the verdict stands without a patch
        return GenAIPatch(None, (), False, before.verdict, left=(str(error),))
    while True:
        patch, drafted = write_patch(checkout, fixes, session.folder / _PATCH, apply=parameters.apply_patch)
        titles = tuple(f"{fix.name}: {fix.title}" for fix in drafted)
        found = GenAIPatch(patch.path, titles, patch.state == "applied", before.verdict, left=patch.problems)
        if not (found.applied and parameters.build_command):
            return found
        try:
            build(session)
            with session.bench:
                after = run(before.plan)
        except (BadInput, Blocked) as error:  # the user must still learn that the checkout was changed
            return replace(found, left=(*found.left, str(error)))
        if not (further := [fix for fix in _fixes_for(after) if fix not in fixes]):
            return replace(found, after=after.verdict, left=(*found.left, *after.judgement.reasons))
        fixes += further
