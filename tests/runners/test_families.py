"""The real GenAI on both back ends. It matches at every stage, but for the differences that docs/families.md lists."""

import re
from pathlib import Path

import pytest
import yaml

from enabler_utils.models.registry import genai_families
from support import tiny
from support.families import compare_family, differences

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
    "llava_next_video": ({}, *[EVERY_IMAGE | {"text": "tokens"}] * 2),
    "qwen3_5": ({}, *[RESIZED | {"chat": "vision"}] * 2),
    "qwen3_5_moe": ({}, *[RESIZED | {"chat": "vision"}] * 2),
    "muse_glimmer": ({}, {}, {}),
}
RELATIVES = ("qwen2_5_vl",)  # whose differences are those of another family here


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=[pytest.mark.slow] * (name in (*tiny.SLOW, *RELATIVES))) for name in KNOWN]
)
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


POSITIONS = dict.fromkeys(EVERY_IMAGE, "lm_inputs")
OF_GENAI_ALONE = {
    "phi4mm": ({}, {}),
    "gemma4_unified": ({"chat": "logits"}, {"chat": "logits"}),
    "qwen3_omni_moe": (POSITIONS, POSITIONS | {"text": "lm_inputs", "chat": "tokens"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("family", OF_GENAI_ALONE)
def test_genai_is_observed_where_a_reference_is_at_fault_or_a_cause_is_unknown(family):
    for comparison, known in zip(compare_family(family)[1:], OF_GENAI_ALONE[family], strict=True):
        assert {name: first["stage"] for name, first in differences(comparison).items()} == known
        assert not comparison.blocker
        assert "not_observed" not in {result.verdict for result in comparison["image"].stages}


def test_the_table_has_a_row_for_each_type():
    page = (Path(__file__).parents[2] / "docs" / "families.md").read_text(encoding="utf-8")
    table = page.partition("## GenAI's families")[2].partition("\n## ")[0]
    assert set(re.findall("`(.+?)`", " ".join(re.findall(r"^\| (`.+?) \|", table, re.MULTILINE)))) == set(
        genai_families()
    )


def test_the_matrix_file_names_each_family_that_has_a_tiny_checkpoint():
    listed = yaml.safe_load((Path(__file__).parents[2] / "benchmarks" / "families.yaml").read_bytes())["model_id"]
    assert {Path(folder).name for folder in listed} == set(genai_families()) & set(tiny.RECIPES)
