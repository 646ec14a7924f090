"""Edits to the end of a language model's graph."""

from collections.abc import Callable

import openvino as ov
import openvino.opset13 as ops

from enabler_utils.core.ir.head import head_of
from enabler_utils.errors import Blocked


def _is_written_into(node: ov.Node) -> bool:
    readers = (port.get_node() for output in node.outputs() for port in output.get_target_inputs())
    return node.get_type_name().startswith("Scatter") or any(map(_is_written_into, readers))


def narrow_logits(model: ov.Model, select: Callable[[ov.Output], ov.Node], expose_hidden: bool) -> None:
    """Compute logits only for the positions that `select` keeps, which saves most of the largest MatMul.

    With `expose_hidden`, that MatMul's input at every position becomes the output `hidden`.
    """
    logits = model.output("logits")
    logits.get_tensor().set_names({"logits"})
    if (node := head_of(model)) is None:
        raise Blocked("The language IR has no MatMul before its logits, so the prototype cannot run it.")
    hidden = node.input_value(0)
    if _is_written_into(node):  # by shapes that may come from the model's inputs, so all its positions must stay
        result = logits.get_node().input(0)
        source = result.get_source_output()
        source.get_tensor().set_names({"all_logits"})
        result.replace_source_output(select(source).output(0))
        logits.get_tensor().set_names({"logits"})
    else:
        node.input(0).replace_source_output(select(hidden).output(0))
    if expose_hidden:
        hidden.get_tensor().set_names({"hidden"})
        model.add_results([ops.result(hidden)])
    model.validate_nodes_and_infer_types()
