"""The choice of a transformers version."""

import importlib.metadata
import subprocess
import sys

import pytest

from enabler_utils.core import storage
from enabler_utils.core.jobs.processes import child_environment
from enabler_utils.core.storage import write_atomically, write_record
from enabler_utils.errors import Blocked
from enabler_utils.models import environment, support
from enabler_utils.models.environment import environment_for, environment_for_family, transformers_window
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.support import optimum_families, transformers_knows
from enabler_utils.playbook.parameters import Parameters
from enabler_utils.playbook.session import source_of
from support import tiny


def test_the_families_are_those_that_optimum_intel_lists():
    from optimum.exporters.openvino.model_configs import Qwen3VLOpenVINOConfig
    from optimum.exporters.openvino.utils import MULTI_MODAL_TEXT_GENERATION_MODELS

    families = optimum_families()
    assert set(families) == set(MULTI_MODAL_TEXT_GENERATION_MODELS) - {"qwen3_asr"}  # which only listens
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
        ("minicpmv4_7", None, "5.18.0", "5.17.0"),
        ("phi3_v", "4.38.1", "4.53.3", "4.57.6"),
        ("llava", "4.36.0.dev0", "4.57.6", "4.56.0"),
        ("llava", "6.3.0", "6.0.0", "5.15.1"),
        ("idefics3", "5.3.0", "4.57.6", "5.3.0"),
        ("a_new_family", "5.29.0.dev0", "5.29.0", "5.28.1"),
        ("a_new_family", None, "5.16.0", "5.15.1"),
        ("vipllava", "5.20.0", "5.20.0", "5.15.1"),
        ("lfm3_vl", "5.27.1", "5.27.1", "5.20.0"),  # optimum-intel's bounds are those of the makers' own code
    ],
)
def test_windows(model_type, saved_by, inside, outside):
    window = transformers_window(model_type, saved_by)
    assert inside in window
    assert outside not in window


@pytest.mark.parametrize("name", ["llava", "mllama"])
def test_a_fitting_installation_is_used_as_it_is(name):
    assert environment_for(ModelFiles(tiny.checkpoint(name)), allow_side=False).python_path == ()


def test_with_side_environments_off_the_error_gives_a_command_within_optimum_intels_bounds():
    with pytest.raises(Blocked, match=r'-m pip install "transformers[^"]*>=5\.18\.0" "huggingface-hub<2'):
        environment_for_family("minicpmv4_7", allow_side=False)


def test_with_side_environments_off_an_example_fetches_none(tmp_path, monkeypatch):
    monkeypatch.setenv("ENABLER_CACHE", str(tmp_path))
    monkeypatch.setattr("enabler_utils.models.environment._install", lambda *_: pytest.fail("it was fetched"))
    with pytest.raises(Blocked, match="Side environments are turned off"):
        source_of(Parameters(model_id="example:minicpmv4_7", side_environment=False))


def test_optimum_intel_keeps_a_checkpoint_with_the_code_that_it_was_written_for():
    assert "5.20.0" in transformers_window("lfm3_vl", "5.27.1", own_code=True)


def test_a_side_environment_serves_children_only_and_is_shared(capsys):
    installed = importlib.metadata.version("transformers")
    side = environment_for_family("idefics3")
    command = [sys.executable, "-c", "import transformers; print(transformers.__version__)"]
    seen = subprocess.run(command, env=child_environment(side.python_path), capture_output=True, text=True, check=True)
    assert seen.stdout.strip() == side.versions()["transformers"] != installed
    assert importlib.metadata.version("transformers") == installed
    assert not (side.python_path[0] / "numpy").exists()
    capsys.readouterr()
    assert environment_for_family("smolvlm") == side
    assert capsys.readouterr().err == ""


def test_a_side_environment_is_taken_only_if_it_has_the_type_and_suits_optimum_intel(tmp_path, monkeypatch):
    root = tmp_path / "environments" / environment_for_family("idefics3").python_path[0].parent.name
    held = {"a": ("5.18.0", "1.9.0", ""), "b": ("5.18.1", "2.1.0", '"new_vl"'), "c": ("5.99.0", "2.1.0", "")}
    for name, (version, hub, types) in held.items():
        record = {"transformers": version, "packages": [f"huggingface_hub=={hub}"]}
        write_record(root / name / "environment.json", record)
        write_atomically(root / name / "transformers" / "__init__.py", "")
        write_atomically(root / name / "transformers" / "models" / "auto" / "auto_mappings.py", types)
    monkeypatch.setenv("ENABLER_CACHE", str(tmp_path))
    assert environment_for_family("minicpmv4_7").python_path == (root / "a",)
    assert environment_for_family("new_vl").python_path == (root / "b",)


@pytest.mark.parametrize(
    ("model_type", "saved_by", "chosen", "others"),
    [
        ("phi3_v", None, "4.53.3", ["4.51.3"]),
        ("vipllava", "5.20.0", "5.27.1", ["5.21.1", "5.30.0"]),
        ("molmo2", None, "5.27.1", ["5.21.1", "5.30.0"]),
        ("vipllava", "5.29.0", "5.29.2", ["5.30.0"]),
    ],
)
def test_the_version_does_not_depend_on_what_other_models_needed(
    tmp_path, monkeypatch, model_type, saved_by, chosen, others
):
    root = tmp_path / "environments" / environment_for_family("idefics3").python_path[0].parent.name
    monkeypatch.setattr(storage, "cache_dir", lambda: tmp_path)
    monkeypatch.setattr(environment, "run_logged", lambda *args, **more: 1)  # pip fails

    def hold(version):
        write_record(root / version / "environment.json", {"transformers": version})
        write_atomically(root / version / "transformers" / "__init__.py", "")
        write_atomically(root / version / "transformers" / "models" / "auto" / "auto_mappings.py", f'"{model_type}"')

    for version in others:
        hold(version)
    with pytest.raises(Blocked, match="pip could not"):
        environment_for_family(model_type, saved_by)
    hold(chosen)
    assert environment_for_family(model_type, saved_by).transformers_version == chosen


def test_a_failed_installation_leaves_nothing_to_be_mistaken_for_one(tmp_path, monkeypatch):
    monkeypatch.setenv("ENABLER_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(Blocked, match="pip could not set up a side environment"):
        environment_for_family("idefics3")
    assert [path.suffix for path in tmp_path.glob("environments/*/*") if path.parent.is_dir()] == [".log"]
