"""Local models as people have them."""

import importlib.util
import json
import os

import numpy as np
import pytest
from safetensors.numpy import save_file

from enabler_utils.errors import BadInput
from enabler_utils.models.source import resolve_model
from support import tiny
from support.tiny.copies import copy_of, edit_json

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


@pytest.fixture
def checkpoint(tmp_path):
    return copy_of(tiny.checkpoint("llava"), tmp_path / "mon modèle")


@pytest.fixture
def ir(tmp_path):
    return copy_of(tiny.export("qwen2_vl"), tmp_path / "exported")


def refusal(folder, **options):
    with pytest.raises(BadInput) as caught:
        resolve_model(str(folder), **options)
    return str(caught.value)


def test_kind_and_name(checkpoint, ir):
    found = [resolve_model(str(folder)) for folder in (checkpoint, ir)]
    assert [(source.name, source.kind) for source in found] == [("mon_modèle", "checkpoint"), ("exported", "ir")]


def test_the_fingerprint_follows_content_and_nothing_else(checkpoint):
    source = resolve_model(str(checkpoint))
    (checkpoint / "README.md").write_text("A note")
    seen = [source.fingerprint()]
    assert seen == [resolve_model(str(tiny.checkpoint("llava"))).fingerprint()]
    for name in ("model.safetensors", "chat_template.jinja", "processor_config.json"):
        path = checkpoint / name
        status, content = path.stat(), path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        seen.append(source.fingerprint())
    assert len(set(seen)) == 4


def test_wrong_paths(checkpoint):
    assert f"Did you mean the folder {checkpoint}?" in refusal(checkpoint.with_name("mon modele"))
    assert "is a file" in refusal(checkpoint / "config.json")
    assert f"Did you mean {checkpoint}?" in refusal(checkpoint.parent)
    assert "No model was given" in refusal(" ")
    assert "does not exist" in refusal(r"C:\models\llava")
    assert "cannot be read" in refusal("x" * 5000)
    assert "Did you mean 'example:qwen2_vl'?" in refusal("example:qwen2vl")


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "revision": "a"},
        {"model_type": "clip", "architectures": ["CLIPModel"], "vision_config": {}, "text_config": {}},
        {"model_type": "vit", "architectures": ["ViTForImageClassification"], "image_size": 224},
        {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], "vision_start_token_id": 5},
    ],
    ids=lambda config: config["model_type"],
)
def test_other_kinds_of_model_are_refused(checkpoint, config):
    (checkpoint / "config.json").write_text(json.dumps(config))
    assert "not a vision-language model" in refusal(checkpoint)


def test_remote_code_needs_trust_only_where_transformers_has_no_code(checkpoint):
    edit_json(checkpoint / "config.json", auto_map={"AutoConfig": "code.Config"})
    assert resolve_model(str(checkpoint)).files.model_type == "llava"
    edit_json(checkpoint / "config.json", model_type="internvl_chat")
    assert "trust_remote_code" in refusal(checkpoint)
    assert resolve_model(str(checkpoint), trust_remote_code=True).files.model_type == "internvl_chat"


def test_absent_or_pickled_weights(checkpoint):
    (checkpoint / "model.safetensors").unlink()
    assert "has no weights" in refusal(checkpoint)
    (checkpoint / "pytorch_model.bin").write_bytes(b"")
    assert "save_pretrained" in refusal(checkpoint)
    assert resolve_model(str(checkpoint), weights=False).kind == "checkpoint"


@pytest.mark.parametrize(("shard", "expected"), [("b.safetensors", "lacks 1 of"), ("../b.bin", "no safetensors file")])
def test_every_shard_must_be_there(checkpoint, shard, expected):
    (checkpoint / "model.safetensors").rename(checkpoint / "a.safetensors")
    index = checkpoint / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"x": "a.safetensors"}}))
    assert resolve_model(str(checkpoint)).kind == "checkpoint"
    edit_json(index, weight_map={"x": "a.safetensors", "y": shard})
    assert expected in refusal(checkpoint)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"quantization_config": {"quant_method": "fp8", "fmt": "e4m3"}}, "fp8"),
        ({"quantization_config": {"quant_method": "compressed-tensors"}}, "compressed-tensors"),
        ({"quantization_config": {"load_in_4bit": True}}, "bitsandbytes"),
        ({"text_config": {"quantization_config": {"quant_method": "hqq"}}}, "hqq"),
        ({"quantization": {"group_size": 64, "bits": 4}}, "unnamed"),
    ],
)
def test_a_checkpoint_that_cannot_be_exported_is_known_from_its_config(checkpoint, ir, config, named):
    for folder in (checkpoint, ir):
        edit_json(folder / "config.json", **config)
    assert named in refusal(checkpoint) and "weight_format" in refusal(checkpoint)
    assert resolve_model(str(checkpoint), weights=False).kind == "checkpoint"
    assert resolve_model(str(ir)).kind == "ir"


@pytest.mark.parametrize(("method", "module", "package"), [("awq", "awq", "autoawq"), ("gptq", *["gptqmodel"] * 2)])
def test_an_exportable_method_needs_its_library(checkpoint, method, module, package):
    if importlib.util.find_spec(module):
        pytest.skip(f"{package} is installed")
    edit_json(checkpoint / "config.json", quantization_config={"quant_method": method, "bits": 4})
    assert package in refusal(checkpoint)


@pytest.mark.parametrize("config", [None, {}, {"quant_method": "mxfp4"}])
def test_what_needs_no_library_is_let_through(checkpoint, config):
    edit_json(checkpoint / "config.json", quantization_config=config)
    assert resolve_model(str(checkpoint)).kind == "checkpoint"


@pytest.mark.parametrize(("name", "dtype"), [("q.qweight", "i4"), ("q.weight_scale_inv", "f4"), ("q.weight", "u4")])
def test_packed_tensors_are_known_without_a_config(checkpoint, name, dtype):
    save_file({name: np.zeros((2, 2), dtype)}, checkpoint / "model.safetensors")
    assert name in refusal(checkpoint)


FILES = [
    ("checkpoint", "config.json"),
    ("checkpoint", "tokenizer.json"),
    ("checkpoint", "processor_config.json"),
    ("checkpoint", "model.safetensors"),
    ("ir", "openvino_language_model.bin"),
    ("ir", "openvino_vision_embeddings_merger_model.xml"),
    ("ir", "openvino_tokenizer.bin"),
    ("ir", "openvino_detokenizer.xml"),
]


@pytest.mark.parametrize(("kind", "name"), FILES)
def test_a_truncated_unpulled_or_missing_file_is_named(request, kind, name):
    path = request.getfixturevalue(kind) / name
    path.write_bytes(path.read_bytes()[:-20])
    assert name in refusal(path.parent)
    path.write_text(LFS_POINTER)
    assert f"{name} is a Git LFS pointer" in refusal(path.parent)
    path.unlink()
    assert name in refusal(path.parent)


def test_weights_that_a_resumed_download_made_too_long_are_refused(checkpoint):
    with (checkpoint / "model.safetensors").open("ab") as file:
        file.write(bytes(20))
    assert "model.safetensors is truncated or damaged" in refusal(checkpoint)


def test_a_family_s_own_parts_are_required(ir):
    for path in ir.glob("*merger*"):
        path.unlink()
    assert "lacks openvino_vision_embeddings_merger_model.xml" in refusal(ir)


def test_a_class_whose_name_tells_no_task_may_be_a_vision_language_model(checkpoint):
    edit_json(checkpoint / "config.json", model_type="nemotron_h_omni", architectures=["NemotronH_Omni_Reasoning_V3"])
    assert resolve_model(str(checkpoint)).kind == "checkpoint"


def test_an_example_is_a_checkpoint_of_its_type():
    example = resolve_model("example:qwen2_vl")
    assert (example.name, example.kind, example.files.model_type) == ("example-qwen2_vl", "checkpoint", "qwen2_vl")


@pytest.mark.parametrize("with_config", [False, True])
def test_an_adapter_folder_gets_the_advice_to_merge_it(tmp_path, with_config):
    folder = copy_of(tiny.checkpoint("llava"), tmp_path / "lora")
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    if not with_config:
        (folder / "config.json").unlink()
    with pytest.raises(BadInput, match=r"LoRA.*merge_and_unload"):
        resolve_model(str(folder))


@pytest.mark.parametrize(
    ("given", "ending"),
    [
        ("https://huggingface.co/owner/vlm?library=x", "is a URL. Give its Hub id instead: owner/vlm"),
        ("hf.co/owner/vlm/tree/main/ov/int4", ": owner/vlm, with subfolder ov/int4"),
        ("https://huggingface.co/owner/vlm/blob/refs%2Fpr%2F3/config.json", ": owner/vlm, with revision refs/pr/3"),
        ("s3://bucket/vlm", "a Hub id such as owner/name."),
        ("owner/vlm@v2", ": owner/vlm, with revision v2"),
        ("owner/vlm/int4", ": owner/vlm, with subfolder int4"),
    ],
)
def test_another_way_to_name_a_hub_model_gets_the_way_that_works(given, ending):
    with pytest.raises(BadInput) as refusal:
        resolve_model(given)
    assert given in str(refusal.value) and str(refusal.value).endswith(ending)


def test_a_local_model_has_sub_folders_but_no_revisions(tmp_path):
    folder = copy_of(tiny.export("llava"), tmp_path / "vlm" / "int4")
    source = resolve_model(str(folder.parent), subfolder="int4")
    assert (source.folder, source.name, source.hub_id) == (folder, "vlm-int4", "")
    for options, message in (
        ({}, "Set subfolder to int4"),
        ({"subfolder": "int8"}, "no sub-folder 'int8'"),
        ({"subfolder": "../vlm/int4"}, "must lie inside"),
        ({"revision": "v2"}, "revision is for Hub models"),
    ):
        with pytest.raises(BadInput, match=message):
            resolve_model(str(folder.parent), **options)
