"""Users of who-what-benchmark learn when optimum-intel's input helper builds another prompt than the template."""

import pytest

from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.verdict.runners import compare_runners
from support.bench import runner, shared_bench


@pytest.mark.parametrize(
    ("family", "prompts"),
    [
        ("llava", ["'<s><s>USER: Describe. ASSISTANT:'", "'<s><s>USER: Describe.<image>"]),
        pytest.param("qwen2_vl", [], marks=pytest.mark.slow),
    ],
)
def test_a_warning_shows_the_helpers_prompt_for_each_kind_of_probe(family, prompts):
    probes = [Probe.ask("text", "hi", max_new_tokens=2), Probe.ask("image", card(112, 112), "hi", max_new_tokens=2)]
    with shared_bench() as bench:
        warnings = compare_runners(bench, runner("optimum", family), runner("genai", family), probes).warnings
    assert len(warnings) == len(prompts)
    assert all(f"builds the prompt {prompt}" in warning for prompt, warning in zip(prompts, warnings, strict=True))
