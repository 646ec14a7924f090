import json
from collections import Counter

import numpy as np
import openvino_genai
import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from enabler_utils.errors import BadInput, Blocked
from enabler_utils.prototype import GenerationConfig, VLMPipeline
from enabler_utils.prototype.search import SingleSearch
from support import tiny
from support.prototype import STRICT, assert_same_answer, candidate, linked_copy, picture, reference, tag

PROMPT, IMAGES = f"{tag(0)}Describe it.", [picture(50, 200)]


@pytest.fixture
def ours():
    return candidate("idefics3")


def greedy_ids(count=8):
    return reference("idefics3").generate(PROMPT, IMAGES, max_new_tokens=count)[0]


@pytest.mark.parametrize("settings", [{"repetition_penalty": 3.0}, {"no_repeat_ngram_size": 1}], ids=str)
def test_penalties_equal_transformers(ours, settings):
    assert_same_answer("idefics3", PROMPT, IMAGES, max_new_tokens=40, **settings)
    assert ours.generate(PROMPT, IMAGES, max_new_tokens=40, **settings).token_ids != [greedy_ids(40)]


def test_a_stop_id_ends_the_answer_and_is_part_of_it(ours):
    ids = greedy_ids()
    stop = {"stop_token_ids": {ids[3]}}
    assert ours.generate(PROMPT, IMAGES, **stop).token_ids == [ids[: ids.index(ids[3]) + 1]]
    assert ours.generate(PROMPT, IMAGES, ignore_eos=True, **stop).token_ids == [ids]
    longer, _ = reference("idefics3").generate(PROMPT, IMAGES, eos_token_id=ids[3], min_new_tokens=6)
    assert ours.generate(PROMPT, IMAGES, min_new_tokens=6, **stop).token_ids == [longer]


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 2},
        {"num_beams": 4, "repetition_penalty": 1.5},
        {"num_beams": 3, "length_penalty": 0.0},
        {"num_beams": 3, "early_stopping": True},
        {"num_beams": 3, "length_penalty": 2.0, "early_stopping": "never"},
    ],
    ids=str,
)
@pytest.mark.parametrize("stops", [[5], list(range(3, 600, 6))], ids=["rare stop", "frequent stops"])
def test_beams_equal_transformers(ours, settings, stops):
    ids, logits = reference("idefics3").generate(PROMPT, IMAGES, max_new_tokens=16, eos_token_id=stops, **settings)
    assert ours.generate(PROMPT, IMAGES, max_new_tokens=16, stop_token_ids=stops, **settings).token_ids == [ids]
    assert len(ours.seen["language.out.logits"]) == len(logits)


@pytest.mark.parametrize("beams", [1, 3])
def test_each_row_of_a_batch_equals_transformers_on_it_alone(ours, beams):
    prompts = [PROMPT, "No image here, but a good deal more text.", f"{tag(0)} or {tag(1)}?"]
    images = [IMAGES, [], [picture(200, 40), picture(30, 200)]]
    stop = greedy_ids()[2]  # so that one row leaves before the others
    rows = zip(prompts, images, strict=True)
    expected = [reference("idefics3").generate(*row, num_beams=beams, eos_token_id=stop)[0] for row in rows]
    assert ours.generate(prompts, images, num_beams=beams, stop_token_ids={stop}).token_ids == expected


def test_sampling_draws_from_the_distribution_that_transformers_does():
    logits = np.random.default_rng(0).normal(size=(1, 40)).astype(np.float32)
    scores = torch.tensor(logits)
    for warper in (TemperatureLogitsWarper(0.6), TopKLogitsWarper(10), TopPLogitsWarper(0.8)):
        scores = warper(None, scores)
    expected = scores.softmax(-1)[0].numpy()
    search = SingleSearch([], GenerationConfig(do_sample=True, temperature=0.6, top_k=10, top_p=0.8, rng_seed=1))
    for _ in range(4000):
        search.step(logits)
    drawn = Counter(search.answer)
    assert set(drawn) == set(np.flatnonzero(expected))
    np.testing.assert_allclose([drawn[token] / 4000 for token in range(40)], expected, atol=0.025)


def test_a_seed_repeats_a_sample(ours):
    first, again, other = (ours.generate("Hi", do_sample=True, rng_seed=seed).token_ids for seed in (1, 1, 2))
    assert first == again != other


def test_defaults_come_from_the_models_file(tmp_path):
    ids = greedy_ids()
    folder = linked_copy(tiny.export("idefics3"), tmp_path, without=["generation_config.json"])
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [ids[4]], "max_new_tokens": 2}))
    pipeline = VLMPipeline(folder, **STRICT)
    assert pipeline.generate(PROMPT, IMAGES).token_ids == [ids[:2]]
    own = GenerationConfig(max_new_tokens=8)
    assert pipeline.generate(PROMPT, IMAGES, own).token_ids == [ids[: ids.index(ids[4]) + 1]]
    pipeline.set_generation_config(GenerationConfig(max_new_tokens=1))
    assert pipeline.generate(PROMPT, IMAGES).token_ids == [ids[:1]]


def test_a_streamer_gets_the_text_and_can_stop_it(ours):
    pieces = []
    result = ours.generate(PROMPT, IMAGES, streamer=pieces.append, max_new_tokens=30)
    assert len(pieces) > 1
    assert "".join(pieces) == result.texts[0] == str(result)
    stopped = ours.generate(PROMPT, IMAGES, streamer=lambda _: openvino_genai.StreamingStatus.STOP, max_new_tokens=30)
    assert len(stopped.token_ids[0]) < len(result.token_ids[0])


def test_a_streamer_object_gets_the_tokens(ours):
    seen = []

    class Collector(openvino_genai.StreamerBase):
        def write(self, token):
            seen.append(token)
            return openvino_genai.StreamingStatus.RUNNING

        def end(self):
            seen.append("end")

    assert [*ours.generate("Hi", streamer=Collector()).token_ids[0], "end"] == seen


def test_metrics(ours):
    metrics = ours.generate(PROMPT, IMAGES, ignore_eos=True).perf_metrics
    assert (metrics.num_input_tokens, metrics.num_generated_tokens) == (len(ours.fed_ids()), 8)
    assert metrics.ttft_ms > 0 < metrics.tpot_ms
    assert ours.generate("Hi", max_new_tokens=1).perf_metrics.tpot_ms is None


def test_what_a_tap_returns_is_used():
    forced = iter([7, 9, 11])

    def tap(label, array):
        if label == "language.out.logits":
            array[0, -1, next(forced)] = 1e9
        return array

    assert VLMPipeline(tiny.export("idefics3"), tap=tap).generate("Hi", max_new_tokens=3).token_ids == [[7, 9, 11]]


def test_the_hidden_output_is_the_input_of_the_logits_matmul_at_every_position(ours):
    ours.generate(PROMPT, IMAGES, max_new_tokens=1)
    theirs = reference("idefics3")
    with torch.no_grad():
        expected = theirs.model.model(**theirs.inputs(PROMPT, IMAGES)).last_hidden_state
    np.testing.assert_allclose(ours.seen["language.out.hidden"][0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("prompt", "images", "settings", "message"),
    [
        ("Hi", [], {"max_new_token": 3}, "Did you mean 'max_new_tokens'"),
        ("Hi", [], {"num_beams": 0}, "num_beams=0"),
        ("Hi", [], {"num_beams": 2, "do_sample": True}, "sampling"),
        ("Hi", [], {"num_beams": 2, "streamer": print}, "streamer"),
        ("Hi", [np.zeros((4, 4, 3))], {}, "uint8"),
        ("Hi", [np.zeros((0, 4, 3), np.uint8)], {}, "uint8"),
        (tag(1), IMAGES, {}, "has no image"),
        (tag(0), IMAGES * 2, {}, "<ov_genai_image_1>"),
        ("What is <image>?", IMAGES, {}, "2 times, for 1 images"),
        ("caf\udce9", [], {}, "no character"),
        ([], [], {}, "at least one message"),
        ([{"role": "user"}], [], {}, "'content'"),
        (["Hi", "Ho"], IMAGES * 2, {}, "one list of images for each"),
    ],
)
def test_bad_input_is_named(ours, prompt, images, settings, message):
    with pytest.raises(BadInput, match=message):
        ours.generate(prompt, images, **settings)


def test_a_bad_folder_backend_or_device_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"openvino_language_model\.xml"):
        VLMPipeline(tmp_path)
    with pytest.raises(BadInput, match="Did you mean 'paged'"):
        VLMPipeline(tmp_path, backend="page")
    with pytest.raises(Blocked, match="NOWHERE"):
        VLMPipeline(tiny.export("idefics3"), "NOWHERE")
    with pytest.raises(BadInput, match=r"no openvino_vision_embeddings_model\.xml"):
        VLMPipeline(linked_copy(tiny.export("idefics3"), tmp_path, without=["openvino_vision_embeddings_model.xml"]))
