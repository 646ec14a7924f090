import json
from dataclasses import replace
from functools import partial

import pytest

import enabler_utils
from enabler_utils.diagnosis.compression import grade_compression
from enabler_utils.probes.images import PHOTO, card
from enabler_utils.probes.probe import Message, Probe, Turn
from enabler_utils.quality.answers import Answers
from enabler_utils.quality.evaluation import loss_on_probes
from enabler_utils.verdict.runners import compare_runners
from enabler_utils.verdict.tolerance import DEFAULT
from support import altered_export as altered
from support import tiny
from support.bench import ANY_LOSS, runner

PICTURE = card(200, 45)


def verdicts(comparison):
    return {result.stage.value: result.verdict.value for result in comparison.probes[0].stages}


def test_an_honest_int4_export_is_close_and_keeps_its_size_per_stage(compare, int4):
    probes = [
        Probe.ask("image", PICTURE, "what is it", max_new_tokens=4),
        Probe.ask("text", "hello there", max_new_tokens=4),
        Probe.ask("beams", PICTURE, "what is it", max_new_tokens=4, num_beams=2),
        Probe("chat", (Turn((PICTURE, "hi"), 3), Turn(("more",), 3)), chat=True),
    ]
    ungraded, comparison = compare(int4, probes, graded=False), compare(int4, probes)

    assert {compared.verdict for compared in ungraded.probes} == {"diverged"}
    assert {compared.verdict for compared in comparison.probes} == {"close"}
    for stage in ("vision", "lm_inputs", "logits"):
        result, before = comparison["image"][stage], ungraded["image"][stage]
        assert (result.verdict, result.harmless) == ("close", "compression")
        assert [check.error for check in result.checks] == [check.error for check in before.checks]
        assert result.decisive.error > 10 * DEFAULT.limit
    flipped = [compared for compared in comparison.probes if compared["generation"].harmless == "compression"]
    assert flipped and all(compared.reference.turns[0].text for compared in flipped)
    assert json.loads(json.dumps(comparison.as_dict()))["first_divergence"] is None


def test_the_compressed_side_may_be_the_reference(compare, int4):
    assert compare(tiny.export("idefics3"), reference=int4).verdict == "close"


def test_our_own_int8_export_is_proven_against_the_checkpoint(bench):
    candidate = runner("prototype", "mllama", folder=tiny.export("mllama", "int8"))
    probe = Probe.ask("image", PICTURE, "what is it", max_new_tokens=4)
    comparison = compare_runners(bench, runner("transformers", "mllama"), candidate, [probe])
    assert comparison.verdict == "diverged"
    comparison = grade_compression(bench, comparison, tiny.checkpoint("mllama"), ANY_LOSS)
    assert (comparison.verdict, comparison.stage("vision").harmless) == ("close", "compression")


def test_a_wrong_mean_is_still_caught_and_named(compare, int4, tmp_path):
    comparison = compare(altered.with_settings(int4, tmp_path / "mean", image_mean=[0.48, 0.46, 0.41]))
    first = comparison.as_dict()["first_divergence"]
    assert (first["stage"], first["cause"]) == ("processor", "normalization")
    assert [result.stage for result in comparison.probes[0].stages if result.origin == "own"] == ["processor"]


@pytest.mark.parametrize(("limit", "causes"), [(100, ["normalization"]), (1e-9, ["normalization", "compression"])])
def test_an_accepted_difference_does_not_lift_the_ceiling_of_compression(int4, tmp_path, limit, causes):
    folder = altered.with_settings(int4, tmp_path / "mean", image_mean=[0.48, 0.46, 0.41])
    given = {"reference": "prototype", "candidate": "prototype", "candidate_model": folder, "max_new_tokens": 2}
    given |= {"accepted_differences": {"*": {"stage": "processor", "cause": "normalization", "reason": "Known"}}}
    given |= {"max_kl_divergence": limit, "min_top1_agreement": 0}
    found = enabler_utils.compare(tiny.export("idefics3"), images=[PHOTO], output_dir=tmp_path / "out", **given)
    assert [cause for _, cause in found.comparison.probes[0].differences] == causes
    assert (found.verdict == "diverged") == ("compression" in causes)


def test_the_loss_of_a_conversation_is_that_of_its_last_question(bench, int4):
    sides = runner("prototype", "idefics3"), runner("prototype", "idefics3", folder=int4)
    history, answer = Turn((PICTURE, "hi"), 1, answer_stays=False), (Message("assistant", ("A card.",)),)
    measure = partial(loss_on_probes, Answers(bench), *sides, limits=replace(ANY_LOSS, max_kl_divergence=0))
    (one,), (other,) = (measure([Probe("chat", (history, Turn((q,), 4, answer)), chat=True)]) for q in ("more", "why"))
    assert one.verdict == other.verdict == "diverged" and one.detail != other.detail


def test_a_scaled_vision_output_is_seen_without_the_noise(compare, int4, tmp_path):
    comparison = compare(altered.with_graph(int4, tmp_path / "x", "vision_embeddings", altered.scaled_output(1.05)))
    first = comparison.probes[0].first_divergence
    assert (first.stage, first.origin) == ("vision", "own")
    assert first.diagnosis.cause not in ("weights", "compression", "unknown")
    assert first.isolated.decisive.error == pytest.approx(0.05, rel=1e-3)


def test_a_wrong_mask_in_the_graph_diverges_at_the_logits(compare, int4, tmp_path):
    comparison = compare(altered.with_graph(int4, tmp_path / "x", "language", altered.without_causal_mask))
    assert verdicts(comparison).items() >= {"vision": "close", "lm_inputs": "close", "logits": "diverged"}.items()
    assert comparison.probes[0].first_divergence.diagnosis.cause == "graph_mask"


@pytest.mark.parametrize(
    ("part", "change", "layer", "stage"),
    [
        ("language", altered.one_changed_code("down_proj"), "down_proj", "logits"),
        ("vision_embeddings", altered.scaled_steps("fc1", 1.01), "fc1", "vision"),
    ],
)
def test_a_tampered_weight_is_named(compare, int4, tmp_path, part, change, layer, stage):
    first = compare(altered.with_graph(int4, tmp_path / "x", part, change)).as_dict()["first_divergence"]
    assert (first["stage"], first["cause"]) == (stage, "weights")
    assert layer in first["evidence"]


def test_a_cast_of_activations_is_no_compression(int4, tmp_path):
    cast = altered.with_graph(int4, tmp_path / "x", "vision_embeddings", altered.output_through("f16"))
    sides = {"reference": "prototype", "candidate": "prototype", "candidate_model": cast, "max_new_tokens": 2}
    found = enabler_utils.compare(tiny.export("idefics3"), images=[PHOTO], output_dir=tmp_path / "out", **sides)
    first = found.record()["first_divergence"]
    assert (first["stage"], first["cause"]) == ("vision", "hidden_cast")


def test_two_compressed_exports_without_originals_are_blocked(compare, int4, tmp_path):
    other = altered.with_graph(int4, tmp_path / "x", "language", altered.scaled_steps("v_proj", 1.05))
    comparison = compare(other, reference=int4)
    assert comparison.verdict == "blocked"
    assert "checkpoint" in comparison.blocker
    assert comparison.stage("logits").diagnosis.cause == "compression_unproven"

    first = compare(other, reference=int4, checkpoint=tiny.checkpoint("idefics3")).as_dict()["first_divergence"]
    assert (first["stage"], first["cause"]) == ("logits", "weights")


def test_equal_weights_start_no_work(compare, int4, tmp_path):
    comparison = compare(altered.with_settings(int4, tmp_path / "x", image_std=[0.4] * 3), reference=int4, graded=False)
    before = comparison.as_dict()
    assert grade_compression(None, comparison, None, ANY_LOSS).as_dict() == before  # any work would need the bench
    assert before["verdict"] == "diverged"
