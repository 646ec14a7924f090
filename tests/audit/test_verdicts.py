"""What the audit does to a verdict, and what a verdict says of itself."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from enabler_utils import BadInput, Blocked
from enabler_utils.models.files import ModelFiles
from enabler_utils.verdict.audit.findings import Audit
from enabler_utils.verdict.audit.graph import audit_graph
from enabler_utils.verdict.audit.origin import has_random_weights, note_origin
from support import tiny
from support.command import ROOT, checkpoint, enabler, idefics3, workspace
from support.tiny.copies import copy_of, edit_json

CARD = ROOT / "params" / "card-350x350.png"
QUICK = {"reference": "prototype-paged", "candidate": "prototype"}
ROPE = {"rope_parameters": {"rope_theta": 100000, "rope_type": "default"}}
TRUNCATION = {"direction": "Right", "max_length": 64, "strategy": "LongestFirst", "stride": 0}
EIGHTY_WORDS = " ".join(["word"] * 79 + ["last"])


def edit_text_config(folder, **changes):
    edit_json(folder / "config.json", text_config=ModelFiles(folder).text_config | changes)


@pytest.mark.parametrize("family", [name for name in tiny.RECIPES if name not in tiny.SLOW])
def test_a_sound_export_agrees_with_its_config(family):
    assert audit_graph(ModelFiles(tiny.export(family))).findings == ()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (ROPE, "rope_parameters.rope_theta"),
        ({"rope_theta": 5e5}, "10,000"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, "rope_scaling.factor"),
        ({"rms_norm_eps": 1e-5}, "1e-06"),
        ({"num_hidden_layers": 3}, "2 layers"),
    ],
)
def test_a_setting_that_the_graph_does_not_have_is_named(changed, changes, words):
    edit_text_config(model := changed("idefics3"), **changes)
    (found,) = audit_graph(ModelFiles(model)).findings
    assert words in found.text


def test_a_finding_blocks_a_match_until_it_is_accepted(changed, compared):
    edit_text_config(model := changed("idefics3"), **ROPE)
    found = compared(model, **QUICK)
    assert found["verdict"] == "blocked" and "rope_parameters" in found["blocker"]
    found = compared(model, accepted_differences={"ignored_setting": "A short context."}, **QUICK)
    assert found["verdict"] == "match"
    assert [text for text in found["warnings"] if text.startswith("Accepted:") and text.endswith("A short context.")]


def test_an_adapter_beside_the_model_blocks(changed, compared):
    save_file({"q_proj.lora_A.weight": np.ones(2)}, (model := changed("idefics3")) / "adapter_model.safetensors")
    assert "merge_and_unload" in compared(model, **QUICK)["blocker"]


def test_a_verdict_says_what_it_leaves_out(compared):
    found = compared(tiny.export("idefics3", "int4"), **QUICK)
    assert found["verdict"] == "match"
    assert all(name in found["coverage"]["covers"][0] for name in ("prototype-paged", "text only", "CPU", "f32"))
    left_out = " ".join(found["coverage"]["not_covered"])
    for words in ("PyTorch", "int4", "images", "GenAI"):
        assert words in left_out


def test_a_runner_is_not_compared_with_itself_on_a_copy(tmp_path, changed, compared):
    copy = changed("idefics3")  # its JSON is laid out anew
    (copy / "notes.txt").write_text("mine")
    for folder in (idefics3(), copy):
        with pytest.raises(BadInput, match="compared with itself"):
            compared(idefics3(), reference="prototype", candidate="prototype", candidate_model=folder)
    assert not list(tmp_path.rglob("*.log"))
    with pytest.raises(BadInput, match="with itself"):
        compared(idefics3(), reference="prototype")  # which is what `auto` comes to


def test_a_reference_that_is_cut_short_is_the_one_blamed(changed, compared):
    edit_json((model := changed("llava")) / "tokenizer.json", truncation=TRUNCATION)
    found = compared(model, prompt=EIGHTY_WORDS)
    first = found["first_divergence"]
    assert (first["stage"], first["cause"]) == ("tokens", "truncation")
    assert "optimum, is wrong" in first["evidence"] and "truncation.max_length" in first["evidence"]
    assert [text for text in found["warnings"] if "truncation.max_length" in text]


def test_a_template_that_drops_the_message_on_both_sides_is_no_match(changed, compared):
    model = changed("idefics3", "{% set messages = [{'role': 'user', 'content': 'Hello'}] %}")
    found = compared(model, prompt="What is 2 + 2?", **QUICK)
    assert found["verdict"] == "blocked"
    assert found["stages"][0]["verdict"] == "blocked" and "What is 2 + 2?" in found["blocker"]


def test_an_export_keeps_the_note_of_random_weights_until_they_change(changed):
    export = ModelFiles(changed("llava"))
    note_origin(export, Audit(random_weights=True))
    assert has_random_weights(export)
    (export.folder / "openvino_language_model.bin").write_bytes(b"trained")
    assert not has_random_weights(export)


@pytest.mark.slow
def test_random_weights_are_never_enabled_in_genai(tmp_path):
    done = enabler("run", tiny.checkpoint("llava"), "--steps", "3", "-p", "max_new_tokens", 2, "--output-dir", tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("incomplete") and "weights are random" in done.stdout
    assert has_random_weights(ModelFiles(workspace(tmp_path) / "export-fp32"))


@pytest.mark.slow
def test_a_mistake_that_both_sides_share_blocks_compare_and_run_and_the_export_later(tmp_path, compared):
    model = copy_of(tiny.checkpoint("smolvlm"), tmp_path / "model")
    edit_text_config(model, **ROPE)
    tensors = load_file(model / "model.safetensors")
    del tensors["model.text_model.layers.1.mlp.up_proj.weight"]
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    found = compared(model)
    assert found["verdict"] == "blocked" and "up_proj.weight" in found["blocker"]
    assert [text for text in found["warnings"] if "drops rope_theta 100000" in text]

    done = enabler("run", model, "--steps", "3", "-p", "max_new_tokens", 2, "--output-dir", tmp_path / "out")
    assert done.returncode == 3 and checkpoint(tmp_path / "out", 2)["status"] == "blocked", done.stderr

    warnings = json.dumps(compared(workspace(tmp_path / "out") / "export-fp32", **QUICK)["warnings"])
    assert "up_proj.weight" in warnings and "rope_parameters" in warnings


@pytest.mark.slow
def test_an_export_that_fails_on_a_shape_names_the_weight(tmp_path, compared):
    edit_text_config(model := copy_of(tiny.checkpoint("smolvlm"), tmp_path / "model"), intermediate_size=96)
    with pytest.raises(Blocked, match=r"another shape .* 6 weights"):
        compared(model)
