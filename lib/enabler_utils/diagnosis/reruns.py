"""Undoing a suspected cause by running the candidate again."""

from collections.abc import Iterable
from dataclasses import replace

from enabler_utils.diagnosis.case import Case, Untestable, once_per_case
from enabler_utils.diagnosis.hypothesis import Explanation
from enabler_utils.runners.bench import Substitution
from enabler_utils.verdict.checks import StageResult
from enabler_utils.verdict.runners import compare_probe


@once_per_case
def on_reference_files(case: Case) -> StageResult | None:
    """The stage again, with the candidate on the reference's folder. None where that is no other export."""
    if case.candidate.folder == case.reference.folder or not case.reference_files.ir_parts:
        return None
    restored = replace(case.candidate, folder=case.reference.folder)
    again = compare_probe(
        case.bench, case.reference, restored, case.compared.probe, case.compared.reference, case.tolerance
    )
    result = again[case.result.stage]
    return result.isolated or result


def need_second_export(case: Case) -> None:
    if not case.reference_files.ir_parts:
        raise Untestable("the reference is a checkpoint, and there is no second export to hold this one against")


def if_restoring_files_helps(case: Case, evidence: str) -> Explanation | None:
    need_second_export(case)
    again = on_reference_files(case)
    if again and not again.verdict.passes and not again.diverged:
        raise Untestable("the candidate could not be compared on the reference's files")
    if again is None or not again.verdict.passes:
        return None
    error = again.decisive.error or 0.0
    return Explanation(f"{evidence}; on the reference's files, the candidate's error is {error:.1e}", error)


def with_reference_tensors(case: Case, keys: Iterable[str]) -> StageResult:
    """The stage again, with the reference's tensors fed at these keys."""
    probe, wanted = case.compared.probe, case.compared.reference
    substitution = Substitution(wanted, case.pair.candidate_trace, tuple(keys))
    trace = case.bench.trace(case.candidate, probe, wanted, substitution=substitution)
    return case.judged(wanted, trace)
