"""The taps leave the user's folder and GenAI's answers alone, and say so loudly if not."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
from openvino.utils import replace_node

from enabler_utils.core.jobs import connection
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.worker.tapped_view import write_tapped_view
from enabler_utils.verdict.runners import compare_runners
from support import tiny
from support.bench import runner

PROBE = Probe.ask("text", "hello there", max_new_tokens=4)


@pytest.mark.parametrize("symlinks", [True, False])
def test_weights_are_never_copied(tmp_path, monkeypatch, symlinks):
    def refuse(*_):
        raise OSError("a privilege that Windows users lack")

    export = shutil.copytree(tiny.export("llava"), tmp_path / "export")
    if not symlinks:
        monkeypatch.setattr(Path, "symlink_to", refuse)
    view = write_tapped_view(export, tmp_path / "view", paged=False)
    weights = list(export.glob("*.bin"))
    assert weights and all((view / path.name).samefile(path) for path in weights)
    assert [b'type="Tap"' in (folder / "openvino_language_model.xml").read_bytes() for folder in (export, view)] == [
        False,
        True,
    ]


def edit_worker(tmp_path, monkeypatch, old, new, file="tap.py"):
    """Workers start from a copy of the package in which the tap is broken."""
    package = shutil.copytree(connection._LAUNCHER.parents[2], tmp_path / "copy" / "enabler_utils")
    edited = package / "runners" / "worker" / file
    assert old in edited.read_text()
    edited.write_text(edited.read_text().replace(old, new))
    monkeypatch.setattr(connection, "_LAUNCHER", package / "core" / "jobs" / "launch.py")


def with_edited_worker(tmp_path, monkeypatch, old, new):
    edit_worker(tmp_path, monkeypatch, old, new)
    with Bench(tmp_path / "bench") as bench:
        return compare_runners(bench, runner("genai-sdpa", "llava"), runner("genai", "llava"), [PROBE])


def test_taps_that_change_the_answer_prevent_a_match(tmp_path, monkeypatch):
    old = "np.copyto(outputs[0].data, passed)"
    comparison = with_edited_worker(
        tmp_path, monkeypatch, old, old.replace("passed", "-passed if 'hidden' in label else passed")
    )
    assert comparison.probes[0]["logits"].verdict == "match"  # both sides are disturbed alike
    assert comparison.verdict == "blocked"
    assert comparison.warnings[0] == comparison.probes[0].doubt


def test_where_taps_cannot_run_the_answers_are_still_compared(tmp_path, monkeypatch):
    old = "def has_evaluate(self) -> bool:\n        return "
    comparison = with_edited_worker(tmp_path, monkeypatch, old + "True", old + "False")
    stages = {result.stage.value: result.verdict for result in comparison.probes[0].stages}
    assert (stages["logits"], stages["generation"], comparison.verdict) == ("not_observed", "match", "blocked")
    assert any(comparison.probes[0].candidate.info["tap_error"] in warning for warning in comparison.warnings)


def test_a_pipeline_that_cannot_run_taps_leaves_them_to_the_next(tmp_path, monkeypatch):
    old = 'properties["prompt_lookup"] = True'
    edit_worker(tmp_path, monkeypatch, old, 'folder /= "absent" * ("extensions" in properties)', "genai_adapter.py")
    probes = replace(PROBE, pipeline={"lookup": True}), PROBE
    with Bench(tmp_path / "bench") as bench:
        infos = [bench.trace(runner("genai", "llava"), probe).info for probe in probes]
    assert [(info["tapped"], "tap_error" in info) for info in infos] == [(False, True), (True, False)]


def test_a_silent_fall_back_from_paged_attention_is_reported(tmp_path):
    folder = shutil.copytree(tiny.export("llava"), tmp_path / "export")
    model = ov.Core().read_model(tiny.export("llava") / "openvino_language_model.xml")
    for node in model.get_ops():  # paged attention needs this operation whole
        if node.get_type_name() == "ScaledDotProductAttention":
            query, key, value, mask, *scale = node.input_values()
            scale = scale[0] if scale else np.float32(query.get_partial_shape()[-1].get_length() ** -0.5)
            scores = ops.add(ops.multiply(ops.matmul(query, key, False, True), scale), mask)
            replace_node(node, ops.matmul(ops.softmax(scores, -1), value, False, False))
    ov.save_model(model, folder / "openvino_language_model.xml", compress_to_fp16=False)
    with Bench(tmp_path / "bench") as bench:
        comparison = compare_runners(
            bench, runner("genai-sdpa", "llava"), runner("genai", "llava", folder=folder), [PROBE]
        )
    assert comparison.probes[0].candidate.info["backend"] == "sdpa"
    assert any("fell back" in warning for warning in comparison.warnings)
