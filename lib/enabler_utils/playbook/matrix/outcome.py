"""A cell's plan, and its result as a row of the matrix. The row holds while nothing that it depends on changes."""

import re
import time
from dataclasses import replace
from pathlib import Path

from enabler_utils.core.storage import write_atomically
from enabler_utils.core.store.code import Made, package_code
from enabler_utils.core.store.values import FACTS, place_of, remembered
from enabler_utils.errors import BadInput
from enabler_utils.playbook.engine import run
from enabler_utils.playbook.evaluation import Deployment
from enabler_utils.playbook.matrix.plan import Cell
from enabler_utils.playbook.matrix.survey import survey_probes
from enabler_utils.playbook.plan import Also, Plan, also
from enabler_utils.playbook.result import Result
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import inputs_of
from enabler_utils.playbook.users_probes import for_model, step_probes
from enabler_utils.quality.gate import KL, TOP1
from enabler_utils.report.matrix_records import Outcome
from enabler_utils.report.wording import causes


def run_cell(cell: Cell, folder: Path) -> Outcome:
    started = time.monotonic()
    made: list[Outcome] = []

    def make(plan: Plan) -> Made[Outcome]:
        made.append(_outcome_of(run(plan), folder))
        return Made(replace(made[0], seconds=time.monotonic() - started), package_code())

    try:
        plan = _plan_of(cell)
        with plan.session.bench:
            if plan.dataset:  # its answers are stored one by one
                return make(plan).value
            session = plan.session
            runners = [runner.fingerprint() for runner in (session.reference, session.candidate)]  # which exports
            place = place_of(session.folder, FACTS, "cell", [runners, inputs_of(session, 3), cell.survey, folder])
            outcome = remembered(place, Outcome, lambda: make(plan), lasts=lambda found: not found.may_clear)
            if not all((folder / name).is_file() for name in outcome.reports.values()):
                return make(plan).value
    except BadInput as error:
        return Outcome("blocked", str(error), bad_input=True)
    return replace(outcome, reused=not made)


def _plan_of(cell: Cell) -> Plan:
    """Of `evaluate` if there is a dataset, and else that of steps 2 and 3."""
    parameters = cell.parameters
    if parameters.dataset:
        deployment = Deployment(parameters, "max_new_tokens" in parameters.model_fields_set)
        return Plan(deployment.session, dataset=deployment.dataset)
    session = Session(parameters)
    if cell.survey:
        return Plan(session, tuple(survey_probes(session.export)))
    probes = for_model(step_probes(parameters), parameters, session.original.files)
    has_both_tokenizers = session.has_checkpoint or session.reference.kind.uses_optimum
    further = also(Also.EXPORT, Also.MEANING, ADDED_TOKENS=has_both_tokenizers, FULL_SUITE=parameters.probes == "full")
    return Plan(session, tuple(probes), further)


def _outcome_of(result: Result, folder: Path) -> Outcome:
    """With a copy of the report, so that the matrix's folder can be published alone."""
    judgement, report = result.judgement, result.write_report()
    write_atomically(folder / report.name, report.read_bytes())  # named by its content, since an earlier row may return
    failing = [one for comparison in judgement.comparisons for one in comparison.probes if not one.accepted]
    diverged = [first for one in failing if (first := one.describe_divergence())]
    findings = [f"{first['probe']}: {first['cause']} at {first['stage']}" for first in diverged]
    findings += [f"{one.probe.name}: blocked" for one in failing if one.blocker]
    findings += [f"{check.name}: {check.verdict}" for check in judgement.checks if not check.verdict.passes]
    measures = result.evaluation.measures if result.evaluation else ()
    if diverged and not result.evaluation:
        named = dict.fromkeys(f"{causes(first)} at {first['stage']}" for first in diverged)
        summary = f"{', '.join(named)}; {len(diverged)} of {len(failing)} probes diverge"
    elif judgement.reasons:  # without OpenVINO's source paths, which would push the reason out of a cell
        reason = (judgement.main and judgement.main.blocker) if not judgement.problems else None
        summary = " ".join(re.sub(r"Exception from \S+", "", reason or judgement.reasons[0]).split())
    else:
        measured = " ".join(
            f"{one.name} {one.shown(one.estimate.value)}." for one in measures if one.name in (KL, TOP1)
        )
        summary = measured or f"{result.comparison.title}, {len(result.comparison.probes)} probes"
    return Outcome(
        result.verdict,
        summary,
        findings=list(dict.fromkeys(findings)),
        details=list(dict.fromkeys([*judgement.reasons, *map(str, measures)])),
        warnings=judgement.warnings,
        reports={"report": report.name},
        may_clear=bool(judgement.blockers),
    )
