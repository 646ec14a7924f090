"""A cell without a dataset: the reference against the candidate, on the probes of steps 2 and 3."""

import re
from pathlib import Path

from enabler_utils.playbook.matrix.survey import survey_probes
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.steps.full_suite import runnable, suite_probes
from enabler_utils.playbook.users_probes import for_model, image_step_probes, text_step_probes
from enabler_utils.report.comparison_page import write_comparison_page
from enabler_utils.report.matrix_records import Outcome
from enabler_utils.verdict import sweep
from enabler_utils.verdict.checks import Verdict, gravest
from enabler_utils.verdict.results import Comparison


def compare_cell(session: Session, survey: bool, folder: Path) -> Outcome:
    """Its reports are named relative to `folder`."""
    parameters, accepted = session.parameters, session.parameters.accepted_differences
    asked = [*text_step_probes(parameters), *image_step_probes(parameters)]
    probes = survey_probes(session.export) if survey else for_model(asked, parameters, session.original.files)
    with session.bench:
        made = {"report": session.compare(session.reference, session.candidate, probes).accepting(accepted)}
    sizes, warnings = None, list[str]()
    if parameters.probes == "full":
        on = session.twin() if parameters.full_suite_on == "twin" else session
        with on.bench:
            probes, warnings = runnable(on, suite_probes(on))
            made["full-suite"] = on.compare(on.reference, on.candidate, probes, skip_too_long=True).accepting(accepted)
            sizes = sweep.sweep_sizes(on.bench, on.reference, on.candidate)

    verdicts = [comparison.verdict for comparison in made.values()]
    faults = {finding: why for comparison in made.values() for finding, why in _faults(comparison).items()}
    warnings += [warning for comparison in made.values() for warning in (*comparison.warnings, *_accepted(comparison))]
    if sizes and not sizes.verdict.passes and sweep.NAME in accepted:
        verdicts.append(Verdict.CLOSE)
        warnings.append(f"Accepted: {sizes.summary} {accepted[sweep.NAME]}")
    elif sizes and not sizes.verdict.passes:
        verdicts.append(sizes.verdict)
        faults[f"{sweep.NAME}: {sizes.verdict}"] = sizes.summary
    for name, comparison in made.items():
        write_comparison_page(comparison, folder / f"{name}.html")
    gravest_first = sorted(made, key=lambda name: list(Verdict).index(made[name].verdict))
    return Outcome(
        gravest(verdicts).value,
        _summary(made[gravest_first[0]]) if not faults or not made[gravest_first[0]].verdict.passes else min(faults),
        findings=list(faults),
        details=[f"{finding}: {why}" for finding, why in faults.items()],
        warnings=list(dict.fromkeys(warnings)),
        reports={name: f"{name}.html" for name in gravest_first},
    )


def _faults(comparison: Comparison) -> dict[str, str]:
    """What each probe that does not pass has found, with the evidence."""
    faults = {}
    for compared in (compared for compared in comparison.probes if not compared.accepted):
        if first := compared.describe_divergence():
            faults[f"{first['probe']}: {first['cause']} at {first['stage']}"] = first["evidence"]
        elif compared.blocker:
            faults[f"{compared.probe.name}: blocked"] = compared.blocker
    return faults


def _accepted(comparison: Comparison) -> list[str]:
    return [f"Accepted: {c.probe.name} is {c.verdict}. {c.accepted}" for c in comparison.probes if c.accepted]


def _summary(comparison: Comparison) -> str:
    if comparison.first_diverged and (first := comparison.first_diverged.describe_divergence()):
        failing = [found for c in comparison.probes if not c.accepted and (found := c.describe_divergence())]
        causes = dict.fromkeys(f"{found['cause']} at {found['stage']}" for found in (first, *failing))
        return f"{', '.join(causes)}; {len(failing)} of {len(comparison.probes)} probes diverge"
    if comparison.blocker:  # without OpenVINO's source paths, which would push the reason out of a cell
        return " ".join(re.sub(r"Exception from \S+", "", comparison.blocker).split())
    return f"{comparison.title}, {len(comparison.probes)} probes"
