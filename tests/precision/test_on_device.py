"""No GPU is needed: a CPU with AVX-512 rounds to bf16 when asked to, and any CPU can keep its cache in f16."""

import re
from dataclasses import replace

import numpy as np
import openvino as ov
import pytest
from openvino import opset13 as ops

from enabler_utils import BadInput, compare
from enabler_utils.diagnosis.on_device import check_on_device
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.report import plots
from enabler_utils.report.plots.canvas import Plot
from enabler_utils.runners.devices import check_properties
from enabler_utils.verdict.runners import compare_runners
from support import altered_export as altered
from support import tiny
from support.bench import runner

PROBE = Probe.ask("image", card(60, 45), "what is it", max_new_tokens=3)
BF16, F16_CACHE = {"INFERENCE_PRECISION_HINT": "bf16"}, {"KV_CACHE_PRECISION": "f16"}


def large_values(model):
    """The same function in f32, since the factor is a power of two. In f16, the last layer's values overflow."""
    for name, factor in (("v_proj", 2.0**30), ("o_proj", 2.0**-30)):
        products = [node for node in model.get_ordered_ops() if node.get_type_name() == "MatMul"]
        product = next(node for node in products if f"layers.1.self_attn.{name}/" in node.get_friendly_name())
        weight = product.input_value(1).get_node()
        product.input(1).replace_source_output(ops.constant(weight.data * np.float32(factor)).output(0))


@pytest.fixture(scope="module")
def overflowing(tmp_path_factory):
    return altered.with_graph(tiny.export("llava"), tmp_path_factory.mktemp("x") / "export", "language", large_values)


def on_device(bench, folder, ov_config, taps):
    """Without taps, GenAI is as it is on a GPU: only its answers can be seen."""
    home = runner("genai", "llava", folder=folder)
    at_home = compare_runners(bench, runner("genai-sdpa", "llava"), home, [PROBE])
    assert at_home.verdict == "match"
    return check_on_device(bench, at_home, replace(home.moved("CPU", ov_config), taps=taps))


@pytest.mark.parametrize("taps", [pytest.param(True, marks=pytest.mark.slow), False], ids=["tapped", "replayed"])
def test_an_overflow_is_found_in_its_layer(bench, overflowing, taps):
    comparison = on_device(bench, overflowing, F16_CACHE | {"NUM_STREAMS": "1"}, taps)
    first = comparison.as_dict()["first_divergence"]
    assert (first["stage"], first["cause"]) == ("logits", "fp16_overflow")
    assert first["layer"].endswith("layers.1.self_attn")
    blamed = first["evidence"].partition("Replayed")[2]
    assert "KV_CACHE_PRECISION=f16" in blamed and "NUM_STREAMS" not in blamed
    assert "NaN" in first["layer_evidence"]
    assert isinstance(plots.layers(comparison), Plot)


def test_a_device_without_taps_matches_by_its_replays(bench, overflowing):
    comparison = on_device(bench, overflowing, {}, taps=False)
    assert comparison.verdict == "match"
    assert comparison.probes[0].evidence.move.replayed and comparison.warnings


def test_a_used_pipeline_is_checked_on_a_device_without_taps(bench, tmp_path):
    """Another folder stands for a device that keeps something of the first request."""
    leak = altered.with_state(altered.growing(-3))
    leaking = altered.with_graph(tiny.export("llava"), tmp_path / "x", "vision_embeddings", leak)
    home = runner("genai-sdpa", "llava")
    at_home = compare_runners(bench, runner("genai", "llava"), home, [PROBE])
    found = check_on_device(bench, at_home, replace(home, folder=leaking, taps=False))
    assert {one.probe.name: one.verdict for one in found.probes} == {"image": "match", "in-sequence": "diverged"}
    assert found["in-sequence"].differences == [("generation", "state_leak")]


def test_numbered_pictures_do_not_block_a_device_without_taps(bench):
    pictures = [replace(card(60, 45, seed), number=1 - seed) for seed in (0, 1)]
    probe, home = Probe.ask("two", *pictures, "what differs", max_new_tokens=3), runner("genai-sdpa", "llava")
    at_home = compare_runners(bench, runner("genai", "llava"), home, [probe])
    assert at_home.verdict == check_on_device(bench, at_home, replace(home, taps=False)).verdict == "match"


def test_drift_in_bf16_is_put_down_to_that_setting(bench):
    if check_properties("CPU", BF16):
        pytest.skip("this CPU cannot round to bf16")
    comparison = on_device(bench, tiny.export("llava"), BF16, taps=False)
    first = comparison.as_dict()["first_divergence"]
    assert (first["stage"], first["cause"]) == ("vision", "runtime_setting")
    assert "drifts most" in first["layer_evidence"]
    assert 2**-11 < comparison.probes[0]["vision"].decisive.error < 2**-4  # bf16 keeps 8 bits


def test_only_the_candidate_moves(tmp_path):
    sides = {"reference": "prototype", "candidate": "prototype", "output_dir": tmp_path, "max_new_tokens": 3}
    result = compare(tiny.export("idefics3"), ov_config='{"KV_CACHE_PRECISION": "u8"}', **sides)
    found = result.as_dict()
    assert (found["verdict"], found["first_divergence"]["cause"]) == ("diverged", "runtime_setting")
    cache = {side: facts["identity"]["properties"]["KV_CACHE_PRECISION"] for side, facts in found["provenance"].items()}
    assert cache == {"reference": "f32", "candidate": "u8"}
    assert result.write_report().is_file()


def test_a_fault_of_the_port_is_not_blamed_on_the_device(bench, compare, tmp_path):
    at_home = compare(altered.with_settings(tiny.export("idefics3"), tmp_path / "x", image_mean=[0.4] * 3))
    comparison = check_on_device(bench, at_home, at_home.candidate.moved("CPU", F16_CACHE))
    assert comparison.probes == at_home.probes
    assert "KV_CACHE_PRECISION=f16" in comparison.warnings[-1]


@pytest.mark.slow
def test_an_accepted_difference_does_not_keep_the_candidate_from_its_settings(tmp_path):
    export = altered.with_settings(tiny.export("idefics3"), tmp_path / "x", image_mean=[0.4] * 3)
    sides = {"reference": "prototype", "candidate": "prototype", "candidate_model": export, "requests": [PROBE]}
    accepted = {"image": {"stage": "processor", "cause": "normalization", "reason": "It is meant so"}}
    options = {"accepted_differences": accepted, "ov_config": {"KV_CACHE_PRECISION": "u8"}, "output_dir": tmp_path}
    found = compare(tiny.export("idefics3"), **sides, **options)
    assert found.verdict == "diverged"
    assert found.comparison["image"].differences == [("processor", "normalization"), ("logits", "runtime_setting")]


def test_a_precision_that_the_device_lacks_is_read_back():
    has_f16 = "FP16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    warnings = check_properties("CPU", {"INFERENCE_PRECISION_HINT": "f16"})
    instead = [bool(re.search("computes in (f32|bf16) all the same", warning)) for warning in warnings]
    assert instead == [True] * (not has_f16)


@pytest.mark.parametrize(
    ("properties", "message"),
    [({"kv_cache_precison": "u8"}, "Did you mean 'KV_CACHE_PRECISION'"), ({"KV_CACHE_PRECISION": "u9"}, "Supported")],
)
def test_a_property_that_the_device_refuses_is_bad_input(properties, message):
    with pytest.raises(BadInput, match=message):
        check_properties("CPU", properties)
