"""The audit's child on real checkpoints with one thing changed."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from enabler_utils.core.jobs.connection import Connection
from enabler_utils.core.storage import cache_dir, digest
from enabler_utils.models.environment import environment_for
from enabler_utils.models.files import ModelFiles
from enabler_utils.verdict.audit.model import LoadAndAudit
from support import tiny
from support.tiny.copies import copy_of, edit_json

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
HEAD, EMBEDDINGS = "lm_head.weight", "model.text_model.embed_tokens.weight"
QUERY, NORM = "model.text_model.layers.0.self_attn.q_proj.weight", "model.text_model.norm.weight"
ONES = np.ones((4, 64), np.float32)


@pytest.fixture
def model(tmp_path):
    return copy_of(tiny.checkpoint("smolvlm"), tmp_path / "model")


_children = {}


@pytest.fixture(scope="module", autouse=True)
def children_that_end():
    yield
    while _children:
        _children.popitem()[1].finish()


def audit(folder):
    """In the transformers that the family runs in, which is version 4 for SmolVLM. Each version has one child."""
    environment = environment_for(ModelFiles(folder))
    if (key := digest(environment.python_path)) not in _children:
        log = cache_dir() / f"test-audit-{key}.log"
        _children[key] = Connection(log, environment.variables(), preloads=LoadAndAudit.preloads)
    return _children[key].call(LoadAndAudit(folder, True, False), lambda _: None)


def findings(folder):
    found = audit(folder)
    assert not found.unchecked
    return found.findings


def assert_only(folder, cause, *words, blocks=True):
    (found,) = findings(folder)
    assert (found.cause, found.blocks) == (cause, blocks), found
    assert all(word in found.text for word in words), found


def edit_tensors(folder, changes):
    """None removes a tensor, and a function makes one from all the others."""
    tensors = load_file(folder / WEIGHTS)
    tensors |= {name: value(tensors) if callable(value) else value for name, value in changes.items()}
    save_file({name: value for name, value in tensors.items() if value is not None}, folder / WEIGHTS, {"format": "pt"})


def edit_text_config(folder, without=(), **changes):
    stored = json.loads((folder / "config.json").read_bytes())["text_config"]
    edit_json(folder / "config.json", text_config={k: v for k, v in stored.items() if k not in without} | changes)


def shard(folder, second, listed=lambda name: True):
    tensors = load_file(folder / WEIGHTS)
    (folder / WEIGHTS).unlink()
    shards = {"model-1.safetensors": {k: v for k, v in tensors.items() if k != NORM}, "model-2.safetensors": second}
    for name, content in shards.items():
        save_file(content, folder / name, {"format": "pt"})
    places = {key: name for name, content in shards.items() for key in content if listed(key)}
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))


@pytest.mark.parametrize("family", [name for name in tiny.RECIPES if name not in (*tiny.SLOW, "gemma4")])
def test_a_sound_checkpoint_has_no_finding(family):
    found = audit(tiny.checkpoint(family))
    assert (found.findings, found.unchecked) == ((), ())
    assert found.tensors > 40


@pytest.mark.parametrize(
    ("changes", "cause", "words"),
    [
        ({QUERY.replace("weight", "lora_A.weight"): ONES}, "ignored_weights", ["lora_A", "merge_and_unload"]),
        ({QUERY.replace("weight", "bias"): ONES[0]}, "ignored_weights", ["q_proj.bias"]),
        ({QUERY.replace(".0.", ".2."): np.ones((64, 64), np.float32)}, "ignored_weights", ["layers.2"]),
        ({NORM: None}, "made_up_weights", [NORM, "random"]),
        ({HEAD: None}, "made_up_weights", [HEAD]),
        ({QUERY: ONES}, "made_up_weights", [QUERY, "[64, 64]"]),
    ],
)
def test_a_tensor_that_is_lost_or_made_up_is_named(model, changes, cause, words):
    edit_tensors(model, changes)
    assert_only(model, cause, *words)


def test_a_renamed_tensor_is_both_ignored_and_made_up(model):
    edit_tensors(model, {QUERY.replace("weight", "base_layer.weight"): lambda t: t[QUERY], QUERY: None})
    assert [found.cause for found in findings(model)] == ["made_up_weights", "ignored_weights"]


def test_a_tied_head_counts_only_if_it_differs(model):
    edit_text_config(model, tie_word_embeddings=True)
    assert_only(model, "overwritten_weights", HEAD, EMBEDDINGS, "tie_word_embeddings")
    edit_tensors(model, {HEAD: lambda tensors: tensors[EMBEDDINGS].astype(np.float16)})
    assert findings(model) == ()
    edit_tensors(model, {HEAD: None})
    assert findings(model) == ()


def test_a_tie_that_drops_the_only_stored_half_is_found(model):
    edit_text_config(model, tie_word_embeddings=True)
    edit_tensors(model, {EMBEDDINGS: None})
    assert any(found.cause == "made_up_weights" and EMBEDDINGS in found.text for found in findings(model))


def test_two_names_for_one_weight_count_only_if_they_differ(tmp_path):
    model = copy_of(tiny.checkpoint("llava"), tmp_path / "model")
    old, new = "language_model.model.norm.weight", "model.language_model.norm.weight"
    edit_tensors(model, {new: lambda tensors: tensors[old].copy()})
    assert findings(model) == ()
    edit_tensors(model, {new: lambda tensors: tensors[old] + 1})
    assert [found.blocks and "norm.weight" in found.text for found in findings(model)] == [True]


def test_what_real_checkpoints_carry_along_is_no_finding(model):
    extras = (
        "model.vision_model.embeddings.position_ids",
        "model.text_model.layers.0.self_attn.rotary_emb.inv_freq",
        "model.vision_model.head.probe",
    )
    edit_tensors(model, dict.fromkeys(extras, ONES))
    save_file({"layers.0.attention.wq.weight": ONES}, model / "consolidated.safetensors")
    save_file(load_file(model / WEIGHTS), model / "backup.safetensors")
    junk = {"is_llama_config": True, "pixel_shuffle_factor": 4, "rope_interleaved": False, "unsloth_version": "1"}
    edit_text_config(model, perceiver_config={"num_key_value_heads": 1}, hidden_activation="silu", **junk)
    edit_json(model / "preprocessor_config.json", do_center_crop=None, default_to_square=True, device=None)
    found = audit(model)
    assert found.findings == ()
    assert "text_config.pixel_shuffle_factor" in found.unread


def test_an_adapter_under_another_name_than_pefts_is_named(model):
    save_file({"q_proj.lora_A.weight": ONES}, model / "adapter_weights.safetensors")
    assert_only(model, "ignored_weights", "adapter_weights.safetensors")


def test_a_training_head_only_warns(model):
    edit_tensors(model, {"v_head.summary.weight": ONES})
    assert_only(model, "ignored_weights", "v_head", blocks=False)


def test_sound_shards_have_no_finding(model):
    shard(model, {NORM: ONES[0]})
    assert findings(model) == ()


def test_a_shard_that_the_index_omits_is_named(model):
    shard(model, {NORM: ONES[0]}, listed=lambda name: name != NORM)
    made_up, ignored = findings(model)
    assert NORM in made_up.text and "model-2.safetensors" in ignored.text


def test_a_tensor_in_two_shards_is_named(model):
    shard(model, {NORM: ONES[0], QUERY: np.ones((64, 64), np.float32)})
    assert_only(model, "ignored_weights", QUERY, "Another shard")


def test_an_old_single_file_that_hides_new_shards_is_named(model):
    old = load_file(model / WEIGHTS)
    shard(model, {NORM: ONES[0]})
    save_file(old, model / WEIGHTS, {"format": "pt"})
    assert_only(model, "ignored_weights", "model-2.safetensors", WEIGHTS)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rope_parameters": {"rope_theta": 100000, "rope_type": "default"}}, ["100000", "rope_theta 10000.0"]),
        ({"rope_parameters": {"rope_theta": 10000, "rope_type": "linear", "factor": 2.0}}, ["factor 2.0"]),
        ({"rope_scaling": {"rope_type": "default", "rope_theta": 5e5}}, ["rope_theta 500000"]),
        ({"layer_types": ["sliding_attention", "full_attention"]}, ["text_config.layer_types"]),
        ({"final_logit_softcapping": 30.0}, ["final_logit_softcapping", "LlamaConfig"]),
        ({"rope_thetta": 5e5}, ["Did you mean rope_theta"]),
    ],
)
def test_a_setting_that_the_language_model_drops_is_named(model, changes, words):
    edit_text_config(model, without=["rope_theta"], **changes)
    assert_only(model, "ignored_setting", *words)


def test_a_newer_name_is_no_finding_where_the_value_is_in_force(model):
    edit_text_config(model, rope_theta=100000, rope_parameters={"rope_theta": 100000, "rope_type": "default"})
    edit_json(model / "config.json", transformers_version="5.2.0")
    assert findings(model) == ()
    edit_text_config(model, some_new_switch=True)
    assert_only(model, "ignored_setting", "some_new_switch", "5.2.0", blocks=False)


def test_a_setting_at_the_wrong_level_is_named(model):
    edit_json(model / "config.json", rms_norm_eps=1e-3)
    assert_only(model, "ignored_setting", "rms_norm_eps", "0.001")


def test_an_image_setting_that_nothing_reads_is_named(model):
    edit_json(model / "preprocessor_config.json", do_center_crop=True)
    assert_only(model, "ignored_setting", "do_center_crop")


def test_two_processor_files_that_disagree_are_named(model):
    stored = json.loads((model / "preprocessor_config.json").read_bytes())
    edit_json(model / "processor_config.json", image_processor=stored | {"image_mean": [0.5, 0.4, 0.3]})
    assert_only(model, "ignored_setting", "image_mean", "[0.5, 0.4, 0.3]")


def test_a_size_that_gives_way_to_max_pixels_only_warns(tmp_path):
    model = copy_of(tiny.checkpoint("qwen2_vl"), tmp_path / "model")
    stored = json.loads((model / "processor_config.json").read_bytes())["image_processor"]
    limits = {"max_pixels": 50176, "size": {"shortest_edge": 3136, "longest_edge": 99999}}
    edit_json(model / "processor_config.json", image_processor=stored | limits)
    assert_only(model, "ignored_setting", "size", "max_pixels", blocks=False)


def test_an_added_token_that_gets_another_id_is_named(model):
    declared = json.loads((model / "tokenizer_config.json").read_bytes())["added_tokens_decoder"]
    extra = {"9999": next(iter(declared.values())) | {"content": "<box>"}}
    edit_json(model / "tokenizer_config.json", added_tokens_decoder=declared | extra)
    assert_only(model, "ignored_setting", "<box>", "not 9999")


def test_a_bos_token_that_is_asked_for_and_not_added_warns(model):
    edit_json(model / "tokenizer_config.json", add_bos_token=True)
    assert_only(model, "ignored_setting", "add_bos_token", blocks=False)


def test_a_part_that_cannot_be_audited_says_so(model):
    edit_text_config(model, num_attention_heads="four")
    assert "tensors" in audit(model).unchecked[0]
