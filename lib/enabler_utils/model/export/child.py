"""The child process that exports a checkpoint."""

import shutil
from pathlib import Path

from openvino import save_model
from openvino_tokenizers import convert_tokenizer
from transformers import AutoTokenizer

from enabler_utils.families.registry import family_of
from enabler_utils.model.files import ModelFiles

_SETTINGS = ("config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json")
_COMPRESSION: dict[str, dict[str, object]] = {
    "int8": {"bits": 8, "sym": False},
    # Without the fallback, a model whose width is no multiple of the group size is refused.
    "int4": {"bits": 4, "sym": False, "ratio": 1.0, "group_size": 128, "group_size_fallback": "adjust"},
}


def export(
    checkpoint: Path, target: Path, exporter: str | None, weight_format: str, task: str, trust_remote_code: bool
) -> None:
    source, folder = checkpoint, target
    if exporter:
        family_of(exporter).load("export").export(source, folder, weight_format)
    else:
        _export_with_optimum(source, folder, weight_format, task, trust_remote_code)
    _complete(source, folder, trust_remote_code)


def _export_with_optimum(source: Path, folder: Path, weight_format: str, task: str, trust_remote_code: bool) -> None:
    from optimum.exporters.openvino.__main__ import _main_quantize, main_export
    from optimum.intel import OVConfig

    # Given no OVConfig, optimum-intel compresses a large model to int8 on its own.
    compression = _COMPRESSION.get(weight_format)
    config = OVConfig(quantization_config=dict(compression)) if compression else OVConfig(dtype=weight_format)
    # It also takes the load type from the top of config.json only, while bf16 may be declared in a nested config.
    loading = {"use_safetensors": True, **({"torch_dtype": "float32"} if weight_format == "fp32" else {})}
    common = {"output": folder, "task": task, "library_name": "transformers", "trust_remote_code": trust_remote_code}
    main_export(str(source), ov_config=config, convert_tokenizer=True, model_loading_kwargs=loading, **common)
    if compression:
        _main_quantize(str(source), quantization_config=config.quantization_config, cache_dir=None, **common)


def _complete(source: Path, folder: Path, trust_remote_code: bool) -> None:
    """Add what the exporter left out: it only logs a failure to save a processor or to convert a tokenizer."""
    for path in [*(source / name for name in _SETTINGS), *source.glob("*.py")]:
        if path.is_file() and not (folder / path.name).exists():
            shutil.copyfile(path, folder / path.name)
    template = ModelFiles(source).chat_template
    if not (folder / "tokenizer_config.json").exists() or not (folder / "openvino_detokenizer.xml").exists():
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=trust_remote_code)
        tokenizer.chat_template = template
        tokenizer.save_pretrained(folder)
        tokenizer.padding_side = "left"
        for name, model in zip(
            ("tokenizer", "detokenizer"), convert_tokenizer(tokenizer, with_detokenizer=True), strict=True
        ):
            save_model(model, folder / f"openvino_{name}.xml")
    if template and ModelFiles(folder).chat_template != template:
        (folder / "chat_template.jinja").write_bytes(template.encode("utf-8"))
