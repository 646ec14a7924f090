import re
import shutil
import subprocess
from pathlib import Path

import pytest

from enabler_utils.errors import BadInput, Blocked
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.family import family_for
from enabler_utils.port.helpers import HELPERS
from enabler_utils.port.port_patch import port_patch
from enabler_utils.port.translate.text import cpp_string
from enabler_utils.report.display import view
from support import tiny
from support.mini_genai import VLM, commit, edit, git, make_checkout, snapshot

SOURCE = f"{VLM}/idefics3/classes.cpp"
HOSTILE = 'x"); exit(1); /* */ ??/\n#error escaped\r\u2028é\\'


def contents(checkout):
    return {path.relative_to(checkout.root): file and file[0] for path, file in snapshot(checkout).items()}


def test_checkout_lists_its_families(checkout):
    assert checkout.families == {"apple": "APPLE", "pear_vl": "PEAR_VL"}


def test_other_folders_are_refused(checkout, tmp_path):
    (tmp_path / "plain" / VLM).mkdir(parents=True)
    (checkout.root / "nested" / VLM).mkdir(parents=True)
    for path, reason in (
        (tmp_path / "absent", "not a folder"),
        (tmp_path, "has no src"),
        (tmp_path / "plain", "not a usable git clone"),
        (checkout.root / "nested", "another repository"),
    ):
        with pytest.raises(BadInput, match=reason):
            Checkout.open(path)


def test_fingerprint_follows_content_below_its_folder(checkout):
    before = checkout.fingerprint("src"), checkout.fingerprint()
    (checkout.root / "tests" / "new.py").write_text("1")
    assert checkout.fingerprint("src") == before[0]
    assert checkout.fingerprint() != before[1]
    edit(checkout, f"{VLM}/vlm_config.hpp", "newest", "last")
    assert checkout.fingerprint("src") != before[0]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_patch_touches_nothing_and_git_applies_it_as_we_do(newline, idefics3, tmp_path, out):
    by_git, by_us = (make_checkout(tmp_path / name, newline) for name in ("a", "b"))
    before = snapshot(by_git)
    patch = port_patch(by_git, idefics3, out)
    assert (patch.state, len([path for path in patch.files if HELPERS not in path])) == ("pending", 8)
    assert snapshot(by_git) == before

    git(by_git.root, "apply", patch.path)
    pending = patch.diff
    assert port_patch(by_us, idefics3, out, apply=True).diff == pending
    assert contents(by_git) == contents(by_us)
    wired = by_us.read(f"{VLM}/vision_encoder.cpp")
    assert wired.count(newline) == wired.count("\n")


def test_every_shared_file_is_wired(checkout, idefics3, out):
    port_patch(checkout, idefics3, out, apply=True)
    assert checkout.families["idefics3"] == "IDEFICS3"
    assert "    PEAR_VL,  // the newest\n    IDEFICS3,\n};" in checkout.read(f"{VLM}/vlm_config.hpp")
    assert "    friend class InputsEmbedderIdefics3;\n" in checkout.read(f"{VLM}/inputs_embedder.hpp")
    for file, base in (("inputs_embedder", "InputsEmbedder"), ("vision_encoder", "VisionEncoder")):
        text = checkout.read(f"{VLM}/{file}.cpp")
        assert text.count('#include "visual_language/idefics3/classes.hpp"') == 1
        branches = re.findall(rf"IDEFICS3\) {{\n.*<{base}Idefics3>\((\w+), device\);\n    }} else {{", text)
        assert branches == ["folder", "memory"]


def test_scaffold_refuses_images(checkout, idefics3, out):
    diff = port_patch(checkout, idefics3, out).diff
    assert "encode is not implemented" in diff
    assert "model.token_types =" not in diff and "model.positions =" not in diff


@pytest.mark.parametrize(
    ("family", "code"),
    [("qwen2_vl", "axes = 3"), ("gemma3", "model.token_types =")],
)
def test_scaffold_adapts_its_text_path_to_the_model(family, code, checkout, out):
    assert code in port_patch(checkout, ModelFiles(tiny.export(family)), out).diff


def test_a_model_that_names_no_placeholder_takes_no_text_token_for_one(checkout, idefics3, variant, out):
    silent = {name: {"image_token": None} for name in ("processor_config", "tokenizer_config")}
    port_patch(checkout, variant(idefics3, config={"image_token_id": None}, **silent), out, apply=True)
    assert "placeholders" not in checkout.read(SOURCE)


def test_second_run_changes_nothing(checkout, idefics3, out):
    first = port_patch(checkout, idefics3, out, apply=True).diff
    before = snapshot(checkout)
    second = port_patch(checkout, idefics3, out, apply=True)
    assert (second.state, second.diff) == ("applied", first)
    assert snapshot(checkout) == before


def test_untouched_scaffold_becomes_the_full_port_and_stays_so(checkout, idefics3, out):
    port_patch(checkout, idefics3, out, apply=True)
    commit(checkout.root)
    git(checkout.root, "apply", "--check", port_patch(checkout, idefics3, out, port="full").path)
    for port in ("full", "scaffold", "full"):
        patch = port_patch(checkout, idefics3, out, port=port, apply=True)
        assert "views::Pixels" in checkout.read(SOURCE) and "not implemented" not in checkout.read(SOURCE)
        assert len(patch.files) == 5  # with its test, and the rules that it adds
        assert not patch.notes


def test_edited_scaffold_is_never_overwritten(checkout, idefics3, out):
    port_patch(checkout, idefics3, out, apply=True)
    edit(checkout, SOURCE, "return model;", "return model;  // mine")
    before = snapshot(checkout)
    assert "are kept" in " ".join(port_patch(checkout, idefics3, out, port="full", apply=True).notes)
    assert snapshot(checkout) == before
    shutil.rmtree(checkout.root / VLM / "idefics3")
    port_patch(checkout, idefics3, out, port="full", apply=True)
    assert "views::Pixels" in checkout.read(SOURCE)


def test_own_sources_are_wired_in_only_if_they_declare_the_classes(checkout, idefics3, out):
    header = checkout.root / VLM / "idefics3" / "classes.hpp"
    header.parent.mkdir()
    header.write_text("// my first thoughts\n")
    with pytest.raises(BadInput, match="would be overwritten"):
        port_patch(checkout, idefics3, out, apply=True)
    header.write_text(own := "class VisionEncoderIdefics3; class InputsEmbedderIdefics3;\n")
    port_patch(checkout, idefics3, out, apply=True)
    assert header.read_text() == own
    assert "idefics3" in checkout.families


def test_known_family_is_left_alone(checkout, idefics3, variant, out):
    port_patch(checkout, idefics3, out, apply=True)
    before = snapshot(checkout)
    patch = port_patch(checkout, variant(idefics3, config={"model_type": "pear_vl"}), out, port="full", apply=True)
    assert (patch.state, patch.path) == ("unneeded", None)
    assert snapshot(checkout) == before


@pytest.mark.parametrize(
    ("file", "old", "anchor"),
    [
        ("vlm_config.hpp", "enum class VLMModelType", "enum class VLMModelType"),
        ("vision_encoder.cpp", "} else {", r"2 dispatch chains.*found 1"),
        ("inputs_embedder.hpp", "friend class InputsEmbedderApple;\n    friend", "friend class"),
    ],
)
def test_moved_layout_names_the_anchor(file, old, anchor, checkout, idefics3, out):
    edit(checkout, f"{VLM}/{file}", old, "moved")
    before = snapshot(checkout)
    with pytest.raises(BadInput, match=rf"{file} lacks .*{anchor}"):
        port_patch(checkout, idefics3, out, apply=True)
    assert snapshot(checkout) == before


def test_failed_write_undoes_the_others(checkout, idefics3, out, monkeypatch):
    before, replace = contents(checkout), Path.replace

    def fail_on_the_last(self, target):
        if target.name == "vlm_config.hpp":
            raise PermissionError("open in an editor")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", fail_on_the_last)
    with pytest.raises(Blocked, match="open in an editor"):
        port_patch(checkout, idefics3, out, apply=True)
    assert contents(checkout) == before


def test_a_full_port_needs_a_family(checkout, idefics3, variant, out):
    with pytest.raises(Blocked, match="enabler new-family"):
        port_patch(checkout, variant(idefics3, config={"model_type": "plum"}), out, port="full")


@pytest.mark.parametrize(
    ("model_type", "name"),
    [
        ("Plum-2.5", "plum_2_5"),
        ("3d", "vlm_3d"),
        ("../..", "vlm"),
        ("null", "vlm_null"),
        ("pear-vl", "pear_vl_v2"),
        ("pearvl", "pearvl_v2"),
        ("pruner", "pruner_v2"),
    ],
)
def test_names_are_identifiers_that_nothing_else_has(model_type, name, checkout):
    assert family_for(checkout, model_type).name == name


def test_model_text_stays_in_comments_and_strings(checkout, idefics3, variant, out):
    files = variant(
        idefics3, config={"model_type": HOSTILE}, preprocessor_config={HOSTILE: HOSTILE, "k": "x" * 107 + "\\"}
    )
    patch = port_patch(checkout, files, out, apply=True)
    assert re.fullmatch(r"[ -~\n]*", patch.diff)
    for line in (line for line in patch.diff.splitlines() if "exit(1)" in line):
        assert line.lstrip("+ ").startswith("//") or cpp_string(HOSTILE) in line
    assert not re.search(r"^\+.*(\\|\?\?/)$", patch.diff, re.MULTILINE)
    assert "<image>" not in view(patch).html
    before = snapshot(checkout)
    port_patch(checkout, files, out, apply=True)
    assert snapshot(checkout) == before


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_compiler_reads_back_the_same_bytes(tmp_path):
    same = " && ".join(f"(unsigned char)text[{index}] == {byte}" for index, byte in enumerate(HOSTILE.encode() + b"\0"))
    source = tmp_path / "literal.cpp"
    source.write_text(f"constexpr char text[] = {cpp_string(HOSTILE)};\nstatic_assert({same});\n")
    subprocess.run(["c++", "-std=c++17", "-trigraphs", "-fsyntax-only", source], check=True)
