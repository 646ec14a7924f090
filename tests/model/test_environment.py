"""The choice of a transformers version."""

import importlib.metadata
import subprocess
import sys

import pytest

from enabler_utils.core.jobs.processes import child_environment
from enabler_utils.core.storage import write_atomically, write_record
from enabler_utils.errors import Blocked
from enabler_utils.models import support
from enabler_utils.models.environment import environment_for, environment_for_family, transformers_window
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.support import optimum_families, transformers_knows
from support import tiny


def test_the_families_are_those_that_optimum_intel_lists():
    from optimum.exporters.openvino.model_configs import Qwen3VLOpenVINOConfig
    from optimum.exporters.openvino.utils import MULTI_MODAL_TEXT_GENERATION_MODELS

    families = optimum_families()
    assert set(families) == set(MULTI_MODAL_TEXT_GENERATION_MODELS)
    assert families["qwen3_vl"].min_transformers == Qwen3VLOpenVINOConfig.MIN_TRANSFORMERS_VERSION
    assert families["qwen2_vl"].additional_parts == ["vision_embeddings_merger"]


def test_the_libraries_are_asked_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ENABLER_CACHE", str(tmp_path))
    first = optimum_families()
    assert capsys.readouterr().err  # each child is announced
    support._support_at.cache_clear()  # as in another process
    assert (optimum_families(), transformers_knows("llava"), capsys.readouterr().err) == (first, True, "")


def test_native_and_remote_families_are_told_apart():
    assert transformers_knows("mllama")
    assert not transformers_knows("phi3_v")


@pytest.mark.parametrize(
    ("model_type", "saved_by", "inside", "outside"),
    [
        ("qwen3_5", None, "5.2.0", "5.3.0"),
        ("phi3_v", "4.38.1", "4.53.3", "4.57.6"),
        ("llava", "4.36.0.dev0", "4.57.6", "4.56.0"),
        ("llava", "5.3.0", "5.0.0", "4.57.6"),
        ("idefics3", "5.3.0", "4.57.6", "5.3.0"),
        ("a_new_family", "5.9.0.dev0", "5.9.0", "5.8.1"),
    ],
)
def test_windows(model_type, saved_by, inside, outside):
    window = transformers_window(model_type, saved_by)
    assert inside in window
    assert outside not in window


@pytest.mark.parametrize("name", ["idefics3", "mllama"])
def test_a_fitting_installation_is_used_as_it_is(name):
    assert environment_for(ModelFiles(tiny.checkpoint(name)), allow_side=False).python_path == ()


def test_with_side_environments_off_the_error_gives_the_command():
    with pytest.raises(Blocked, match=r'-m pip install "transformers[^"]*>=5\.2\.0'):
        environment_for_family("qwen3_5", allow_side=False)


def test_a_side_environment_serves_children_only_and_is_shared(capsys):
    installed = importlib.metadata.version("transformers")
    side = environment_for_family("gemma4")
    command = [sys.executable, "-c", "import transformers; print(transformers.__version__)"]
    seen = subprocess.run(command, env=child_environment(side.python_path), capture_output=True, text=True, check=True)
    assert seen.stdout.strip() == side.versions()["transformers"] != installed
    assert importlib.metadata.version("transformers") == installed
    assert not (side.python_path[0] / "numpy").exists()
    capsys.readouterr()
    assert environment_for_family("gemma3n") == side
    assert capsys.readouterr().err == ""


def test_a_newer_version_that_another_family_brought_is_not_taken(tmp_path, monkeypatch):
    side = environment_for_family("gemma4")
    root = tmp_path / "environments" / side.python_path[0].parent.name
    for name, version in (("a", "5.99.0"), ("b", side.transformers_version)):
        write_record(root / name / "environment.json", {"transformers": version})
        write_atomically(root / name / "transformers" / "__init__.py", "")
    monkeypatch.setenv("ENABLER_CACHE", str(tmp_path))
    assert "5.99.0" in transformers_window("gemma4")
    assert environment_for_family("gemma4").python_path == (root / "b",)


def test_a_failed_installation_leaves_nothing_to_be_mistaken_for_one(tmp_path, monkeypatch):
    monkeypatch.setenv("ENABLER_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(Blocked, match="pip could not set up a side environment"):
        environment_for_family("qwen3_5")
    assert [path.suffix for path in tmp_path.glob("environments/*/*") if path.parent.is_dir()] == [".log"]
