import json

import pytest

from enabler_utils.probes.geometry import geometry_of
from enabler_utils.report.display import view
from enabler_utils.runners.worker.messages import Failure, SizeReport
from enabler_utils.verdict.sweep import Sweep, judge_size, sweep_sides, sweep_sizes
from support.bench import runner

FAMILY = """
import os
from enabler_utils.prototype.families import idefics3

class Encoder(idefics3.Idefics3VisionEncoder):
    def preprocess(self, image):
        {fault}
        return super().preprocess(image)

class Embedder(idefics3.Idefics3InputsEmbedder):
    vision_encoder_class = Encoder
"""


def sweep_with(bench, tmp_path, fault):
    (path := tmp_path / "family.py").write_text(FAMILY.format(fault=fault), encoding="utf-8")
    candidate = runner("prototype", "idefics3", family_file=path)
    return sweep_sizes(bench, runner("prototype", "idefics3"), candidate, (20, 100))


def test_genai_rounds_qwen2_vl_ties_the_wrong_way(bench):
    reference = runner("optimum", "qwen2_vl")
    sides = sweep_sides(geometry_of(reference.files))
    assert len(sides) ** 2 >= 200
    sweep = sweep_sizes(bench, reference, runner("genai", "qwen2_vl"), [side for side in sides if 50 < side < 360])

    assert sweep.verdict == "diverged"
    assert (sweep[350, 350].reference.image_tokens, sweep[350, 350].candidate.image_tokens) == (144, 169)
    at_even_tie = {
        (r.width, r.height) for r in sweep.sizes if 2.5 in (r.width / 28, r.height / 28) or 350 in (r.width, r.height)
    }
    assert {(result.width, result.height) for result in sweep.failures} == at_even_tie
    assert json.loads(json.dumps(sweep.as_dict()))["smallest_failure"]["width"] == sweep.smallest_failure.height == 70


def test_a_clean_pair_agrees_on_flat_pictures_and_tile_boundaries(bench):
    sweep = sweep_sizes(bench, runner("optimum", "idefics3"), runner("prototype", "idefics3"), (1, 3, 64, 65, 256))
    assert {result.verdict for result in sweep.sizes} == {sweep.verdict} == {"match"}
    assert sweep[256, 64].candidate.image_tokens < sweep[256, 65].candidate.image_tokens


def test_a_transposed_grid_differs_though_its_counts_agree(bench, tmp_path):
    sweep = sweep_with(bench, tmp_path, "image = image.swapaxes(0, 1)")
    assert [(result.width, result.height) for result in sweep.failures] == [(20, 100), (100, 20)]
    assert sweep[20, 100].reference.image_tokens == sweep[20, 100].candidate.image_tokens


def test_a_crash_costs_one_size(bench, tmp_path):
    sweep = sweep_with(bench, tmp_path, "image.shape[:2] == (20, 100) and os._exit(7)")
    assert [result.verdict for result in sweep.sizes] == ["match", "blocked", "match", "match"]
    assert sweep.verdict == "blocked"
    assert sweep[100, 20].candidate.lost and sweep.check.cases == ("100x20",)


def test_a_sliver_that_only_the_references_model_rejects_is_refused_by_both(bench, tmp_path):
    """As in LFM2-VL. A picture of 20 by 20 is no sliver, so nothing excuses the candidate there."""
    late = FAMILY.format(fault="assert image.shape[1] != 20 or self.settings['resample'] == 0")  # 0 in a sweep alone
    (tmp_path / "late.py").write_text(late, encoding="utf-8")
    (tmp_path / "early.py").write_text(FAMILY.format(fault="assert image.shape[:2] == (3, 3)"), encoding="utf-8")
    sides = (runner("prototype", "idefics3", family_file=tmp_path / name) for name in ("late.py", "early.py"))
    sweep = sweep_sizes(bench, *sides, (3, 20))
    assert [result.verdict for result in sweep.sizes] == ["match", "not_applicable", "diverged", "diverged"]


def test_a_runner_that_cannot_load_blocks_the_sweep(bench):
    sweep = sweep_sizes(bench, runner("prototype", "idefics3"), runner("prototype", "llava"), (20, 100))
    assert {result.verdict for result in sweep.sizes} == {sweep.verdict} == {"blocked"}


SEEN = SizeReport(image_tokens=4)
REFUSED, RAISED = SizeReport(failure=Failure("refused", "too flat")), SizeReport(failure=Failure("raised", "<oops>"))


@pytest.mark.parametrize(
    ("theirs", "ours", "verdict"),
    [
        (REFUSED, RAISED, "not_applicable"),
        (REFUSED, SEEN, "diverged"),
        (SEEN, RAISED, "diverged"),
        (RAISED, RAISED, "blocked"),
        (SEEN, SizeReport(), "blocked"),
    ],
)
def test_only_numbers_seen_on_both_sides_can_pass(theirs, ours, verdict):
    assert judge_size(theirs, ours, "a", "b")[0] == verdict


def test_a_sweep_of_nothing_is_blocked():
    sweep = Sweep("<a>", "b", (), (), ())
    assert sweep.verdict == "blocked"
    assert "<a>" not in view(sweep).html
