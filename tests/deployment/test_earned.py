"""Broken deployments that the means of the gate alone would accept."""

import json
import shlex
from random import Random

import pytest
from PIL import Image

from enabler_utils import Blocked, evaluate
from enabler_utils.probes.images import card
from enabler_utils.runners.runner import STRICT
from support import altered_export as altered
from support import tiny
from support.command import enabler
from support.tiny.copies import copy_of, edit_json

QUICK = {
    "reference": "genai-sdpa",
    "candidate": "genai",
    "min_semantic_score": 0,
    "ov_config": STRICT,
    "max_new_tokens": 5,
}


def write_dataset(folder, sizes, extra=()):
    lines = list(extra)
    for number, size in enumerate(sizes):
        Image.fromarray(card(*size, number).pixels()).save(folder / f"{number}.png")
        lines.append({"messages": [{"role": "user", "content": "<image>What is this?"}], "images": [f"{number}.png"]})
    return write_lines(folder / "data.jsonl", lines)


def write_lines(path, lines):
    path.write_text("\n".join(map(json.dumps, lines)), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset"), [(56, 56)] * 10)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


def failed(result):
    return {check.name: check.detail for check in result.judgement.checks if check.verdict == "diverged"}


def test_a_stop_id_that_the_export_lacks_is_named(dataset, out, tmp_path):
    sound = evaluate(tiny.export("llava"), dataset, output_dir=out, **QUICK)
    assert (sound.verdict, sound.record()["cut_short"]) == ("accepted", 1)
    model, stop = copy_of(tiny.export("llava"), tmp_path / "model"), sound.evaluation.samples[0].answer.ids[2]
    edit_json(model / "generation_config.json", eos_token_id=[*sound.evaluation.reference.files.stop_ids, stop])
    found = evaluate(model, dataset, candidate_model=tiny.export("llava"), output_dir=out, **QUICK)
    assert (found.verdict, found.record()["top1_agreement"]) == ("rejected", 1)
    assert f"(id {stop})" in failed(found)["decoding"]


def test_settings_on_which_genai_raises_are_not_accepted(dataset, out, tmp_path):
    folder = copy_of(tiny.export("llava"), tmp_path / "sampling")
    edit_json(folder / "generation_config.json", do_sample=True, num_beams=2)
    found = evaluate(tiny.export("llava"), dataset, candidate_model=folder, output_dir=out, **QUICK)
    assert (found.verdict, set(failed(found))) == ("rejected", {"own_settings"})


def test_a_mean_that_is_too_slightly_wrong_for_the_gate_is_rejected_at_its_stage(dataset, out, tmp_path):
    folder = altered.with_settings(tiny.export("llava"), tmp_path / "mean", image_mean=[0.47, 0.45, 0.4])
    found = evaluate(tiny.export("llava"), dataset, candidate_model=folder, output_dir=out, **QUICK)
    assert (found.verdict, failed(found), found.record()["first_divergence"]["cause"]) == (
        "rejected",
        {},
        "normalization",
    )


def test_rare_sizes_that_get_other_tokens_are_rejected_with_the_command_that_shows_why(tmp_path):
    path = write_dataset(tmp_path, [*[(112, 112)] * 4, (70, 70), *[(112, 84)] * 4, (70, 70)])
    options = {"min_semantic_score": 0, "max_new_tokens": 3, "output_dir": tmp_path / "out"}
    found = evaluate(tiny.export("qwen2_5_vl"), path, max_kl_divergence=100, **options)
    assert {sample["number"] for sample in found.record()["samples"] if "prompt" in sample["flags"]} == {5, 10}
    said = failed(found)["prompt"]
    command = shlex.split(said[said.index("enabler compare") :])
    assert (found.verdict, "70x70" in said) == ("rejected", True)
    first = json.loads(enabler(*command[1:], "--json").stdout)["first_divergence"]
    assert first["cause"] == "size_rounding"


def test_the_order_of_the_samples_changes_no_figure(tmp_path):
    system = {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]}
    lines = [system, *({"messages": [{"role": "user", "content": "what " * count}]} for count in range(1, 10))]
    found = []
    for seed, order in enumerate([lines, Random(0).sample(lines[1:], 9) + lines[:1]]):
        path = write_lines(tmp_path / "data.jsonl", order)
        found.append(evaluate(tiny.export("qwen2_vl"), path, output_dir=tmp_path / str(seed), **QUICK).record())
    assert [one["verdict"] for one in found] == ["accepted"] * 2
    assert [one["kl_divergence"] for one in found] == pytest.approx([found[0]["kl_divergence"]] * 2, abs=1e-15)
    assert any("no sample has one" in text for text in found[0]["coverage"]["not_covered"])


def test_a_model_that_genai_cannot_load_is_blocked_unless_the_prototype_is_asked_for(dataset, out):
    with pytest.raises(Blocked, match="idefics3"):
        evaluate(tiny.export("idefics3"), dataset, output_dir=out)


def test_a_drop_on_the_users_own_answers_is_a_reason_to_reject(dataset, out, tmp_path):
    sound = evaluate(tiny.export("llava"), dataset, output_dir=out, **QUICK).evaluation
    lines = [json.loads(line) for line in dataset.read_text(encoding="utf-8").splitlines()]
    for line, sample in zip(lines, sound.samples, strict=True):
        line["messages"].append({"role": "assistant", "content": sample.answer.text})
    labelled = write_lines(dataset.with_stem("labelled"), lines)
    negated = altered.with_graph(tiny.export("llava"), tmp_path / "x", "text_embeddings", altered.scaled_output(-1))
    found = evaluate(tiny.export("llava"), labelled, candidate_model=negated, output_dir=out, **QUICK)
    scores = {name: (one["reference"], one["candidate"]) for name, one in found.record()["label_scores"].items()}
    assert (found.verdict, scores["exact_match"]) == ("rejected", (1, 0))
    assert "exact_match" in failed(found)
