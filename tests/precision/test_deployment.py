import json

from enabler_utils.diagnosis.defaults import explain_deployment
from enabler_utils.report.display import view
from enabler_utils.runners.runner import STRICT
from enabler_utils.verdict.tolerance import DEFAULT
from support import altered_export as altered
from support import tiny


def test_the_cache_precision_is_blamed_on_a_clean_fp32_export(bench, compare):
    comparison = compare(tiny.export("idefics3"))
    found = explain_deployment(bench, comparison)

    assert found.causes == ("runtime_setting",)
    assert "KV_CACHE_PRECISION" in found.settings or "INFERENCE_PRECISION_HINT" in found.settings  # bf16 processors
    assert "DYNAMIC_QUANTIZATION_GROUP_SIZE" not in found.settings  # which needs compressed weights
    defaults, *_, strict = found.trials
    assert (defaults.properties, strict.properties) == ({}, STRICT)
    assert strict.errors["logits"] <= DEFAULT.limit < defaults.errors["logits"]
    assert comparison.verdict == "match"
    assert json.loads(json.dumps(found.as_dict(), allow_nan=False))["answer"] == found.answer


def test_compression_is_told_from_the_settings_that_it_drowns(bench, compare, int4):
    found = explain_deployment(bench, compare(int4))
    assert found.causes == ("compression", "runtime_setting")
    assert "at vision" in found.answer
    assert "KV_CACHE_PRECISION" in view(found).html


def test_a_fault_that_strict_settings_keep_is_a_bug(bench, compare, tmp_path):
    export = altered.with_settings(tiny.export("idefics3"), tmp_path / "x", image_mean=[0.4] * 3)
    found = explain_deployment(bench, compare(export))
    assert found.causes[0] == "bug"
    assert "diverges at processor" in found.answer
    assert len({trial.errors["processor"] for trial in found.trials}) == 1
