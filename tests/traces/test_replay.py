"""A trace holds all that each sub-model got, so OpenVINO alone can make every call again."""

import numpy as np
import openvino as ov
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.runner import STRICT
from enabler_utils.runners.traces.calls import Packed
from support.bench import runner, shared_bench


def traced(name, family, **settings):
    probe = Probe.ask("image", card(112, 168), "what is it", **{"max_new_tokens": 5, **settings})
    with shared_bench() as bench:
        return bench.trace(runner(name, family), probe)


@pytest.mark.parametrize(
    ("name", "family", "beams"),
    [
        ("genai-sdpa", "llava", 3),
        ("genai-sdpa", "qwen2_5_vl", 1),
        ("genai-sdpa", "qwen3_vl", 1),
        ("prototype", "mllama", 2),
    ],
)
def test_every_call_can_be_made_again(name, family, beams):
    calls, parts = traced(name, family, num_beams=beams).turns[0].calls, runner(name, family).files.ir_parts
    requests = {part: ov.compile_model(path, "CPU", STRICT).create_infer_request() for part, path in parts.items()}
    compared = 0
    for call in calls:
        request = requests[call.part]
        assert len(call.inputs) == len(request.model_inputs)
        outputs = request.infer(call.inputs)
        for output, recorded in call.outputs.items():
            if output == "logits.values":
                np.testing.assert_allclose(outputs["logits"][:, -1], recorded, atol=1e-4)
                compared += 1
            elif call.part != "language":
                np.testing.assert_allclose(outputs[output], recorded, atol=1e-5)
    assert {call.part for call in calls} == set(parts)
    assert compared == 5


def test_masks_and_inputs_that_repeat_take_little_room():
    trace = traced("prototype", "mllama", max_new_tokens=40)
    calls = trace.turns[0].calls
    fed = sum(array.nbytes for call in calls for array in call.inputs.values())
    assert len(calls) > 40
    assert (trace.folder / "tensors.safetensors").stat().st_size < fed / 3
    mask = np.where(np.kron(np.eye(8), np.ones((256, 256))), 0, -np.inf).astype(np.float32)
    packed = Packed.of(mask)
    assert packed.values.nbytes + packed.runs.nbytes < mask.nbytes / 100


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    arrays.arrays(
        arrays.floating_dtypes(endianness="=") | arrays.boolean_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=40),
    )
)
def test_packing_loses_no_bit(array):
    again = Packed.of(array).array()
    assert (again.shape, again.dtype, again.tobytes()) == (array.shape, array.dtype, array.tobytes())
