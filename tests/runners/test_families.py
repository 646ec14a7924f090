"""The real GenAI on both back ends. It matches at every stage, but for the differences that docs/genai.md lists."""

import pytest
from benchmarks.families import compare_family, differences

RESIZED = {"resized": "processor"}
EVERY_IMAGE = dict.fromkeys(("image", "two-images", "resized", "chat"), "tokens")
BOS = {"chat": "tokens"}
# For each family: where the export, paged attention and SDPA first diverge, by probe.
KNOWN = {
    "llava": ({}, BOS, {}),
    "llava_next": ({"resized": "placement"}, BOS, {}),
    "qwen2_vl": ({}, RESIZED, RESIZED | {"chat": "lm_inputs"}),
    "qwen2_5_vl": ({}, RESIZED, RESIZED | {"chat": "lm_inputs"}),
    "qwen3_vl": ({}, RESIZED | {"chat": "vision"}, RESIZED | {"text": "lm_inputs", "chat": "lm_inputs"}),
    "gemma3": ({}, BOS, dict.fromkeys(("image", "text", "two-images", "resized"), "lm_inputs") | {"chat": "tokens"}),
    "gemma4": ({}, {}, {}),  # in a side environment
    "gemma3n": ({}, EVERY_IMAGE, EVERY_IMAGE | {"text": "lm_inputs"}),
}


@pytest.mark.parametrize("family", [*list(KNOWN)[:-1], pytest.param("gemma3n", marks=pytest.mark.slow)])
def test_every_stage_is_observed_and_only_known_differences_show(family):
    comparisons = compare_family(family)
    found = [{name: first["stage"] for name, first in differences(one).items()} for one in comparisons]
    assert found == list(KNOWN[family])
    assert not [first for one in comparisons[1:] for first in differences(one).values() if first["cause"] == "unknown"]
    for comparison, backend in zip(comparisons, ("stateful", "paged", "sdpa"), strict=True):
        assert not {result.verdict for result in comparison["image"].stages} & {"not_observed", "not_applicable"}
        assert comparison["image"].candidate.info["backend"] == backend
        assert not any(compared.doubt for compared in comparison.probes if compared.verdict != "diverged")
        blocked = {compared.probe.name for compared in comparison.probes if compared.blocker}
        assert blocked <= set(KNOWN[family][0])  # only where optimum-intel itself fails
