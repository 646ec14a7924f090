"""The steps with a checkout, a twin, the full suite, a damaged tokenizer and a cross-attention model."""

import shutil

import pytest

from enabler_utils import BadInput, ImageStep, StepFailed, TextStep
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.verdict.token_audit import audit_tokens
from support import tiny
from support.bench import runner, shared_bench
from support.command import checkpoint, enabler, idefics3, workspace, write_family
from support.mini_genai import make_checkout, snapshot


def test_a_checkout_gets_a_patch_and_only_its_own_fresh_build_can_pass(tmp_path, monkeypatch):
    monkeypatch.setattr("enabler_utils.playbook.steps.step.pass_gates", lambda *_: [])
    checkout, out = make_checkout(tmp_path / "génai"), tmp_path / "out"
    values = {"model_id": idefics3(), "output_dir": out, "genai_checkout": checkout.root, "port": "scaffold"}
    before = snapshot(checkout)
    TextStep(parse_parameters(values)).scaffold()
    assert "idefics3/classes.cpp" in (workspace(out) / "genai-port.patch").read_text(encoding="utf-8")
    assert snapshot(checkout) == before

    # The build succeeds, but the module that gets imported is still the wheel's.
    step = TextStep(parse_parameters(values | {"apply_patch": True, "build_command": "echo built"}))
    assert [outcome.passed for outcome in (step.scaffold(), step.build(), step.provenance())] == [True, True, False]
    with pytest.raises(StepFailed):
        step.compare(step.probes())
    assert (checkpoint(out, 2)["status"], checkpoint(out, 2)["comparisons"]) == ("failed", [])
    assert list(checkout.root.glob("src/**/idefics3/classes.cpp"))


@pytest.mark.parametrize(("kind", "method"), [(TextStep, "compare"), (ImageStep, "compare_export")])
def test_an_empty_list_of_probes_does_not_count_as_a_comparison(tmp_path, monkeypatch, kind, method):
    monkeypatch.setattr("enabler_utils.playbook.steps.step.pass_gates", lambda *_: [])
    step = kind(parse_parameters({"model_id": tiny.checkpoint("idefics3"), "output_dir": tmp_path}))
    with pytest.raises(BadInput, match="at least one probe"):
        getattr(step, method)([])
    assert not step.findings


def test_the_audit_finds_a_token_that_the_converted_tokenizer_lacks(tmp_path):
    folder = shutil.copytree(tiny.export("llava"), tmp_path / "model")
    for converted in tiny.export("qwen2_vl").glob("openvino_*tokenizer.*"):
        shutil.copy(converted, folder)
    with shared_bench() as bench:
        honest = audit_tokens(bench, runner("optimum", "llava"), runner("genai", "llava"))
        damaged = audit_tokens(bench, runner("optimum", "llava"), runner("genai", "llava", folder=folder))
    assert honest and all(token.agrees for token in honest)
    (image,) = [token for token in damaged if token.token == "<image>"]
    assert image.hugging_face == [image.declared] and len(image.openvino) > 1


@pytest.mark.slow
def test_the_full_suite_runs_on_the_twin_and_finds_what_three_prompts_miss(tmp_path):
    family = write_family(tmp_path / "family" / "f.py", text="embeds = embeds * (1.01 if len(ids) > 1 else 1)")  # beams
    options = ["-p", "probes", "full", "-p", "family_file", family, "-p", "max_new_tokens", 4]
    done = enabler("run", idefics3(), "--steps", 3, "--output-dir", tmp_path / "out", *options)
    third = checkpoint(tmp_path / "out", 3)
    verdicts = {(one["role"], one["candidate"]): one["verdict"] for one in third["comparisons"]}
    assert done.returncode == 1
    assert verdicts == {
        ("port", "prototype"): "match",
        ("suite", "optimum"): "match",
        ("suite", "prototype"): "diverged",
        ("suite", "prototype-paged"): "diverged",
    }
    assert third["facts"]["Size sweep"]


@pytest.mark.slow
def test_mllama_goes_through_every_notebook_on_its_twin(tmp_path):
    done = enabler(
        "run", tiny.checkpoint("mllama"), "--output-dir", tmp_path, "-p", "twin", "true", "-p", "max_new_tokens", 4
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("incomplete:")
    (comparison,) = checkpoint(tmp_path, 3)["comparisons"]
    assert (comparison["reference"], comparison["candidate"]) == ("transformers", "prototype")
    assert [stage["verdict"] for stage in comparison["stages"]] == ["match"] * 7
    for report in workspace(tmp_path).glob("*.html"):
        assert "twin," in report.read_text(encoding="utf-8")
