"""Copies of an export with one thing changed, for the tests of precision."""

import json
import shutil

import numpy as np
import openvino as ov
from openvino import opset13 as ops


def with_settings(export, target, **settings):
    """Weights are linked, so that this suits a real model too."""
    target.mkdir()
    for path in export.iterdir():
        if path.name != "preprocessor_config.json":
            (target / path.name).symlink_to(path.resolve())
    original = json.loads((export / "preprocessor_config.json").read_bytes())
    (target / "preprocessor_config.json").write_text(json.dumps(original | settings), encoding="utf-8")
    return target


def with_graph(export, target, part, change):
    """`change(model)` edits the sub-model in place, or returns another."""
    shutil.copytree(export, target)
    name = f"openvino_{part}_model.xml"
    model = ov.Core().read_model(export / name)
    ov.save_model(change(model) or model, target / name, compress_to_fp16=False)
    return target


def on_output(function):
    def change(model):
        result = model.get_results()[0]
        source = result.input_value(0)
        names, changed = source.get_names(), function(source).output(0)
        result.input(0).replace_source_output(changed)
        source.set_names(set())
        changed.set_names(names)

    return change


def scaled_output(factor):
    return on_output(lambda output: ops.multiply(output, np.float32(factor)))


def output_through(dtype):
    return on_output(lambda output: ops.convert(ops.convert(output, dtype), "f32"))


def without_causal_mask(model):
    attention = [node for node in model.get_ordered_ops() if node.get_type_name() == "ScaledDotProductAttention"][-1]
    attention.input(3).replace_source_output(ops.multiply(attention.input_value(3), np.float32(0)).output(0))


def _constant(model, *words):
    constants = (node for node in model.get_ordered_ops() if node.get_type_name() == "Constant")
    return next(node for node in constants if all(word in node.get_friendly_name() for word in words))


def scaled_steps(layer, factor):
    """Every value of one quantized weight grows by the factor, and its codes stay."""

    def change(model):
        steps = _constant(model, layer, "/scale")
        steps.output(0).replace(ops.constant((steps.data * factor).astype(steps.data.dtype)).output(0))

    return change


def one_changed_code(layer):
    def change(model):
        steps = _constant(model, layer, "/scale").get_friendly_name()
        codes = next(n for n in model.get_ordered_ops() if n.get_friendly_name() == steps.removesuffix("/scale"))
        tensor = ov.Tensor(codes.get_element_type(), codes.get_output_shape(0))
        tensor.data[...] = codes.get_tensor_view().data
        tensor.data.reshape(-1)[-5] ^= 2  # two steps, in the last row
        changed = ov.op.Constant(tensor)
        changed.set_friendly_name(codes.get_friendly_name())
        codes.output(0).replace(changed.output(0))

    return change


def with_state(effect):
    """The sub-model counts its calls, and no runner resets it. `effect(output, calls)` gives its new output."""

    def change(model):
        info = ov.op.util.VariableInfo()
        info.data_shape, info.data_type, info.variable_id = ov.PartialShape([1]), ov.Type.f32, "calls"
        variable = ov.op.util.Variable(info)
        calls = ops.read_value(ops.constant(np.zeros(1, np.float32)), variable)
        model.add_variables([variable])
        model.add_sinks([ops.assign(ops.add(calls, np.float32(1)), variable)])
        on_output(lambda output: effect(output, calls))(model)

    return change


def growing(rate):
    """An effect that leaves the first call alone."""
    return lambda output, calls: ops.multiply(output, ops.add(ops.multiply(calls, np.float32(rate)), np.float32(1)))
