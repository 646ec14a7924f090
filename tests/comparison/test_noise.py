"""An error past the default is held against the noise of that model on that input."""

from dataclasses import replace

import numpy as np
import openvino.opset13 as ops
import pytest
from benchmarks.noise import pictures

from enabler_utils import compare
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS
from enabler_utils.verdict.measures import measure_tensors, relative_error
from enabler_utils.verdict.runners import compare_runners
from enabler_utils.verdict.tolerance import DEFAULT, Tolerance
from support import tiny, trained
from support.altered_export import on_output, scaled_output, with_graph
from support.bench import runner, shared_bench

PROBE = Probe.ask("image", card(112, 112), "what is it", max_new_tokens=3)


def magnifying_rounding(offset):
    """Adds a term that is zero but for rounding, as a trained model's worst rows magnify it."""

    def change(output):
        positive = ops.add(ops.abs(output), np.float32(offset))
        return ops.add(output, ops.multiply(ops.subtract(ops.exp(ops.log(positive)), positive), np.float32(1000)))

    return on_output(change)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Two exports that compute the same and round differently, each by more than the default tolerance."""
    folder = tmp_path_factory.mktemp("noisy")
    return [
        with_graph(tiny.export("llava"), folder / str(n), "vision_embeddings", magnifying_rounding(n)) for n in (1, 1.1)
    ]


def compared(reference, candidate, tolerance=DEFAULT):
    sides = (runner("genai-sdpa", "llava", folder=folder) for folder in (reference, candidate))
    with shared_bench() as bench:
        return compare_runners(bench, *sides, [PROBE], tolerance).probes[0]


def test_rows_are_judged_by_their_own_noise():
    reference = np.ones((3, 4), np.float32)
    noise = np.array([1e-6, 1e-6, 2e-4])

    def verdict(*errors, noise=noise):
        return DEFAULT.check(
            measure_tensors("a", reference, reference * (1 + np.array(errors))[:, None]), noise
        ).verdict

    assert verdict(0, 5e-5, 5e-5) == "match"
    assert verdict(0, 0, 5e-4) == "close"
    assert verdict(0, 5e-4, 0) == verdict(0, 0, 2e-3) == "diverged"
    assert verdict(0, 0, 2e-2, noise=np.ones(3)) == "diverged"


def test_the_references_own_noise_is_no_divergence_in_an_ir_folder(noisy):
    result = compared(*noisy)
    check = result["vision"].decisive
    assert (result.verdict, result["vision"].harmless) == ("close", "float_noise")
    assert DEFAULT.limit < check.error < DEFAULT.noise_factor * check.noise
    assert result["vision"].as_dict()["noise"] == check.noise


def test_a_scale_shows_through_that_noise(noisy, tmp_path):
    scaled = with_graph(noisy[1], tmp_path / "x", "vision_embeddings", scaled_output(1.005))
    assert compared(noisy[0], scaled).first_divergence.stage == "vision"


def test_the_candidates_own_noise_excuses_nothing(noisy):
    result = compared(tiny.export("llava"), noisy[0])
    assert result.first_divergence.stage == "vision"
    assert result["vision"].decisive.noise < 1e-5


def test_a_chosen_tolerance_stands_alone(noisy):
    assert compared(*noisy, Tolerance(1e-4)).verdict == "diverged"
    assert compared(*noisy, Tolerance(1e-2)).verdict == "match"


def test_a_run_that_passes_measures_no_noise(tmp_path):
    with Bench(tmp_path) as bench:
        comparison = compare_runners(
            bench, runner("prototype", "idefics3"), runner("prototype-paged", "idefics3"), [PROBE]
        )
    assert comparison.verdict == "match"
    assert sorted(path.name.rsplit("-", 1)[0] for path in tmp_path.glob("traces/[!.]*")) == [
        "prototype-free",
        "prototype-paged-free",
    ]


def test_the_report_shows_a_chosen_tolerance(tmp_path):
    options = {"reference": "prototype", "candidate": "prototype-paged", "max_new_tokens": 2, "output_dir": tmp_path}
    result = compare(tiny.export("idefics3"), tolerance="2e-3", **options)
    assert result.as_dict()["tolerance"] == result.as_dict()["stages"][-2]["tolerance"] == 2e-3
    assert "0.002" in result.write_report().read_text(encoding="utf-8")
    assert result.arrays("logits").candidate.shape[0] == 2


def test_pytorch_is_held_against_float64_first(tmp_path):
    """Under a limit so low that any rounding exceeds it. A scale is far beyond that rounding."""
    strict, reference = replace(DEFAULT, default=1e-8), runner("transformers", "llava")
    scaled = with_graph(tiny.export("llava"), tmp_path / "x", "vision_embeddings", scaled_output(1.00005))
    with Bench(tmp_path) as bench:
        sound, faulty = (
            compare_runners(bench, reference, runner("optimum", "llava", folder=folder), [PROBE], strict).probes[0]
            for folder in (tiny.export("llava"), scaled)
        )
        exact = bench.trace(replace(reference, float64=True), PROBE)
    assert (sound["vision"].harmless, faulty.first_divergence.stage) == ("float_noise", "vision")
    assert list(tmp_path.glob("traces/transformers-float64-*"))
    assert 0 < relative_error(*(one.turns[0].tensors[IMAGE_EMBEDS] for one in (exact, sound.reference))) < 1e-5


@pytest.mark.slow
def test_a_trained_tower_raises_no_alarm_and_hides_no_scale(tmp_path):
    reference, candidate = (trained.runner(name, "llava-dinov2") for name in ("transformers", "optimum"))
    probes = [Probe.ask(picture.name, picture, "What is it?", max_new_tokens=2) for picture in pictures()[:4]]
    scaled = with_graph(candidate.folder, tmp_path / "x", "vision_embeddings", scaled_output(1.001))
    strict = replace(DEFAULT, default=2e-5)  # so that the noise decides on any CPU
    with shared_bench() as bench:
        sound = compare_runners(bench, reference, candidate, probes, strict)
        faulty = compare_runners(bench, reference, replace(candidate, folder=scaled), probes[:1], strict)
    assert (sound.verdict, sound.stage("vision").harmless) == ("close", "float_noise")
    assert faulty.probes[0].first_divergence.stage == "vision"
