"""`enabler export`: a checkpoint's OpenVINO folder, by optimum-intel or by our own exporter."""

from pathlib import Path

from enabler_utils.errors import BadInput
from enabler_utils.models.environment import environment_for
from enabler_utils.models.export import MARKER, export_facts, export_findings, export_model, export_warnings
from enabler_utils.models.files import ModelFiles
from enabler_utils.playbook.parameters import Parameters, refuse_unread
from enabler_utils.playbook.session import source_of
from enabler_utils.playbook.workspace import log_apart


def export_to(parameters: Parameters, folder: Path) -> list[str]:
    """Returns what the user should know of the export, as lines."""
    refuse_unread(parameters, "export")
    folder = folder.expanduser().resolve()
    if folder.is_file() or (any(folder.glob("*")) and "files" not in ModelFiles(folder).json(MARKER)):
        raise BadInput(f"{folder} is not empty, and is no earlier export of ours. Give a new or empty folder.")
    source = source_of(parameters)
    if source.kind == "ir":
        raise BadInput(f"{parameters.model_id} is an IR folder already. Give the checkpoint that it came from.")
    by_optimum = parameters.exporter == "auto"
    log = log_apart(parameters.given_output_dir, "export", folder)
    export_model(
        source,
        folder,
        weight_format=parameters.weight_format,
        environment=environment_for(source.files, allow_side=parameters.side_environment, by_optimum=by_optimum),
        trust_remote_code=parameters.trust_remote_code,
        log=log,
        by_optimum=by_optimum,
    )
    facts = (f"{name}: {value}" for name, value in export_facts(folder).items())
    return [*facts, *export_findings(folder), *export_warnings(folder)]
