"""Each probe runs on a new pipeline, and then all of them one after another. That shows state that leaks."""

from random import Random

import numpy as np
import openvino.opset13 as ops
import pytest

from enabler_utils.core.store.listing import list_entries, remove_entry
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.verdict.acceptance import Acceptance
from enabler_utils.verdict.runners import compare_runners
from support import tiny
from support.altered_export import growing, with_graph, with_settings, with_state
from support.bench import runner
from support.command import write_family


def asking(*seeds):
    size = geometry_of(runner("genai", "llava").files).native
    return [
        Probe.ask(f"image-{n}", card(*size, seed=seed), "?" * n, max_new_tokens=4) for n, seed in enumerate(seeds, 1)
    ]


def compared(folder, probes, export=None, reference="genai-sdpa"):
    """Both sides run the same export, and so share its state."""
    with Bench(folder, progress=lambda _: None) as bench:
        sides = (runner(name, "llava", folder=export or tiny.export("llava")) for name in (reference, "genai"))
        return diagnose(bench, compare_runners(bench, *sides, probes))


def leaking(tmp_path, effect):
    return with_graph(tiny.export("llava"), tmp_path / "leaking", "vision_embeddings", with_state(effect))


def raising(output, calls):
    longer = ops.convert(ops.concat([ops.constant(np.zeros(2, np.float32)), calls], 0), "i64")
    return ops.reshape(output, ops.add(ops.shape_of(output), longer), False)


def verdicts(comparison):
    return {one.probe.name: (one.verdict.value, *one.differences) for one in comparison.probes}


def test_known_pictures_and_cached_prefixes_raise_no_alarm(tmp_path):
    cached = [Probe.ask(text, "the red sea " * 40 + text, max_new_tokens=4) for text in ("what", "hello")]
    comparison = compared(tmp_path, [*asking(0, 1, 1), *cached])
    assert (comparison.verdict, comparison.warnings, comparison.in_sequence) == ("match", [], 5)
    assert len(comparison.probes) == 5


@pytest.mark.parametrize(
    ("effect", "seeds", "reference"),
    [
        (growing(0.01), (0, 1), "optimum"),
        (raising, (0, 1), "genai-sdpa"),
        pytest.param(growing(-30), (0, 0), "genai-sdpa", marks=pytest.mark.slow),
    ],
    ids=["in the tensors alone", "an exception", "the same picture"],
)
def test_state_that_leaks_from_one_probe_to_the_next_is_a_divergence(tmp_path, effect, seeds, reference):
    found = verdicts(compared(tmp_path / "out", asking(*seeds), leaking(tmp_path, effect), reference))
    assert found == {
        "image-1": ("match",),
        "image-2": ("match",),
        "in-sequence": ("diverged", ("vision", "state_leak")),
    }


def test_neither_what_is_stored_nor_the_order_of_the_probes_changes_a_verdict(tmp_path):
    export, probes, random = leaking(tmp_path, growing(0.5)), asking(0, 1, 2), Random(0)
    cold = verdicts(compared(tmp_path / "cold", probes, export))
    assert cold["in-sequence"][0] == "diverged"
    for _ in range(2):
        compared(tmp_path / "warm", random.sample(probes, random.randint(1, 2)), export)
        for entry in list_entries(tmp_path / "warm"):
            if random.random() < 0.3:
                remove_entry(entry)
        assert verdicts(compared(tmp_path / "warm", random.sample(probes, 3), export)) == cold


@pytest.mark.slow
def test_an_accepted_difference_hides_no_leak(tmp_path):
    export = with_settings(leaking(tmp_path, growing(0.5)), tmp_path / "mean", image_mean=[0.1, 0.2, 0.3])
    accepted = {"image-*": Acceptance(stage="processor", cause="normalization", reason="It is meant so")}
    sides = runner("genai-sdpa", "llava"), runner("genai-sdpa", "llava", folder=export)
    with Bench(tmp_path / "out", progress=lambda _: None) as bench:
        found = compare_runners(bench, *sides, asking(0, 1), accepted=accepted)
    assert found["in-sequence"].first_divergence.stage == "vision"


FLIPPING = """
from enabler_utils.prototype.submodel import SubModel

def tied(self, fed, infer=vars(SubModel).get("plain", SubModel.infer)):
    outputs = infer(self, fed)
    if "logits" in outputs:
        outputs["logits"][..., [70, 71]] = 64
        outputs["logits"][..., 70 + hasattr(self, "used")] += 2.0**-14
        self.used = True
    return outputs

SubModel.plain, SubModel.infer = tied.__defaults__[0], tied
"""


def test_an_answer_that_flips_at_a_near_tie_on_a_used_pipeline_is_listed(tmp_path):
    family = write_family(tmp_path / "f.py")
    family.write_text(family.read_text() + FLIPPING)
    side = runner("prototype", "idefics3", family_file=family)
    with Bench(tmp_path / "out", progress=lambda _: None) as bench:
        found = compare_runners(bench, side, side, [Probe.ask(text, text, max_new_tokens=1) for text in "ab"])
    assert (found.verdict, found["in-sequence"]["generation"].harmless) == ("close", "near_tie")
