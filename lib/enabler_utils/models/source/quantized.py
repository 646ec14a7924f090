"""Checkpoints that were quantized for PyTorch: which of them can be exported and loaded here, and the way on."""

import importlib.util
import re

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles

# The methods that optimum-intel's exporter knows, each with the modules with which transformers runs it on a CPU.
_EXPORTABLE = {"gptq": ("gptqmodel",), "awq": ("awq", "intel_extension_for_pytorch"), "bitnet": (), "mxfp4": ()}
_PACKAGES = {"awq": "autoawq"}
_PACKED = re.compile(r"\.(qweight|weight_packed|weight_scale|weight_scale_inv|weight\.absmax|SCB)$")
_WAY_ON = (
    "Give the checkpoint that it was made from, and let OpenVINO compress it with weight_format int4 or int8. "
    "If you have an IR folder of this one, give that as the model or as candidate_model. "
    "To check only the architecture, set twin to true."
)


def _method_of(files: ModelFiles) -> str | None:
    for config in (files.config, files.config.get("text_config")):
        for key in ("quantization_config", "compression_config", "quantization"):  # the last is MLX's
            if isinstance(config, dict) and isinstance(found := config.get(key), dict) and found:
                is_bitsandbytes = found.get("load_in_4bit") or found.get("load_in_8bit")
                return "bitsandbytes" if is_bitsandbytes else str(found.get("quant_method") or "an unnamed method")
    return None


def check_method(files: ModelFiles, given: str) -> None:
    """Needs only config.json, so that no weights are downloaded in vain."""
    if (method := _method_of(files)) is None:
        return
    if method not in _EXPORTABLE:
        raise BadInput(f"{given} is quantized with {method:.40}, which optimum-intel cannot export. {_WAY_ON}")
    if absent := [_PACKAGES.get(name, name) for name in _EXPORTABLE[method] if not importlib.util.find_spec(name)]:
        raise BadInput(
            f"{given} is quantized with {method}, which transformers runs on a CPU only with {' and '.join(absent)}. "
            f"Install that in a version for your PyTorch and transformers, or do without. {_WAY_ON}"
        )


def check_tensors(files: ModelFiles, given: str, types: dict[str, str]) -> None:
    """transformers would skip packed tensors that config.json does not explain, and leave random weights."""
    packed = (
        name
        for name, dtype in types.items()
        if _PACKED.search(name) or (name.endswith(".weight") and dtype in ("I8", "U8", "U32"))
    )
    if _method_of(files) is None and (name := next(packed, None)):
        raise BadInput(
            f"{given} holds quantized tensors, such as {name:.100}, and its config.json does not say how to read "
            f"them. {_WAY_ON}"
        )
