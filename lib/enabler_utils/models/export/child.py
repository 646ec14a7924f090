"""The child process that exports a checkpoint."""

import logging.handlers
import re
import shutil
from contextlib import ExitStack

from enabler_utils.core import storage
from enabler_utils.core.jobs.processes import redact
from enabler_utils.errors import Blocked
from enabler_utils.models.declarations import weight_format_of
from enabler_utils.models.export import NOTES, Export, OwnExport
from enabler_utils.models.export.repairs import complete, losses
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import family_of

_EXPORTERS = ("optimum", "nncf", "openvino_tokenizers")  # by the names of their loggers
# OpenVINO's C++ streams do not say why a write failed.
_WRITE_FAILED = re.compile(r"iostream error|basic_ios|No space left|File too large|[Qq]uota exceeded|not enough space")


def export(request: Export) -> None:
    folder = request.target
    try:
        heard = logging.handlers.BufferingHandler(capacity=10**6)
        heard.setLevel(logging.WARNING)
        with ExitStack() as stack:
            for logger in map(logging.getLogger, _EXPORTERS):
                logger.addHandler(heard)
                stack.callback(logger.removeHandler, heard)  # one child may make several exports
            notes = _export(request)
        said = (f"{one.name.partition('.')[0]} warns: {redact(one.getMessage())[:500]}" for one in heard.buffer)
        storage.write_record(folder / NOTES, notes | {"warnings": list(dict.fromkeys(said))[:10]})
    except Exception as error:
        if not _WRITE_FAILED.search(str(error)):
            raise
        shutil.rmtree(folder, ignore_errors=True)
        weights = sum(path.stat().st_size for path in request.checkpoint.glob("*.safetensors"))
        raise Blocked(
            f"The export could not be written: the disk is full, or a quota is reached. {folder.parent} has "
            f"{shutil.disk_usage(folder.parent).free / 1e6:,.0f} MB free, and an export can need twice the "
            f"{weights / 1e6:,.0f} MB of the checkpoint. Free some space, for example with `enabler traces --prune`, "
            "or choose another output_dir."
        ) from error


def _export(request: Export) -> dict[str, object]:
    checkpoint, folder, names = ModelFiles(request.checkpoint), request.target, request.names
    if isinstance(request, OwnExport):
        findings = []
        if (family := family_of(checkpoint.model_type)).has("export"):
            family.load("export").export(checkpoint.folder, folder, request.weight_format)
        else:
            from enabler_utils.models.export import own

            findings = own.export(checkpoint, folder, request.weight_format, request.trust_remote_code)
        return {"findings": [*findings, *losses(checkpoint, ModelFiles(folder))], "command": None}

    from enabler_utils.models.export import with_optimum

    options, findings = with_optimum.export(
        checkpoint, names.model, folder, request.weight_format, request.trust_remote_code
    )
    if (stored := weight_format_of(ModelFiles(folder))) != "fp32" and request.weight_format == "fp32":
        findings.append(
            f"optimum-cli stored {stored} weights although fp32 was asked for. If the checkpoint is not quantized, "
            'declare its 16-bit "dtype" at the top of config.json: optimum-cli then casts it to float32.'
        )
    repairs = list(complete(checkpoint, folder, names.output, request.trust_remote_code))
    return {
        "findings": [*findings, *(repair.finding for repair in repairs), *losses(checkpoint, ModelFiles(folder))],
        "command": names.command(options, [repair.command for repair in repairs]) if options else None,
    }
