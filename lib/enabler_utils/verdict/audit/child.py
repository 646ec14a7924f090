"""The child process that loads a model's files as transformers does, without their weights."""

import traceback
from collections.abc import Callable
from pathlib import Path

import transformers

from enabler_utils.models.files import ModelFiles
from enabler_utils.verdict.audit.findings import Audit
from enabler_utils.verdict.audit.settings import audit_settings, saved_by_newer
from enabler_utils.verdict.audit.tensors import audit_tensors
from enabler_utils.verdict.audit.tokenizer import audit_tokenizer


def audit(folder: Path, is_checkpoint: bool, trust_remote_code: bool) -> Audit:
    files = ModelFiles(folder)

    def config() -> object:
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)

    found = _attempt("The processor's and the tokenizer's files", lambda: _audit_processor(files, trust_remote_code))
    if not is_checkpoint:  # an export's graph has its settings built in
        return found
    newer = saved_by_newer(files.config)
    tensors = _attempt("The checkpoint's tensors", lambda: audit_tensors(files, config(), trust_remote_code))
    settings = _attempt("config.json", lambda: audit_settings("config.json", files.config, config(), newer=newer))
    return tensors + settings + found


def _attempt(what: str, part: Callable[[], Audit]) -> Audit:
    try:
        return part()
    except MemoryError:
        raise
    except Exception as error:  # a model's own code may need real values, or a library that is not installed
        traceback.print_exc()
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        return Audit(unchecked=(f"{what} could not be audited ({reason}).",))


def _audit_processor(files: ModelFiles, trust_remote_code: bool) -> Audit:
    processor = transformers.AutoProcessor.from_pretrained(files.folder, trust_remote_code=trust_remote_code)
    found = audit_tokenizer(files, getattr(processor, "tokenizer", processor))
    if (images := getattr(processor, "image_processor", None)) is None:
        return found
    own = dict(files.processor_config)
    nested = own.pop("image_processor", None) or {}
    return (
        audit_settings("preprocessor_config.json", files.json("preprocessor_config.json"), images)
        + audit_settings("processor_config.json", nested, images, "image_processor.")
        + audit_settings("processor_config.json", own, processor)
        + found
    )
