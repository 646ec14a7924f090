"""`enabler new-family`: fit a family, try it on the prototype, and write its file."""

from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from enabler_utils.core.progress import announce
from enabler_utils.core.storage import write_atomically
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.families.fitting.files import fit_in_child, with_header
from enabler_utils.families.fitting.request import Findings, Fit
from enabler_utils.models.source import ModelSource
from enabler_utils.playbook.engine import run
from enabler_utils.playbook.parameters import Parameters
from enabler_utils.playbook.plan import Also, Plan, also
from enabler_utils.playbook.session import Session
from enabler_utils.probes.suite import full_suite
from enabler_utils.prototype.family_files import relative_of, starter_code
from enabler_utils.runners.bench import is_unsupported
from enabler_utils.runners.kinds import PROTOTYPE
from enabler_utils.verdict.results import PORT, Comparison

_PROBES = ("scaled-up", "very-wide", "two-images-different", "chat-three-turns")


def write_new_family(parameters: Parameters, source: ModelSource, target: Path) -> Findings:
    """A checkpoint is replaced by its twin, so no weights are needed."""
    if target.exists():
        raise BadInput(f"{target} exists already. Choose another name, or remove it.")
    if parent := parameters.given_output_dir:
        parent.mkdir(parents=True, exist_ok=True)
    scratch, is_done = Path(mkdtemp(prefix="enabler-family-", dir=parent)), False
    draft = scratch / "family.py"
    own = {"output_dir": scratch, "candidate": PROTOTYPE.name, "family_file": draft}
    try:
        session = Session(parameters.model_copy(update=own | {"twin": source.kind == "checkpoint"}))
        with session.bench:
            fit = _fit_and_try(session, draft)
        is_done = not fit.findings.unexplained
    finally:
        _clear(scratch, keeps_logs=not is_done)
    write_atomically(target, with_header(fit))
    return fit.findings


def _clear(folder: Path, keeps_logs: bool) -> None:
    """A message may name a log."""
    for path in sorted(folder.rglob("*"), reverse=True):
        if not path.is_symlink() and path.is_dir():
            with suppress(OSError):
                path.rmdir()
        elif not (keeps_logs and path.suffix == ".log"):
            path.unlink()
    with suppress(OSError):
        folder.rmdir()


def _fit_and_try(session: Session, draft: Path) -> Fit:
    try:
        files, obstacle = session.export, None
    except Blocked as error:
        announce(f"There is no export, so only the processor is fitted. {error}")
        files, obstacle = session.original.files, error
    fit = fit_in_child(files, session.environment, session.parameters.trust_remote_code, session.log("fit")).value
    if fit.findings.unexplained and (relative := relative_of(files)):
        found = f"Views cannot say this model, and its files have all the traits of {relative}. This is a copy of that."
        fit = Fit(starter_code(relative), Findings([found]))
    if not obstacle and (fit.findings.takes_pictures or not fit.findings.unexplained):
        write_atomically(draft, fit.code)
        probes = [probe for probe in full_suite(files, 4) if probe.name in _PROBES]
        probes = [probe for probe in probes if not is_unsupported(session.bench.trace(session.reference, probe))]
        result = run(Plan(session, tuple(probes), also(Also.EXPORT)))
        if session.can_check_export and any(
            not one.reference.kind.runs_ir and one.role == PORT for one in result.judgement.comparisons
        ):
            fit.findings.found.append(
                "optimum-intel does not run this model as transformers does. Set reference to transformers."
            )
        _note(result.comparison, fit.findings)
    return fit


def _note(comparison: Comparison, findings: Findings) -> None:
    names = ", ".join(compared.probe.name for compared in comparison.probes)
    if comparison.verdict.passes:
        findings.confirmed.append(
            f"All seven stages against {comparison.reference.name}, on the probes {names}: {comparison.verdict}."
        )
    elif (first := comparison.first_diverged) and (found := first.describe_divergence()):
        findings.unexplained.append(
            f"The probe {first.probe.name} diverges from {comparison.reference.name} at {found['stage']}: "
            f"{found['evidence']}. {found['fix'] or ''}"
        )
    else:
        findings.unexplained.append(f"The file could not be tried on the prototype: {comparison.blocker}")
