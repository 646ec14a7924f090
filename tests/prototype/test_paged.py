import gc

import numpy as np
import pytest

from enabler_utils.errors import Blocked
from enabler_utils.prototype import VLMPipeline
from enabler_utils.prototype.blocks import BLOCK_SIZE
from enabler_utils.prototype.engine import EngineBackend
from enabler_utils.prototype.paged import PagedBackend
from support import tiny
from support.prototype import STRICT, TOLERANCE, candidate, chat, error, linked_copy, picture, reference, tag

A, B = picture(50, 200), picture(120, 100)
PROMPTS, IMAGES = [f"{tag(0)}Hi", f"Some longer text {tag(0)} between {tag(1)}."], [[A], [B, A]]
LONG = {"max_new_tokens": 2 * BLOCK_SIZE + 5, "ignore_eos": True}
FAMILIES = pytest.mark.parametrize("family", ["idefics3", "mllama"])


def test_the_engine_is_used_where_it_can_pass_every_input():
    assert isinstance(candidate("idefics3", "paged").pipeline.backend, EngineBackend)
    assert isinstance(candidate("mllama", "paged").pipeline.backend, PagedBackend)


@FAMILIES
def test_two_interleaved_requests_give_the_stateful_ids_across_blocks(family):
    alone = [candidate(family).generate(*row, **LONG).token_ids[0] for row in zip(PROMPTS, IMAGES, strict=True)]
    assert candidate(family, "paged").generate(PROMPTS, IMAGES, **LONG).token_ids == alone


def test_requests_take_turns_on_one_pool_with_transformers_logits():
    ours = candidate("mllama", "paged")
    ours.generate(PROMPTS, IMAGES, **LONG)
    for row in range(2):
        settings = {"max_new_tokens": LONG["max_new_tokens"], "eos_token_id": None}
        _, logits = reference("mllama").generate(PROMPTS[row], IMAGES[row], **settings)
        assert error(np.concatenate(ours.seen["language.out.logits"][row::2]), logits) < TOLERANCE
    first, second = ours.seen["language.in.block_indices"][-2:]
    assert min(len(first), len(second)) >= 3
    assert set(first).isdisjoint(second)
    assert not ours.pipeline.backend.pool.users


@FAMILIES
def test_beams_give_the_stateful_ids_across_blocks(family):
    settings = {"num_beams": 3, "max_new_tokens": BLOCK_SIZE + 5, "ignore_eos": True}
    stateful, paged = (candidate(family, name).generate(PROMPTS, IMAGES, **settings) for name in ("stateful", "paged"))
    assert paged.token_ids == stateful.token_ids


@FAMILIES
def test_a_chat_with_a_stop_id_gives_the_stateful_ids(family):
    answers = []
    for ours in (candidate(family), candidate(family, "paged")):
        ids = ours.generate(chat("What?"), [A]).token_ids[0]
        cut = ours.go_on(chat("What?"), [A], stop_token_ids={ids[3]}).token_ids
        answers.append((ids, cut, ours.go_on(chat("What?", "A ramp.", "Why?")).token_ids))
        assert not ours.seen["vision_embeddings.in.pixel_values"]
    assert answers[0] == answers[1]


@FAMILIES
def test_a_stopped_stream_leaves_nothing_behind(family):
    ours = candidate(family, "paged")
    before = ours.generate("Hi").token_ids
    assert len(ours.generate("Ho", streamer=lambda _: True, **LONG).token_ids[0]) < LONG["max_new_tokens"]
    assert ours.generate("Hi").token_ids == before


@FAMILIES
def test_sampling_follows_its_seed(family):
    ours = candidate(family, "paged")
    first, again, other = (ours.generate("Hi", do_sample=True, rng_seed=seed).token_ids for seed in (1, 1, 2))
    assert first == again != other


def test_block_tables_work_with_the_default_quantized_cache():
    logits = []

    def tap(label, array):
        if label == "language.out.logits":
            logits.append(array[0])
            array = np.where(np.arange(array.shape[-1]) == ids[len(logits) - 1], 1e9, array)
        return array

    ids, expected = reference("mllama").generate(PROMPTS[0], [A], max_new_tokens=40, eos_token_id=None)
    pipeline = VLMPipeline(tiny.export("mllama"), backend="paged", tap=tap, INFERENCE_PRECISION_HINT="f32")
    pipeline.generate(PROMPTS[0], [A], max_new_tokens=40, ignore_eos=True)
    assert error(logits, expected) < 0.1  # 8-bit rounding; a wrong block gives about 1


def test_the_engine_loads_the_hooks_folder_which_holds_no_copy_of_weights(tmp_path):
    export, given = tiny.export("idefics3"), []

    def hook(folder):
        given.append(folder)
        assert (folder / "openvino_language_model.bin").samefile(export / "openvino_language_model.bin")
        assert (folder / "openvino_vision_embeddings_model.bin").stat().st_size < 100
        return linked_copy(folder, tmp_path, without=["openvino_language_model.xml"]), {}

    with pytest.raises(Blocked, match="engine cannot load"):
        VLMPipeline(export, backend="paged", engine_hook=hook, **STRICT)
    gc.collect()
    assert not given[0].exists()
