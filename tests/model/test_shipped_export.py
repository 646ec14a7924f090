"""Our export is the one that optimum-cli gives, and wherever it is not, a finding says so."""

import json
import os
import resource
import subprocess
import sys
import sysconfig

import openvino_genai
import pytest

from enabler_utils.models.declarations import weight_format_of
from enabler_utils.models.environment import environment_for
from enabler_utils.models.export import NOTES, export_command, export_findings, export_model
from enabler_utils.models.export.repairs import complete, losses
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source import resolve_model
from support import tiny
from support.command import enabler
from support.local_hub import local_hub
from support.tiny.copies import copy_of, edit_json

FROM_THE_HUB = """
import sys
from pathlib import Path
from enabler_utils.models.environment import environment_for
from enabler_utils.models.export import export_model
from enabler_utils.models.source import resolve_model
source = resolve_model(sys.argv[1], revision=sys.argv[2], subfolder=sys.argv[3])
export_model(source, Path("ours"), weight_format="int4", environment=environment_for(source.files), log=Path("log"))
"""


def assert_the_command_gives_the_same(export, cwd, **variables):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, **variables}
    done = subprocess.run(export_command(export), shell=True, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    (theirs,) = cwd.glob("*-openvino-*")
    assert {path.name for path in theirs.iterdir()} == {path.name for path in export.iterdir()} - {"export.json", NOTES}
    # The XML of a graph holds counters of the process that traced it, and tokenizer.xml holds the chat template.
    compared = [path for path in theirs.iterdir() if not path.name.endswith("_model.xml")]
    assert [path.name for path in compared if path.read_bytes() != (export / path.name).read_bytes()] == []


@pytest.fixture(scope="module")
def fine_tuned(tmp_path_factory):
    """A checkpoint as a training script leaves it, and its export."""
    folder = tmp_path_factory.mktemp("fine-tuned")
    checkpoint = copy_of(tiny.checkpoint("llava"), folder / "it's a $modèle")
    stops = [*ModelFiles(checkpoint).stop_ids[:1], 77]
    edit_json(checkpoint / "generation_config.json", temperature=0.2, eos_token_id=stops)
    template = "Legacy. " + ModelFiles(checkpoint).chat_template
    (checkpoint / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    source = resolve_model(str(checkpoint))
    export = export_model(source, folder / "ir", environment=environment_for(source.files), log=folder / "log")
    return export, stops, template


def test_the_stop_ids_outlast_settings_that_transformers_rejects(fine_tuned):
    export, stops, _ = fine_tuned
    assert openvino_genai.GenerationConfig(export / "generation_config.json").stop_token_ids == set(stops)


def test_the_template_that_optimum_chose_is_kept(fine_tuned):
    export, _, template = fine_tuned
    assert ModelFiles(export).chat_template == openvino_genai.Tokenizer(export).chat_template == template
    *_, finding = export_findings(export)
    assert "chat_template.json and chat_template.jinja differ" in finding


def test_the_printed_command_gives_the_same_export(fine_tuned, tmp_path):
    assert_the_command_gives_the_same(fine_tuned[0], tmp_path, HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("family", ["llava", "idefics3", "qwen2_vl", "mllama"])
def test_a_sound_checkpoint_has_no_findings(family):
    assert export_findings(tiny.export(family)) == ()
    assert (export_command(tiny.export(family)) is None) == (family == "mllama")


def test_nothing_is_claimed_of_a_folder_that_is_not_as_we_made_it(fine_tuned, tmp_path):
    edited = copy_of(fine_tuned[0], tmp_path / "edited")
    assert export_findings(edited)
    (edited / "generation_config.json").unlink()
    for folder in (edited, tiny.checkpoint("llava"), tmp_path / "absent"):
        assert (export_findings(folder), export_command(folder)) == ((), None)


def test_each_file_that_had_to_be_added_is_a_finding(tmp_path):
    checkpoint, folder = ModelFiles(tiny.checkpoint("llava")), copy_of(tiny.export("llava"), tmp_path / "ir")
    for name in ("processor_config.json", "openvino_detokenizer.xml"):
        (folder / name).unlink()
    first, second = complete(checkpoint, folder, "out", trust_remote_code=False)
    assert "leaves processor_config.json out" in first.finding and "tokenizer" in second.finding
    assert resolve_model(str(folder)).kind == "ir"


def test_what_an_export_has_lost_is_a_finding(tmp_path):
    checkpoint = copy_of(tiny.checkpoint("llava"), tmp_path / "checkpoint", weights=False)
    edit_json(checkpoint / "generation_config.json", eos_token_id=[2, 77])
    (checkpoint / "chat_template.jinja").write_text("another")
    (checkpoint / "adapter_config.json").write_text("{}")
    template, stops, adapter = losses(ModelFiles(checkpoint), ModelFiles(tiny.export("llava")))
    assert "lacks the chat template" in template and "[2, 77]" in stops and "adapter" in adapter


@pytest.mark.slow
@pytest.mark.parametrize(
    ("repo", "revision", "subfolder", "recipe"),
    [
        ("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "", "", True),
        ("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "v2", "", True),
        ("owner/my-vlm", "", "merged", False),
    ],
)
def test_int4_from_the_hub_follows_the_models_recipe_where_there_is_one(tmp_path, repo, revision, subfolder, recipe):
    with local_hub() as hub:
        hub.repos[repo] = hub.revisions["v2"] = tmp_path / "served"
        copy_of(tiny.checkpoint("smolvlm"), tmp_path / "served" / subfolder)
        variables = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "NO_PROXY": "127.0.0.1"}
        command = [sys.executable, "-c", FROM_THE_HUB, repo, revision, subfolder]
        subprocess.run(command, env=os.environ | variables, cwd=tmp_path, check=True)
        ours = tmp_path / "ours"
        assert weight_format_of(ModelFiles(ours)) == "int4"
        assert ("--group-size-fallback" in export_command(ours)) == bool(export_findings(ours)) == (not recipe)
        assert_the_command_gives_the_same(ours, tmp_path, **variables)


@pytest.mark.slow
def test_a_full_disk_during_export_says_so(tmp_path):
    def limit_file_size():  # writes then fail halfway, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    arguments = ["compare", tiny.checkpoint("llava"), "--output-dir", tmp_path, "--json"]
    done = enabler(*arguments, preexec_fn=limit_file_size, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert done.returncode == 3 and "the disk is full" in json.loads(done.stdout)["blocker"]
    assert not list(tmp_path.glob("*/*/*export-fp32*/"))
