import ast
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from enabler_utils.diagnosis.hypothesis import all_causes
from enabler_utils.errors import Blocked
from enabler_utils.models.registry import family_of
from enabler_utils.playbook.repair import patching
from enabler_utils.port.anchors import Edit
from enabler_utils.port.genai_fixes import SOURCES, TESTS, Fix, all_fixes, write_patch
from support.mini_genai import make_checkout

FILE = f"{SOURCES}/sizes.cpp"
ROUNDING = Edit(file=FILE, replace="std::round", text="std::nearbyint")
FIX = Fix("rounding", "Round to even", ["size_rounding"], [ROUNDING], "def test_rounding():\n    pass\n", (), {})


@pytest.fixture
def checkout(tmp_path):
    made = make_checkout(tmp_path / "genai")
    (made.root / FILE).write_text("int side = std::round(exact);\n", encoding="utf-8")
    return made


@pytest.mark.parametrize("fix", all_fixes(), ids=lambda fix: fix.name)
def test_a_fix_names_known_causes_and_families_and_brings_a_test(fix):
    assert set(fix.causes) <= set(all_causes())
    assert all(family_of(name).genai for name in fix.families)
    assert any(isinstance(node, ast.Assert) for node in ast.walk(ast.parse(fix.test)))


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (("qwen2_vl", "processor", "size_rounding"), ["qwen_rounding"]),
        (("gemma3", "lm_inputs", "position_offset"), ["decode_positions"]),
        (("llava", "tokens", "bos_token"), ["one_bos"]),
        (("llava", "processor", "size_rounding"), []),
        (("llava-qwen2", "logits", "unknown"), []),
    ],
)
def test_a_fix_is_offered_only_for_its_family_and_its_cause(seen, expected):
    assert [fix.name for fix in all_fixes() if fix.may_mend(*seen)] == expected


def test_the_checkout_changes_only_when_asked_and_only_once(checkout, tmp_path):
    patch, _ = write_patch(checkout, [FIX], tmp_path / "fix.patch", apply=False)
    assert (patch.state, patch.files, checkout.read(TESTS)) == ("pending", (FILE, TESTS), None)
    checkout.git("apply", "--check", str(patch.path))
    for _ in range(2):
        assert write_patch(checkout, [FIX], tmp_path / "fix.patch", apply=True)[0].state == "applied"
    assert "nearbyint" in checkout.read(FILE) and checkout.read(TESTS).count("def test_rounding") == 1
    ast.parse(checkout.read(TESTS))


def test_a_fix_whose_anchor_has_moved_changes_nothing(checkout, tmp_path):
    moved = replace(FIX, edits=[ROUNDING, Edit(file=FILE, replace="std::floor", text="std::trunc")])
    patch, drafted = write_patch(checkout, [moved], tmp_path / "fix.patch", apply=True)
    assert (drafted, patch.path, len(patch.problems)) == ([], None, 1) and "std::round" in checkout.read(FILE)


def test_a_patch_is_reported_though_the_comparison_after_it_cannot_run(checkout, tmp_path, monkeypatch):
    def blocked(_):
        raise Blocked("The build cannot be imported.")

    parameters = SimpleNamespace(genai_checkout=checkout.root, apply_patch=True, build_command="make")
    session = SimpleNamespace(parameters=parameters, folder=tmp_path, bench=nullcontext())
    applied = SimpleNamespace(path=tmp_path / "fix.patch", state="applied", problems=())
    monkeypatch.setattr(patching, "_fixes_for", lambda _: [FIX])
    monkeypatch.setattr(patching, "write_patch", lambda *_, apply: (applied, [FIX]))
    monkeypatch.setattr(patching, "build", lambda _: None)
    monkeypatch.setattr(patching, "run", blocked)
    found = patching.patch_genai(SimpleNamespace(plan=SimpleNamespace(session=session), verdict="diverged"))
    assert (found.applied, found.after, found.left) == (True, None, ("The build cannot be imported.",))
