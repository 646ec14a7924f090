import json

import openvino as ov
from openvino import opset13 as ops

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.report.display import view
from enabler_utils.runners.runner import STRICT
from enabler_utils.verdict.precision.audit import audit_precision
from enabler_utils.verdict.runners import compare_runners
from support import altered_export as altered
from support import tiny
from support.bench import runner


def audit(comparison, requested_format):
    return audit_precision(comparison, ModelFiles(tiny.checkpoint("idefics3")), requested_format)


def test_a_clean_export_shows_what_is_declared_stored_set_and_seen(bench, tmp_path):
    config = {"torch_dtype": "float16", "vision_config": {"dtype": "<b>bfloat16"}, "text_config": {}}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8")
    probe = Probe.ask("image", card(200, 45), "what is it", max_new_tokens=4)
    comparison = compare_runners(bench, runner("optimum", "idefics3"), runner("prototype", "idefics3"), [probe])
    found = audit_precision(comparison, ModelFiles(tmp_path), "fp32")

    assert (found.problems, found.warnings) == ((), ())
    parts = {sub.part: sub for sub in found.sub_models if sub.runner == "optimum"}
    assert (parts["vision_embeddings"].declared, parts["language"].declared) == ("<b>bfloat16", "float16")
    assert parts["language"].in_force == STRICT
    assert parts["language"].constant_bytes["f32"] > 0
    logits = next(seen for seen in found.stages if (seen.runner, seen.stage) == ("prototype", "logits"))
    assert logits.dtypes == ("float32",)
    assert 0 < logits.peak < 100
    assert view(found).html.count("&lt;b&gt;bfloat16") == 1  # escaped, and once for both runners of the folder
    assert json.loads(json.dumps(found.as_dict(), allow_nan=False))["passed"]


def test_an_fp32_export_that_is_compressed_is_a_problem_unless_that_was_asked(compare, int4):
    comparison = compare(int4, reference=int4)
    assert any("language" in p and "int4" in p for p in audit(comparison, "fp32").problems)
    assert audit(comparison, "int4").passed
    assert audit(comparison, None).passed
    assert "asked for as int8" in audit(comparison, "int8").warnings[0]


def test_one_bf16_constant_spoils_an_fp32_export(compare, tmp_path):
    half = altered.on_output(lambda out: ops.multiply(out, ops.convert(ops.constant([1.5], ov.Type.bf16), "f32")))
    export = altered.with_graph(tiny.export("idefics3"), tmp_path / "x", "vision_embeddings", half)
    (problem,) = audit(compare(export, reference=export), "fp32").problems
    assert "vision_embeddings" in problem
    assert "bf16: 2 bytes" in problem


def test_a_cast_of_activations_is_a_problem_in_any_folder(compare, int4, tmp_path):
    export = altered.with_graph(int4, tmp_path / "x", "vision_embeddings", altered.output_through("bf16"))
    (problem,) = audit(compare(export, graded=False), None).problems
    assert "f32->bf16" in problem


def test_values_near_the_limit_of_fp16_are_flagged(compare, tmp_path):
    export = altered.with_graph(
        tiny.export("idefics3"), tmp_path / "x", "vision_embeddings", altered.scaled_output(1e5)
    )
    found = audit(compare(export, reference=export), "fp32")
    assert found.passed
    assert any(warning.startswith("vision/embeds reaches") and "65,504" in warning for warning in found.warnings)
