"""The types in which an export keeps its weights, and the files beside its graphs."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

import openvino as ov
import torch

from enabler_utils.models.export.repairs import convert_tokenizer
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source.validation import describes_model

_INT4_GROUP = 128
_HALVES = (torch.float16, torch.bfloat16)


def hold_weights(model: Any, weight_format: str) -> None:
    """The model computes in float32. A 16-bit matrix is widened where it is used, and so stays narrow in the graph."""
    narrow: dict[Any, torch.Tensor] = {}
    for layer in (one for one in model.modules() if isinstance(one, torch.nn.Linear | torch.nn.Embedding)):
        weight = layer._parameters.get("weight")
        if weight is not None and (weight_format == "fp16" or weight.dtype in _HALVES):
            narrow[layer] = layer._parameters.pop("weight").detach()
    model.float().requires_grad_(False)
    widened = {"weight": property(lambda layer: layer._buffers["weight"].float())}
    for layer, weight in narrow.items():
        layer._buffers["weight"] = weight.half() if weight_format == "fp16" else weight
        layer.__class__ = type(type(layer).__name__, (type(layer),), widened | {"__module__": type(layer).__module__})


def _widen(graph: ov.Model) -> None:
    """It is exact, and comes last, so that the proof needs half the memory."""
    for cast in (node for node in graph.get_ops() if node.get_type_name() == "Convert"):
        stored = cast.input_value(0).get_node()
        if isinstance(stored, ov.op.Constant) and stored.get_element_type() in (ov.Type.f16, ov.Type.bf16):
            wide = ov.Tensor(ov.Type.f32, stored.shape)
            cast.evaluate([wide], [stored.get_tensor_view()])
            constant = ov.op.Constant(wide, shared_memory=True)
            constant.set_friendly_name(stored.get_friendly_name())
            cast.output(0).replace(constant.output(0))


def save_graph(graph: ov.Model, folder: Path, part: str, weight_format: str) -> None:
    """As optimum-intel does, int4 is for the language model, and leaves the others in int8."""
    if weight_format == "fp32":
        _widen(graph)
    if weight_format.startswith("int"):
        import nncf  # slow to import, and only needed here

        options: dict[str, Any] = {"mode": nncf.CompressWeightsMode.INT8_ASYM}
        if weight_format == "int4" and part == "language":
            products = (node for node in graph.get_ops() if node.get_type_name() == "MatMul")
            widths = [node.get_input_partial_shape(0)[-1] for node in products]
            group = math.gcd(_INT4_GROUP, *(w.get_length() for w in widths if w.is_static and w.get_length() % 16 == 0))
            fallback = nncf.AdvancedCompressionParameters(group_size_fallback_mode=nncf.GroupSizeFallbackMode.IGNORE)
            options = {"mode": nncf.CompressWeightsMode.INT4_ASYM, "group_size": group, "advanced_parameters": fallback}
        graph = nncf.compress_weights(graph, **options)
    ov.save_model(graph, folder / f"openvino_{part}_model.xml", compress_to_fp16=weight_format == "fp16")


def save_description(checkpoint: ModelFiles, folder: Path, trust_remote_code: bool) -> None:
    for path in checkpoint.folder.iterdir():
        if path.is_file() and describes_model(path.name) and ".index." not in path.name and path.name != "twin.json":
            shutil.copyfile(path, folder / path.name)
    if not (flat := folder / "preprocessor_config.json").exists() and checkpoint.preprocessor_config:
        flat.write_text(json.dumps(checkpoint.preprocessor_config, indent=1), encoding="utf-8")  # where GenAI looks
    convert_tokenizer(checkpoint, folder, trust_remote_code)
