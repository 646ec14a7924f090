"""Whether two folders hold the same model, wherever they lie and however their JSON is laid out."""

from dataclasses import replace

from enabler_utils.core.storage import files_digest
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source.validation import is_ir_file
from enabler_utils.runners.runner import Runner

_SETTINGS = ("*config.json", "tokenizer.json", "special_tokens_map.json", "added_tokens.json")
_BOOKKEEPING = ("transformers_version", "_name_or_path")


def same_weights(one: ModelFiles, other: ModelFiles) -> bool:
    """The graphs too, but not the tokenizer's."""

    def content(files: ModelFiles) -> str:
        parts = [path.with_suffix(suffix) for path in files.ir_parts.values() for suffix in (".xml", ".bin")]
        return files_digest(parts or files.folder.glob("*.safetensors"))

    return one.folder == other.folder or content(one) == content(other)


def same_model(one: ModelFiles, other: ModelFiles) -> bool:
    """Files that no runner reads, such as notes and logs, make no difference."""

    def description(files: ModelFiles) -> list[object]:
        names = {path.name for pattern in _SETTINGS for path in files.folder.glob(pattern)} - {"openvino_config.json"}
        settings = {name: {k: v for k, v in files.json(name).items() if k not in _BOOKKEEPING} for name in names}
        code = [
            p for p in files.folder.iterdir() if p.suffix == ".py" or (is_ir_file(p.name) and "tokenizer" in p.name)
        ]
        return [settings, files.chat_template, files_digest(code)]

    return description(one) == description(other) and same_weights(one, other)


def is_self_comparison(reference: Runner, candidate: Runner) -> bool:
    return replace(candidate, folder=reference.folder) == reference and same_model(reference.files, candidate.files)
