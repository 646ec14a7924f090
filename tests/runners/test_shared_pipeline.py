"""GenAI serves one probe after another on one pipeline. That saves loads, and shows state that leaks."""

from dataclasses import replace

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.verdict.runners import compare_runners
from support import tiny
from support.altered_export import on_output, with_graph
from support.bench import runner


def asking(*seeds):
    size = geometry_of(runner("genai", "llava").files).native
    return [
        Probe.ask(f"image-{n}", card(*size, seed=seed), "?" * n, max_new_tokens=8) for n, seed in enumerate(seeds, 1)
    ]


def compared(folder, probes, candidate=None):
    with Bench(folder, progress=lambda _: None) as bench:
        sides = runner("genai-sdpa", "llava"), runner("genai", "llava", folder=candidate or tiny.export("llava"))
        return diagnose(bench, compare_runners(bench, *sides, probes))


def shared(comparison):
    return ["-later-" in one.candidate.folder.name for one in comparison.probes]


def leaking(tmp_path, effect):
    """The vision model counts its calls, and GenAI never resets it. `effect` leaves the first call alone."""

    def change(model):
        info = ov.op.util.VariableInfo()
        info.data_shape, info.data_type, info.variable_id = ov.PartialShape([1]), ov.Type.f32, "calls"
        variable = ov.op.util.Variable(info)
        calls = ops.read_value(ops.constant(np.zeros(1, np.float32)), variable)
        model.add_variables([variable])
        model.add_sinks([ops.assign(ops.add(calls, np.float32(1)), variable)])
        on_output(lambda output: effect(output, calls))(model)

    return with_graph(tiny.export("llava"), tmp_path / "leaking", "vision_embeddings", change)


def growing(rate):
    return lambda output, calls: ops.multiply(output, ops.add(ops.multiply(calls, np.float32(rate)), np.float32(1)))


def raising(output, calls):
    longer = ops.convert(ops.concat([ops.constant(np.zeros(2, np.float32)), calls], 0), "i64")
    return ops.reshape(output, ops.add(ops.shape_of(output), longer), False)


def test_probes_with_new_pictures_share_a_pipeline_and_a_known_picture_gets_a_new_one(tmp_path):
    comparison = compared(tmp_path, asking(0, 1, 1, 2))
    assert (comparison.verdict, comparison.warnings, shared(comparison)) == ("match", [], [False, True, False, True])


def test_a_prompt_that_the_prefix_cache_hides_is_judged_on_a_new_pipeline(tmp_path):
    probes = [Probe.ask(text, "the red sea " * 40 + text, max_new_tokens=4) for text in ("what", "hello", "there")]
    comparison = compared(tmp_path, probes)
    assert (comparison.verdict, comparison.warnings, shared(comparison)) == ("match", [], [False] * 3)
    assert len(list(tmp_path.glob("traces/genai-free-later-*/"))) == 1  # it is tried once


@pytest.mark.parametrize(
    ("effect", "seeds"),
    [(growing(0.01), (0, 1)), (raising, (0, 1)), (growing(-30), (0, 0))],
    ids=["in the tensors alone", "an exception", "seen only without taps"],
)
def test_state_that_leaks_from_one_probe_to_the_next_is_a_divergence(tmp_path, effect, seeds):
    candidate, probes = leaking(tmp_path, effect), asking(*seeds)
    assert compared(tmp_path / "alone", probes[1:], candidate).verdict == "match"
    for _ in ("fresh", "from the stored traces"):
        comparison = compared(tmp_path / "both", probes, candidate)
        first = comparison.as_dict()["first_divergence"]
        assert [one.verdict for one in comparison.probes] == ["match", "diverged"]
        assert (first["stage"], first["cause"], first["probe"]) == ("vision", "state_leak", "image-2")


def test_another_answer_on_a_used_pipeline_is_reported_where_it_cannot_be_run_again(tmp_path):
    """Requests with different settings cannot be the turns of one probe."""
    plain, other = asking(0, 1)
    comparison = compared(tmp_path, [plain, replace(other, stop_ids=(1,))], leaking(tmp_path, growing(-30)))
    assert any("another result for image-2 after other probes" in warning for warning in comparison.warnings)
