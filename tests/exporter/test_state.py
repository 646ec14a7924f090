"""The state of our language graphs."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

from enabler_utils.models.export.own.language import stateful


def summing(widths):
    """Keeps each token's first `width` values in a state for each width, and gives the sum of all that it holds."""
    rows = ops.parameter([-1, -1, 8], np.float32)
    pasts = [ops.parameter([-1, -1, width], np.float32) for width in widths]
    grown = [ops.concat([past, ops.slice(rows, [0], [w], [1], [2])], 1) for past, w in zip(pasts, widths, strict=True)]
    graph = ov.Model([ops.reduce_sum(ops.concat(grown, 2), [1, 2]), *grown], [rows, *pasts])
    for ports, first, others in (
        (graph.inputs, "inputs_embeds", "past_key_values"),
        (graph.outputs, "logits", "present"),
    ):
        for index, port in enumerate(ports):
            port.get_tensor().set_names({f"{others}.{index}" if index else first})
    return stateful(graph)


@pytest.mark.parametrize("widths", [(4,), (4, 4), (2, 4, 4)], ids=str)
def test_a_request_finds_nothing_of_an_earlier_one(widths):
    request = ov.compile_model(summing(widths), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    for batch, prompt in ((1, 5), (1, 3), (2, 3), (1, 3)):
        request.reset_state()
        for tokens in (prompt, 1, 1):
            (sums,) = request.infer(
                [np.ones((batch, tokens, 8), np.float32), np.arange(batch, dtype=np.int32)]
            ).values()
        assert sums.tolist() == [(prompt + 2) * sum(widths)] * batch
