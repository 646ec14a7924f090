import shutil

import pytest

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.diff_check import check_diff
from enabler_utils.port.family import shipped_family
from enabler_utils.port.port_patch import port_patch
from enabler_utils.port.shipped import shipped_edits
from support import tiny
from support.mini_genai import ENGINE, SOURCES, VLM, edit, git, make_checkout, snapshot

NEW = ["lm_inputs.cpp", "lm_inputs.hpp"]
NEW += [f"visual_language/mllama/{name}" for name in ("classes.cpp", "classes.hpp", "processing.hpp")]
WIRED = [f"visual_language/{name}" for name in ("vlm_config.cpp", "vlm_config.hpp", "vision_encoder.cpp")]


@pytest.fixture
def port(out):
    files = ModelFiles(tiny.export("mllama"))
    return lambda checkout, port="full", apply=True: port_patch(checkout, files, out, port=port, apply=apply)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_engine_and_the_port_are_two_patches_that_git_applies(newline, port, out, tmp_path):
    by_git, by_us = (make_checkout(tmp_path / name, newline) for name in ("a", "b"))
    before = snapshot(by_git)
    patch = port(by_git, apply=False)
    assert snapshot(by_git) == before
    engine = git(by_git.root, "apply", "--numstat", out / "genai-engine.patch").split()[2::3]
    assert {*patch.files, *engine} == {
        "tests/cpp/lm_inputs.cpp",
        *(f"{SOURCES}/{path}" for path in (*NEW, *WIRED, *ENGINE)),
    }
    assert all("/visual_language/" in path for path in patch.files) and not any("mllama" in path for path in engine)

    git(by_git.root, "apply", out / "genai-engine.patch")
    git(by_git.root, "apply", patch.path)
    pending = patch.diff
    assert port(by_us).diff == pending
    assert all(by_git.read(path) == by_us.read(path) for path in patch.files)
    scheduler = by_us.read(f"{SOURCES}/continuous_batching/scheduler.hpp")
    assert scheduler.count(newline) == scheduler.count("\n")


def test_every_edit_arrives_and_the_diff_passes_review(port, checkout, out):
    port(checkout)
    assert checkout.families["mllama"] == "MLLAMA"
    for one in shipped_edits(shipped_family("mllama")):
        assert "".join(one.text.split()) in "".join(checkout.read(one.file).split()), one
    assert checkout.read(f"{SOURCES}/continuous_batching/scheduler.hpp").count("!= m_current_batch_key") == 3
    assert not check_diff(checkout, out, "mllama").problems


def test_shared_files_are_edited_once(port, checkout):
    first = port(checkout).diff
    assert port(checkout).diff == first
    shutil.rmtree(checkout.root / VLM / "mllama")
    assert port(checkout).diff == first


def test_scaffold_leaves_the_engine_alone_until_the_port_replaces_it(port, checkout):
    assert all("/visual_language/" in path for path in port(checkout, port="scaffold").files)
    port(checkout)
    assert {f"{SOURCES}/{path}" for path in (*NEW, *ENGINE)} < set(checkout.changed_paths())
    assert checkout.read(f"{VLM}/mllama/geometry.hpp") is None


def test_edited_new_file_is_kept(port, checkout):
    port(checkout)
    edit(checkout, f"{SOURCES}/lm_inputs.cpp", "// Copyright", "// Mine. Copyright")
    shutil.rmtree(checkout.root / VLM / "mllama")
    assert "lm_inputs.cpp differs" in " ".join(port(checkout).notes)
    assert checkout.read(f"{SOURCES}/lm_inputs.cpp").startswith("// Mine.")


@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        ("lm_encoding.cpp", "update_attention_mask_with_beams", "moved", "with_beams.*found 0"),
        ("continuous_batching/scheduler.hpp", "prompt_phase_vllm", "moved", "prompt_phase_vllm.*found 0"),
        ("sampling/sampler.cpp", "drop();", "drop();\n    tokens[banned_token].log();", "banned_token.*found 2"),
    ],
)
def test_moved_anchor_changes_nothing(file, old, new, reason, port, checkout):
    edit(checkout, f"{SOURCES}/{file}", old, new)
    before = snapshot(checkout)
    with pytest.raises(BadInput, match=f"{file} lacks .*{reason}"):
        port(checkout)
    assert snapshot(checkout) == before
