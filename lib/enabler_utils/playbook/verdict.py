"""All that a verdict takes, in order: audit, comparison, compression, cause, layer, and the move to a device."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from enabler_utils.diagnosis.compression import grade_compression
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.diagnosis.layers.descent import locate_layers
from enabler_utils.diagnosis.on_device import check_on_device
from enabler_utils.errors import BadInput
from enabler_utils.families.fitting.files import fit_remarks
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import is_too_long
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.audit.origin import note_origin
from enabler_utils.verdict.audit.verdict import with_audit
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_runners
from enabler_utils.verdict.tolerance import Tolerance

if TYPE_CHECKING:
    from enabler_utils.playbook.session import Session


def reach_verdict(
    session: "Session", reference: Runner, moved: Runner, probes: Sequence[Probe], skip_too_long: bool
) -> Comparison:
    """`moved` is the candidate on its device, with its settings."""
    parameters, bench = session.parameters, session.bench
    candidate = moved.moved("CPU", {})  # the port is judged there, and then the move
    audit = session.audit(reference, candidate)
    if session.has_checkpoint and session.export_folder in (reference.folder, candidate.folder):
        note_origin(session.export, audit)
    comparison = compare_runners(bench, reference, candidate, probes, Tolerance(parameters.tolerance))
    for trace in (trace for one in comparison.probes for trace in (one.reference, one.candidate)):
        if trace.failure and is_too_long(trace) and not skip_too_long:
            raise BadInput(trace.failure.message)
    # An export that was asked for as fp32 is never excused as compressed.
    if parameters.weight_format not in ("fp32", "original") or parameters.candidate_model or not session.has_checkpoint:
        comparison = grade_compression(bench, comparison, session.source.folder if session.has_checkpoint else None)
    comparison = diagnose(bench, comparison, checkout=parameters.genai_checkout)
    comparison = check_on_device(bench, locate_layers(bench, comparison), moved)
    comparison = comparison.with_warnings(*session.device_warnings)
    if candidate.family_file and not parameters.family_file:
        comparison = comparison.with_warnings(*fit_remarks(candidate.family_file))
    return with_audit(comparison, audit, session.source, parameters.accepted_differences)
