"""SmolVLM's real weights, whose activations have outliers that random ones lack."""

import os
from pathlib import Path

import pytest

from enabler_utils.core.storage import cache_dir
from enabler_utils.diagnosis.compression import grade_compression
from enabler_utils.models.environment import environment_for
from enabler_utils.models.export import export_model
from enabler_utils.models.source import resolve_model
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.runners import compare_runners
from support import altered_export as altered
from support.bench import ANY_LOSS

pytestmark = pytest.mark.slow
FOLDER = Path(os.environ.get("ENABLER_TEST_EXPORTS") or cache_dir() / "test-exports")
PROBE = Probe.ask("five tiles", card(1003, 241), "Describe this image.", max_new_tokens=8)


@pytest.mark.parametrize(("weight_format", "wrong_mean"), [("int8", False), ("int4", False), ("int4", True)])
def test_smolvlm_is_graded_as_compression_unless_its_mean_is_wrong(tmp_path, weight_format, wrong_mean):
    source = resolve_model("HuggingFaceTB/SmolVLM-256M-Instruct")
    options = {"environment": environment_for(source.files), "log": tmp_path / "export.log"}
    full, small = (
        export_model(source, FOLDER / f"smolvlm-{name}", weight_format=name, **options)
        for name in ("fp32", weight_format)
    )
    if wrong_mean:
        small = altered.with_settings(small, tmp_path / "mean", image_mean=[0.481, 0.458, 0.408])
    with Bench(FOLDER / "bench") as bench:
        comparison = compare_runners(bench, Runner("optimum", full), Runner("prototype", small), [PROBE])
        comparison = grade_compression(bench, comparison, source.folder, ANY_LOSS)

    (compared,) = comparison.probes
    print(*(f"{result.stage} {result.verdict}: {result.summary}" for result in compared.stages), sep="\n")
    if wrong_mean:
        assert [result.stage for result in compared.stages if result.origin == "own"] == ["processor"]
        assert compared.first_divergence.stage == "processor"
    else:
        assert comparison.verdict == "close"
        assert {compared[stage].harmless for stage in ("vision", "lm_inputs", "logits")} == {"compression"}
