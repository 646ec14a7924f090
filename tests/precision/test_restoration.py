"""The proof itself, on what NNCF and OpenVINO really write."""

import nncf
import numpy as np
import openvino as ov
import pytest
from nncf import CompressWeightsMode as Mode
from openvino import opset13 as ops

from enabler_utils.verdict.precision.restoration import restore_weights
from support import altered_export as altered
from support import tiny

NAME = "openvino_language_model.xml"


def weights():
    """With rows that strain a bound: all zero, all of one sign, tiny, and with an outlier."""
    values = np.random.RandomState(0).randn(2, 64, 64).astype(np.float32)
    values[0, 0], values[0, 1], values[0, 2], values[0, 3, 5] = 0, np.abs(values[0, 1]) + 3, values[0, 2] * 1e-5, 300
    return values


def two_layers():
    given = ops.parameter([1, 64], np.float32)
    first, second = weights()
    return ov.Model([ops.matmul(ops.matmul(given, first, False, True), second, False, True)], [given])


def restored(tmp_path, model, to_fp16=False):
    ov.save_model(two_layers(), tmp_path / "fp32" / NAME, compress_to_fp16=False)
    ov.save_model(model, tmp_path / "small é" / NAME, compress_to_fp16=to_fp16)
    return restore_weights(tmp_path / "small é", [tmp_path / "fp32"], tmp_path / "work")


def compressed(mode):
    grouped = {} if "8" in mode.name else {"group_size": 32, "all_layers": True}
    return nncf.compress_weights(two_layers(), mode=mode, **grouped)


@pytest.mark.parametrize("mode", [Mode.INT8_ASYM, Mode.INT8_SYM, Mode.INT4_ASYM, Mode.INT4_SYM, "fp16"])
def test_plain_rounding_gives_back_the_very_originals(tmp_path, mode):
    restoration = restored(tmp_path, two_layers() if mode == "fp16" else compressed(mode), to_fp16=mode == "fp16")
    assert (restoration.restored, restoration.unproven) == (2, ())
    nodes = ov.Core().read_model(restoration.folder / NAME).get_ordered_ops()
    found = sorted((node.data for node in nodes if node.get_type_name() == "Constant"), key=np.max, reverse=True)
    np.testing.assert_array_equal(found, weights())


def test_steps_too_coarse_for_their_type_prove_nothing(tmp_path):
    given, (first, second) = ops.parameter([1, 64], np.float32), weights()
    steps = np.abs(second).max(axis=1, keepdims=True) / 7  # four bits of precision, stored in eight
    coarse = ops.multiply(ops.convert(ops.constant(np.rint(second / steps).astype(np.int8)), "f32"), steps)
    model = ov.Model([ops.matmul(ops.matmul(given, first, False, True), coarse, False, True)], [given])
    restoration = restored(tmp_path, model)
    assert (restoration.restored, [weight.doubt for weight in restoration.unproven]) == (0, ["altered"])


def test_a_format_without_a_bound_is_left_alone(tmp_path):
    restoration = restored(tmp_path, compressed(Mode.NF4))
    assert (restoration.restored, {weight.doubt for weight in restoration.unproven}) == (0, {"method"})


def test_awq_is_blocked_and_hides_no_earlier_fault(compare, tmp_path):
    def awq(model):
        return nncf.compress_weights(model, mode=Mode.INT4_ASYM, group_size=32, awq=True)

    export = altered.with_graph(tiny.export("idefics3"), tmp_path / "awq", "language", awq)
    comparison = compare(export)
    assert comparison.verdict == "blocked"
    assert "awq" in comparison.blocker
    assert "`enabler evaluate`" in comparison.stage("logits").diagnosis.fix

    wrong_mean = compare(altered.with_settings(export, tmp_path / "mean", image_mean=[0.4] * 3))
    assert wrong_mean.as_dict()["first_divergence"]["stage"] == "processor"
