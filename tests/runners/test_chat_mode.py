"""GenAI stays in chat mode after a ChatHistory. That is a fault of its own, and must not reach other requests."""

from dataclasses import replace

import pytest

from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.probes.suite import after_a_history
from enabler_utils.verdict.runners import compare_runners
from support.bench import runner, shared_bench


@pytest.mark.parametrize("candidate", ["genai", "genai-sdpa"])
def test_a_request_after_a_history_is_right_unless_the_caller_leaves_the_chat_open(candidate):
    left_open = after_a_history(3)
    probes = [left_open, replace(left_open, name="closed", leaves_chat_open=False)]
    with shared_bench() as bench:
        found = diagnose(
            bench, compare_runners(bench, runner("optimum", "qwen2_vl"), runner(candidate, "qwen2_vl"), probes)
        )
    assert found["closed"].verdict == "match"
    first = found[left_open.name].describe_divergence()
    assert (first["stage"], first["cause"]) == ("tokens", "chat_mode")
