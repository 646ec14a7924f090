"""Hub models, through the real client and a server of our own."""

import json
import os
import subprocess
import sys

import pytest

from support import tiny
from support.local_hub import local_hub
from support.tiny.copies import copy_of, edit_json

RESOLVE = """
import json, sys
from pathlib import Path
from enabler_utils.errors import EnablerError
from enabler_utils.models.source import resolve_model
from enabler_utils.playbook.workspace import claim_workspace
try:
    source = resolve_model(sys.argv[1], weights=sys.argv[2] == "True", revision=sys.argv[3], subfolder=sys.argv[4])
    result = {"name": source.name, "kind": source.kind, "folder": str(source.folder)}
    result |= {"hub_id": source.hub_id, "workspace": claim_workspace(Path("out"), source).name}
except EnablerError as error:
    result = {"status": error.exit_status, "message": str(error)}
heavy = {"torch", "transformers", "optimum", "openvino"} & set(sys.modules)
print(json.dumps({**result, "heavy": sorted(heavy)}))
"""


@pytest.fixture
def hub():
    with local_hub() as server:
        yield server


@pytest.fixture
def resolve(hub, tmp_path):
    def run(model, weights=True, revision="", subfolder="", **variables):
        own = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        own |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "NO_PROXY": "127.0.0.1", **variables}
        command = [sys.executable, "-c", RESOLVE, model, str(weights), revision, subfolder]
        result = json.loads(subprocess.run(command, env=own, cwd=tmp_path, capture_output=True, check=True).stdout)
        assert result.pop("heavy") == []
        return result

    return run


@pytest.fixture
def repository(hub, tmp_path):
    folder = hub.repos["owner/my-vlm"] = copy_of(tiny.checkpoint("llava"), tmp_path / "served")
    (folder / "onnx").mkdir()
    for name in ("onnx/model.onnx", "onnx/config.json", "pytorch_model.bin", "consolidated.safetensors", "code.py"):
        (folder / name).write_text("unused")
    return folder


def test_only_what_is_needed_is_downloaded_and_then_works_offline(hub, resolve, repository):
    needed = {path.name for path in tiny.checkpoint("llava").glob("[!.]*")}
    assert resolve("owner/my-vlm", weights=False)["name"] == "my-vlm"
    assert hub.downloaded == needed - {"model.safetensors"}
    online = resolve("owner/my-vlm")
    assert hub.downloaded == needed

    assert resolve("owner/my-vlm", HF_HUB_OFFLINE="1") == online
    assert online["hub_id"] == "owner/my-vlm"
    assert resolve(online["folder"]) == online | {"hub_id": ""}
    assert resolve(online["folder"].partition("snapshots")[0]) == online | {"hub_id": ""}


def test_an_exported_repository_is_an_ir(hub, resolve):
    hub.repos["owner/exported"] = tiny.export("llava")
    assert resolve("owner/exported")["kind"] == "ir"


def test_a_text_model_is_refused_from_its_config_alone(hub, resolve, repository):
    (repository / "config.json").write_text('{"model_type": "llama", "architectures": ["LlamaForCausalLM"]}')
    assert "not a vision-language model" in resolve("owner/my-vlm")["message"]
    assert hub.downloaded == {"config.json"}


def test_weights_that_cannot_be_exported_are_not_downloaded(hub, resolve, repository):
    edit_json(repository / "config.json", quantization_config={"quant_method": "fp8"})
    assert resolve("owner/my-vlm")["status"] == 2
    assert "model.safetensors" not in hub.downloaded


def test_pickled_weights_are_refused_without_being_downloaded(hub, resolve, repository):
    (repository / "model.safetensors").unlink()
    assert "pickled" in resolve("owner/my-vlm")["message"]
    assert "pytorch_model.bin" not in hub.downloaded


@pytest.mark.parametrize(
    ("model", "variables", "expected"),
    [
        ("owner/my-vlm", {}, "is gated"),
        ("owner/absent", {}, "Check the spelling"),
        ("owner/my-vlm", {"HF_HUB_OFFLINE": "1"}, "HF_HUB_OFFLINE is set"),
    ],
)
def test_a_model_out_of_reach_is_bad_input(hub, resolve, repository, model, variables, expected):
    hub.gated.add("owner/my-vlm")
    result = resolve(model, **variables)
    assert result["status"] == 2
    assert expected in result["message"]


def test_a_mistyped_folder_that_looks_like_a_hub_id_gets_a_suggestion(resolve, tmp_path):
    (tmp_path / "models" / "llava-7b").mkdir(parents=True)
    assert "llava-7b?" in resolve("models/lava-7b")["message"]


def test_a_cached_copy_stands_in_for_no_answer_but_hides_no_refusal(hub, resolve, repository):
    resolve("owner/my-vlm", weights=False)
    hub.failure = 503
    lacking = resolve("owner/my-vlm")
    assert (lacking["status"], "503" in lacking["message"], "has no weights" in lacking["message"]) == (3, True, True)
    folder = resolve("owner/my-vlm", weights=False)["folder"]
    for hub.failure in (401, 404):
        result = resolve("owner/my-vlm", weights=False)
        assert result["status"] == 2
        assert f"HTTP {hub.failure}" in result["message"] and folder in result["message"]


def test_revisions_and_sub_folders_are_fetched_and_kept_apart(hub, resolve, repository, tmp_path):
    copy_of(tiny.export("llava"), repository / "ov" / "int4")
    hub.revisions["ov/int4"] = tiny.export("llava")

    inner = resolve("owner/my-vlm", subfolder="ov\\int4/")
    assert inner["kind"] == "ir" and all(name.startswith("ov/int4/") for name in hub.downloaded)
    branch, main = resolve("owner/my-vlm", revision="ov/int4"), resolve("owner/my-vlm", revision="main")
    assert (branch["kind"], main["kind"], main["workspace"]) == ("ir", "checkpoint", "my-vlm")
    assert inner["name"] == branch["name"] and inner["workspace"] != branch["workspace"]

    assert resolve("owner/my-vlm", subfolder="ov/int4", HF_HUB_OFFLINE="1") == inner
    assert resolve("owner/my-vlm", revision="ov/int4", HF_HUB_OFFLINE="1") == branch
    assert "has no revision 'v9'" in resolve("owner/my-vlm", revision="v9")["message"]
    assert "ov/int4" in resolve("owner/my-vlm", subfolder="int4")["message"]


def test_an_adapter_is_refused_with_the_advice_to_merge_it(hub, resolve, tmp_path):
    (folder := tmp_path / "lora").mkdir()
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    hub.repos["owner/lora"] = folder
    assert "merge_and_unload" in resolve("owner/lora")["message"]
