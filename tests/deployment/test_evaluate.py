"""`evaluate` on real tiny exports. Most tests take a reference without torch, which starts in a second."""

import json
from dataclasses import replace

import numpy as np
import papermill
import pytest
from openvino import opset13 as ops
from PIL import Image

from enabler_utils import compare, evaluate
from enabler_utils.probes.images import card
from enabler_utils.quality.answers import Answers
from enabler_utils.quality.evaluation import evaluate_candidate
from enabler_utils.quality.requests import unpacked
from enabler_utils.runners.runner import STRICT
from support import altered_export as altered
from support import tiny
from support.command import ROOT, checkpoint, enabler

NOTEBOOK = ROOT / "notebooks" / "06_deployment.ipynb"
PROMPT = "what is <b>it</b>"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("dataset"), []
    for number in range(8):
        Image.fromarray(card(40, 30, number).pixels()).save(folder / f"{number}.png")
        parts = [{"type": "image_url", "image_url": {"url": f"{number}.png"}}, {"type": "text", "text": PROMPT}]
        lines.append([{"role": "user", "content": parts}])
    chat = [*lines[0], {"role": "assistant", "content": "a cat"}, {"role": "user", "content": "why"}]
    for name, samples in (("data", lines), ("with-chat", [chat, *lines[1:]])):
        text = "\n".join(json.dumps({"messages": messages, "max_tokens": 6}) for messages in samples)
        (folder / f"{name}.jsonl").write_text(text, encoding="utf-8")
    return folder / "data.jsonl"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def int4():
    return tiny.export("idefics3", "int4")


def on_llava(dataset, out, **parameters):
    return evaluate(
        tiny.export("llava"),
        dataset,
        reference="genai-sdpa",
        candidate="genai",
        output_dir=out,
        min_semantic_score=0,
        **parameters,
    )


def test_a_sound_deployment_is_accepted_and_its_settings_count(dataset, out):
    strict, default = (on_llava(dataset, out, ov_config=config).as_dict() for config in (STRICT, {}))
    assert (strict["verdict"], strict["top1_agreement"], strict["answers_changed"]) == ("accepted", 1, 0)
    assert strict["kl_divergence"] < 1e-11 < default["kl_divergence"] < 1e-3
    assert default["ov_config"] == {}
    assert all(value > 0 for value in strict["performance"]["candidate"].values())


def test_the_one_sample_that_a_back_end_gets_wrong_comes_first(dataset, out):
    """Under paged attention, GenAI gives a LLaVA chat a second BOS token."""
    worst, second, *_ = on_llava(dataset.with_stem("with-chat"), out, ov_config=STRICT).evaluation.worst
    assert worst.name == "line 1"
    assert worst.kl_divergence > 1e-5 > 1e-11 > second.kl_divergence


def test_the_kl_divergence_is_that_of_a_planted_change(dataset, out, tmp_path):
    """Half the logits keep every top token and every answer, and the divergence follows from the reference alone."""
    folder = altered.with_graph(tiny.export("llava"), tmp_path / "x", "language", altered.scaled_output(0.5))
    result = on_llava(dataset, out, candidate_model=folder, ov_config=STRICT, max_kl_divergence=1e-5)
    steps = [
        one.log_probabilities[:-1] for sample in result.evaluation.samples for one in unpacked(sample.expected.whole())
    ]
    expected = np.mean([np.exp(p) @ (p / 2 + np.log(np.exp(p / 2).sum())) for p in map(np.float64, steps)])
    found = result.as_dict()
    assert (found["verdict"], found["top1_agreement"], found["answers_changed"]) == ("rejected", 1, 0)
    assert found["kl_divergence"] == pytest.approx(expected, rel=0.01)


def test_nan_is_rejected_in_valid_json(dataset, out, tmp_path):
    change = altered.on_output(lambda output: ops.sqrt(output))
    folder = altered.with_graph(tiny.export("llava"), tmp_path / "x", "vision_embeddings", change)
    result = on_llava(dataset, out, candidate_model=folder)
    found = json.loads(json.dumps(result.as_dict(), allow_nan=False))
    assert (found["verdict"], found["top1_agreement"]) == ("rejected", 0)
    assert all("nan" in sample["flags"] for sample in found["samples"])
    assert "NaN" in result.write_report().read_text(encoding="utf-8")


def test_without_taps_the_logits_come_from_a_stand_in(dataset, out):
    result = on_llava(dataset, out, ov_config=STRICT)
    seen = result.evaluation
    blind = (seen.reference, replace(seen.candidate, taps=False), seen.dataset, seen.thresholds)
    with result.plan.session.bench as bench:
        alone = evaluate_candidate(Answers(bench), *blind)
        helped = evaluate_candidate(Answers(bench), *blind, stand_in=replace(seen.candidate, name="genai-sdpa"))
    assert [{c.name for c in one.checks() if not c.verdict.passes} for one in (alone, helped)] == [{"logits"}, set()]
    assert helped.observed.name == "genai-sdpa" and "genai-sdpa" in helped.notes[-1]
    assert helped.costs["candidate"].time_to_first_token > 0


def test_the_command_rejects_int4_and_a_second_run_repairs_only_what_is_damaged(dataset, tmp_path, int4):
    command = ["evaluate", tiny.export("idefics3"), "--dataset", dataset, "--candidate-model", int4]
    command += ["-p", "min_semantic_score", "0"]
    command += ["--candidate", "prototype-paged", "-p", "reference", "prototype", "--output-dir", tmp_path, "--json"]
    done = enabler(*command, "-p", "max_kl_divergence", "1e-3")
    found = json.loads(done.stdout)
    assert (done.returncode, found["verdict"]) == (1, "rejected")
    low, high = found["intervals"]["kl_divergence"]
    assert 1e-3 < low < found["kl_divergence"] < high
    changed = [sample for sample in found["samples"] if len(set(sample["answers"].values())) > 1]
    assert changed and all(sample["first_flip"] and sample["tokens"] == 6 for sample in changed)
    page = (ROOT / found["report"]).read_text(encoding="utf-8")
    assert page.count("data:image/jpeg") == 5 and PROMPT not in page

    stored = sorted(tmp_path.glob("*/*/answers/prototype-paged-*.json"))
    kept = set(tmp_path.glob("*/*/answers/*.json")) - set(stored)
    stored[0].write_bytes(stored[0].read_bytes()[:-40])
    inodes = [path.stat().st_ino for path in kept]
    again = enabler(*command, "-p", "min_top1_agreement", "0", "-p", "max_kl_divergence", "1")
    assert again.returncode == 0
    assert json.loads(again.stdout)["kl_divergence"] == pytest.approx(found["kl_divergence"])
    assert kept and inodes == [path.stat().st_ino for path in kept]


def test_a_bad_dataset_is_bad_input_before_the_model_is_looked_for(tmp_path):
    (tmp_path / "d.jsonl").write_text("{", encoding="utf-8")
    done = enabler("evaluate", tmp_path / "no-model", "--dataset", tmp_path / "d.jsonl", "--json")
    assert (done.returncode, json.loads(done.stdout)["kl_divergence"]) == (2, None)
    assert "d.jsonl, line 1" in done.stderr


def test_the_remedy_lowers_the_loss_on_held_out_samples(dataset, out, int4):
    result = evaluate(
        tiny.checkpoint("idefics3"),
        dataset.with_stem("with-chat"),
        candidate="prototype",
        candidate_model=int4,
        output_dir=out,
        try_remedy=True,
    )
    found = result.as_dict()
    causes = {cause["name"]: cause["kl_divergence"] for cause in found["loss"]["causes"]}
    assert found["reference"] == "transformers"
    assert max(causes, key=causes.get) == "language"
    assert causes["the pipeline in fp32"] < 1e-9 < causes["vision_embeddings"]
    # The estimate from gradients in PyTorch, against what OpenVINO gives on NNCF's weights.
    assert sum(layer["kl_divergence"] for layer in found["loss"]["layers"]) == pytest.approx(
        causes["language"], rel=0.5
    )
    before, after = (found["remedy"][name] for name in ("before", "after"))
    assert after["kl_divergence"] < 0.8 * before["kl_divergence"]
    assert before["size_bytes"] < after["size_bytes"] < 1.1 * before["size_bytes"]
    assert not {sample.name for sample in result.remedy.trial.after.samples} & set(found["loss"]["samples"])
    assert "ignored_scope" in result.write_report().read_text(encoding="utf-8")


def test_a_compressed_reference_accepts_nothing(dataset, tmp_path, int4):
    result = evaluate(int4, dataset, candidate="prototype", ov_config=STRICT, output_dir=tmp_path, min_semantic_score=0)
    assert result.verdict == "blocked"
    assert "reference" in [check.name for check in result.judgement.checks if check.verdict == "blocked"]


@pytest.mark.parametrize(("limit", "verdict"), [(10, "close"), (1e-4, "diverged")])
def test_compression_is_close_only_within_the_limits_of_the_gate(out, int4, limit, verdict):
    sides = {"reference": "prototype", "candidate": "prototype", "candidate_model": int4, "min_top1_agreement": 0}
    found = compare(tiny.export("idefics3"), output_dir=out, max_kl_divergence=limit, **sides).record()
    assert found["verdict"] == verdict
    assert {stage["cause"] for stage in found["stages"]} == {None, "compression"}
    assert (found["first_divergence"] or {}).get("cause") == ("compression" if verdict == "diverged" else None)


@pytest.mark.slow
def test_run_takes_a_compressed_candidate_through_step_3_on_both_back_ends(tmp_path):
    options = ["-p", "candidate_model", tiny.export("idefics3", "int4"), "-p", "both_back_ends", "true"]
    options += ["-p", "max_kl_divergence", "10", "-p", "min_top1_agreement", "0"]
    done = enabler("run", tiny.export("idefics3"), *options, "--steps", "1-3", "--output-dir", tmp_path)
    assert done.returncode == 0, done.stderr
    for step in (2, 3):
        found = checkpoint(tmp_path, step)
        verdicts = {one["candidate"]: one["verdict"] for one in found["comparisons"]}
        assert verdicts == {"prototype": "close", "prototype-paged": "close"}
        assert any("changed the answer" in warning for warning in found["warnings"])


@pytest.mark.slow
def test_the_notebook_shows_all_and_fails_for_a_rejected_deployment(dataset, out, int4, tmp_path):
    paths = {"model_id": tiny.checkpoint("idefics3"), "candidate_model": int4, "dataset": dataset, "output_dir": out}
    parameters = {name: str(path) for name, path in paths.items()} | {"try_remedy": True, "max_kl_divergence": 1e-3}
    with pytest.raises(papermill.PapermillExecutionError, match="Rejected"):
        papermill.execute_notebook(NOTEBOOK, tmp_path / "done.ipynb", parameters, progress_bar=False)
    shown = (tmp_path / "done.ipynb").read_text(encoding="utf-8")
    assert shown.count('"image/png"') >= 2 and "held-out" in shown
