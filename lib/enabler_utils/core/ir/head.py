"""The end of a language model that OpenVINO has loaded."""

import openvino as ov

from enabler_utils.core.ir.graph import find_head


def head_of(model: ov.Model) -> ov.Node | None:
    """The matrix product that makes the logits. Its first input is the last hidden state."""
    return find_head(
        model.output("logits").get_node(),
        lambda node: node.get_type_name(),
        lambda node: [value.get_node() for value in node.input_values()],
    )
