"""A request must get the answer that it gets alone, however it is served."""

import json
import shutil
import subprocess
import sys

import numpy as np
import openvino.opset13 as ops
import pytest
from PIL import Image

from enabler_utils import compare, evaluate
from enabler_utils.playbook.serving.conditions import OF_THE_SUITE, with_conditions
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.serving import UNLIMITED, Serving
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_runners
from serving.adapters import adapter
from support import tiny
from support.altered_export import growing, with_graph, with_state
from support.bench import runner, shared_bench

slow = pytest.mark.slow


def under(candidate, *names):
    with shared_bench() as bench:
        return with_conditions(bench, Comparison(candidate, candidate, ()), names or OF_THE_SUITE)


def outcomes(comparison):
    return {one.name: one.verdict.value for one in comparison.conditions}


def causes(comparison):
    return {one.probe.name: one.differences for one in comparison.probes}


def test_each_condition_arises_and_a_sound_family_passes_it():
    found = under(runner("genai", "llava"))
    assert outcomes(found) == dict.fromkeys(OF_THE_SUITE, "match") | {"adapter-switch": "not_applicable"}
    assert not found.probes


@slow
@pytest.mark.parametrize(
    ("name", "family", "ran"),
    [
        ("genai-sdpa", "llava", {"after-a-chat", "after-an-error", "after-a-cancel", "streaming", "numbered-pictures"}),
        (
            "genai-server",
            "qwen2_5_vl",
            {"chunked-prefill", "prefix-cache", "beside-others", "after-a-chat", "after-an-error"},
        ),
        ("prototype", "idefics3", {"after-a-chat", "after-an-error", "numbered-pictures"}),
    ],
)
def test_a_runner_gets_the_conditions_that_it_can_meet(name, family, ran):
    found = outcomes(under(runner(name, family)))
    assert found == {one: "match" if one in ran else "not_applicable" for one in OF_THE_SUITE}


@slow
def test_gemma_3_changes_its_answer_when_a_picture_crosses_a_border_and_the_fix_avoids_it(tmp_path):
    options = {"reference": "genai-text", "candidate": "genai", "conditions": "chunked-prefill", "output_dir": tmp_path}
    result = compare(tiny.export("gemma3"), prompt="hi", max_new_tokens=2, **options)
    first = result.as_dict()["first_divergence"]
    assert (result.verdict, first["probe"], first["stage"], first["cause"]) == (
        "diverged",
        "chunked-prefill",
        "logits",
        "chunked_prefill",
    )
    fixed = runner("genai", "gemma3", serving=Serving(scheduler={"max_num_batched_tokens": UNLIMITED}))
    assert str(UNLIMITED) in first["fix"]
    assert outcomes(under(fixed, "chunked-prefill")) == {"chunked-prefill": "not_applicable"}


@slow
@pytest.mark.parametrize(
    ("family", "condition", "has_adapter"),
    [("gemma3", "chunked-prefill", False), ("llava", "chat-left-open", False), ("llava", "adapter-switch", True)],
)
def test_the_script_of_a_condition_needs_only_genai(tmp_path, family, condition, has_adapter):
    options = (
        {"adapter": adapter(tmp_path / "lora"), "adapter_alpha": 2} if has_adapter else {"reference": "genai-text"}
    )
    model = tiny.checkpoint(family) if has_adapter else tiny.export(family)
    options |= {"candidate": "genai", "candidate_model": tiny.export(family) if has_adapter else None}
    result = compare(model, prompt="hi", max_new_tokens=2, conditions=condition, output_dir=tmp_path, **options)
    folder = result.write_reproduction(tmp_path / "report")
    script = (folder / "reproduce.py").read_text(encoding="utf-8")
    assert "enabler_utils" not in script and "transformers" not in script
    assert not (folder / "model").exists() and str(tmp_path) not in (folder / "report.md").read_text(encoding="utf-8")
    arguments = [tiny.export(family), *[tmp_path / "lora"] * has_adapter]
    done = subprocess.run([sys.executable, folder / "reproduce.py", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")


@slow
@pytest.mark.parametrize("name", ["genai", "genai-sdpa"])
def test_a_chat_that_is_left_open_reaches_later_requests(name):
    found = under(runner(name, "qwen2_vl"), "after-a-chat", "chat-left-open")
    assert causes(found) == {"chat-left-open": [("tokens", "chat_mode")]}


@slow
def test_the_prefix_cache_serves_one_adapter_s_state_to_another(tmp_path):
    lora = adapter(tmp_path / "lora")
    cached, plain = (Serving(adapter=lora, scheduler=fields) for fields in (None, {"enable_prefix_caching": False}))
    assert causes(under(runner("genai", "llava", serving=cached), "adapter-switch", "beside-others")) == {
        "adapter-switch": [("logits", "adapter_switch")],
        "beside-others": [("logits", "add_request")],
    }
    for name, serving in (("genai", plain), ("genai-sdpa", cached)):
        assert outcomes(under(runner(name, "llava", serving=serving), "adapter-switch")) == {"adapter-switch": "match"}


@slow
def test_a_leak_between_any_requests_is_not_put_down_to_a_condition(tmp_path):
    leaking = with_graph(tiny.export("llava"), tmp_path / "leaking", "vision_embeddings", with_state(growing(0.5)))
    found = under(runner("genai", "llava", folder=leaking), "prefix-cache", "after-an-error")
    assert causes(found) == dict.fromkeys(("prefix-cache", "after-an-error"), [("vision", "state_leak")])  # noqa: RUF024


@slow
@pytest.mark.parametrize("family", ["qwen3_vl", "gemma4"])
def test_inputs_that_come_in_chunks_are_lined_up_with_the_whole(family):
    whole = runner("genai", family)
    picture = card(*geometry_of(whole.files).native)
    probe = Probe.ask("two", picture, "and", picture, "What differs?", max_new_tokens=3)
    with shared_bench() as bench:
        found = compare_runners(bench, whole, whole.serving_with(scheduler={"max_num_batched_tokens": 3}), [probe])
    assert found["two"]["lm_inputs"].verdict == "match"


@slow
@pytest.mark.parametrize(("tokens", "cause"), [(8, "chunked_prefill"), (4096, None)])
def test_the_user_s_scheduler_runs_and_is_named(tmp_path, tokens, cause):
    model, picture = tiny.export("gemma3"), tmp_path / "card.png"
    Image.fromarray(card(*geometry_of(runner("genai", "gemma3").files).native).pixels()).save(picture)
    scheduler = f'{{"max_num_batched_tokens": {tokens}}}'
    record = compare(
        model, images=[picture], scheduler_config=scheduler, max_new_tokens=3, output_dir=tmp_path
    ).as_dict()
    assert (record["first_divergence"] or {}).get("cause") == cause
    assert any(f"max_num_batched_tokens={tokens}" in line for line in record["coverage"]["covers"])


@slow
def test_a_fault_that_needs_several_new_tokens_in_a_step_shows_in_a_batch_and_in_a_lookup(tmp_path):
    def scaled_for_two_to_four(model):
        result = model.get_results()[0]
        count = ops.reduce_prod(ops.shape_of(model.get_parameters()[0]), np.int64(0))
        is_few = ops.logical_and(ops.greater(count, np.int64(1)), ops.less(count, np.int64(5)))
        scaled = ops.multiply(result.input_value(0), ops.select(is_few, np.float32(1.1), np.float32(1)))
        result.input(0).replace_source_output(scaled.output(0))

    folder = with_graph(tiny.export("llava"), tmp_path / "faulty", "text_embeddings", scaled_for_two_to_four)
    assert causes(under(runner("genai", "llava", folder=folder), "beside-others", "prompt-lookup")) == {
        "beside-others": [("logits", "concurrent_requests")],
        "prompt-lookup": [("logits", "prompt_lookup")],
    }


@slow
def test_a_stream_loses_a_space_after_a_line_break_with_a_detokenizer_like_llama_2_s(tmp_path):
    import openvino as ov
    from openvino_tokenizers import convert_tokenizer
    from tokenizers import Tokenizer, decoders
    from transformers import PreTrainedTokenizerFast

    folder = shutil.copytree(tiny.export("llava"), tmp_path / "stripping")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    steps = [decoders.Replace("Ġ", " "), decoders.Replace("Ċ", "\n"), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    _, detokenizer = convert_tokenizer(PreTrainedTokenizerFast(tokenizer_object=tokenizer), with_detokenizer=True)
    ov.save_model(detokenizer, folder / "openvino_detokenizer.xml")
    found = under(runner("genai-sdpa", "llava", folder=folder), "streaming")
    assert causes(found) == {"streaming": [("generation", "streaming")]}


@slow
def test_evaluate_judges_the_loss_of_cache_eviction_where_compare_names_it(tmp_path):
    sizes = {"start_size": 32, "recent_size": 32, "max_cache_size": 96, "aggregation_mode": "NORM_SUM"}
    scheduler, prompt = {"use_cache_eviction": True, "cache_eviction_config": sizes}, "the red sea " * 80
    options = {"scheduler_config": scheduler, "max_new_tokens": 3, "output_dir": tmp_path}
    assert causes(compare(tiny.export("llava"), prompt=prompt, **options).comparison) == {
        "prompt": [("logits", "cache_eviction")]
    }
    (dataset := tmp_path / "data.json").write_text(json.dumps([{"question": f"{prompt}{n}"} for n in range(5)]))
    result = evaluate(tiny.export("llava"), dataset, **options)
    assert result.comparison.verdict == "match" and result.as_dict()["kl_divergence"] > 1e-6


@slow
def test_a_model_that_gives_logits_for_every_token_of_a_prompt_raises_no_alarm():
    names = ("chunked-prefill", "beside-others", "prompt-lookup")
    assert outcomes(under(runner("genai", "muse_glimmer"), *names)) == dict.fromkeys(names, "match")


@slow
def test_the_prefix_cache_is_wrong_after_nearly_the_same_picture_in_gemma_4_unified():
    found = under(runner("genai", "gemma4_unified"), "prefix-cache")
    assert (causes(found), found.probes[0]["logits"].decisive.turn) == (
        {"prefix-cache": [("logits", "prefix_cache")]},
        3,
    )
