"""The Llama 3.2 Vision port in a real build of GenAI, against transformers: what the playbook's probes do not reach.

They need that build first on the path: PYTHONPATH=../openvino.genai/build pytest -m slow THIS_FILE
"""

import json
import re
from itertools import product

import numpy as np
import openvino as ov
import openvino_genai as genai
import pytest
import torch

from support import tiny
from support.prototype import STRICT, candidate, chat, linked_copy, picture, reference, tag

pytestmark = pytest.mark.slow

A, B, C = picture(50, 160), picture(100, 100), picture(150, 40)
LIKE_B = picture(100, 100, seed=1)
LONG = "Look closely, and take all the time that you need. " * 3  # several blocks of the cache
REQUESTS = [
    (f"{tag(0)}{LONG}", [B]),
    ("Only text.", []),
    (f"{LONG}{tag(0)} And then {tag(1)}{tag(2)} go on.", [B, C, A]),
    (f"{tag(0)}{LONG}", [LIKE_B]),
    (f"So {tag(0)}", [B]),
    (LONG, []),
]
STEPS = 8
BACK_ENDS = pytest.mark.parametrize("back_end", ["PA", "SDPA"])


@pytest.fixture(scope="module", autouse=True)
def has_the_port():
    try:
        load("SDPA")
    except RuntimeError as error:
        if "Unsupported 'mllama'" not in str(error):
            raise
        pytest.skip("needs a build of GenAI that holds the port")


def load(back_end, **options):
    return genai.VLMPipeline(tiny.export("mllama", **options), "CPU", ATTENTION_BACKEND=back_end, **STRICT)


def engine(**settings):
    scheduler = genai.SchedulerConfig()
    for name, value in settings.items():
        setattr(scheduler, name, value)
    return genai.ContinuousBatchingPipeline(tiny.export("mllama"), scheduler, "CPU", STRICT)


def config(**settings):
    return genai.GenerationConfig(**{"max_new_tokens": STEPS, "logprobs": 1, **settings})


def ask(pipeline, prompt, images=(), streamer=None, **settings):
    streaming = {"streamer": streamer} if streamer else {}
    images = list(map(ov.Tensor, images))
    return pipeline.generate(prompt, images=images, generation_config=config(**settings), **streaming)


def decode(ids):
    return candidate("mllama").pipeline.tokenizer.decode(ids)


def expected(prompt, images, steps=STEPS, **options):
    """The ids, their text and the sum of their log probabilities, which shows a wrong input where the ids do not."""
    theirs = reference("mllama", **options)
    ids, logits = theirs.generate(prompt, images, max_new_tokens=steps)
    score = torch.from_numpy(logits[:, 0]).log_softmax(-1)[range(len(ids)), ids].sum().item()
    return ids, decode(ids), pytest.approx(score, abs=1e-4)


def assert_matches(result, prompt, images, **options):
    assert (result.texts[0], result.scores[0]) == expected(prompt, images, **options)[1:]


def test_scores_tell_the_images_apart():
    assert expected(*REQUESTS[0])[2].expected != expected(*REQUESTS[3])[2]


@BACK_ENDS
@pytest.mark.parametrize("options", [{}, {"max_image_tiles": 6, "dated_system_header": True}], ids=str)
def test_prefix_cache_never_gives_another_images_answer(back_end, options):
    pipeline = load(back_end, **options)
    for prompt, images in REQUESTS * 2:
        assert_matches(ask(pipeline, prompt, images), prompt, images, **options)


def test_prefix_cache_is_used_for_the_same_image_only():
    pipeline = engine(enable_prefix_caching=True, max_num_batched_tokens=32)

    def steps_to_first_token(prompt, images):
        handle, steps = pipeline.add_request(0, prompt, list(map(ov.Tensor, images)), config(max_new_tokens=1)), 0
        while pipeline.has_non_finished_requests():
            pipeline.step()
            steps += 1
        assert handle.read_all()[0].generated_ids == expected(prompt, images, 1)[0]
        return steps

    first, again, other = (steps_to_first_token(*REQUESTS[index]) for index in (0, 0, 3))
    assert again == 1 < first == other


@BACK_ENDS
@pytest.mark.parametrize("options", [{}, {"max_image_tiles": 6, "dated_system_header": True}], ids=str)
@pytest.mark.parametrize("by_history", [False, True])
def test_chat(back_end, options, by_history):
    """Text first, an image, text that reuses it, a cancelled turn, and two images in the other order."""
    pipeline, history, texts, shown = load(back_end, **options), genai.ChatHistory(), [], []
    ask(pipeline, "Something else.", [C])
    if not by_history:
        pipeline.start_chat()
    turns = [("Hi", []), (f"{tag(0)}This?", [A]), ("More.", []), ("Stop", [LIKE_B]), ("Again.", [])]
    for text, images in [*turns, (f"{tag(2)} or {tag(1)}?", [B, C]), ("Why?", []), ("And?", [])]:
        history.append({"role": "user", "content": text})
        prompt = history if by_history else text
        if text == "Stop":
            ask(pipeline, prompt, images, streamer=lambda _: genai.StreamingStatus.CANCEL, max_new_tokens=50)
            history.pop()
            continue
        result, shown = ask(pipeline, prompt, images), shown + images[::-1]
        assert_matches(result, chat(*texts, text), shown, **options)
        texts += [text, result.texts[0]]
        history.append({"role": "assistant", "content": result.texts[0]})


@BACK_ENDS
def test_two_histories_on_one_pipeline_keep_their_own_images(back_end):
    pipeline, histories = load(back_end), [genai.ChatHistory(), genai.ChatHistory()]
    for text, (history, image) in product([f"{tag(0)}Hi", "More."], zip(histories, (B, LIKE_B), strict=True)):
        history.append({"role": "user", "content": text})
        result = ask(pipeline, history, [image] * (len(history) == 1))
        assert_matches(result, history.get_messages(), [image])
        history.append({"role": "assistant", "content": "I see."})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_num_batched_tokens": 16, "enable_prefix_caching": True},
        {"dynamic_split_fuse": False, "max_num_batched_tokens": 1024},
        {"num_kv_blocks": 9, "max_num_batched_tokens": 32},  # so few that requests are preempted
        {"num_kv_blocks": 9, "dynamic_split_fuse": False, "max_num_batched_tokens": 1024},
    ],
    ids=str,
)
def test_requests_with_different_images_share_the_engine(settings):
    pipeline, handles, lengths = engine(**settings), [], [40, 3, 12, 40, 25, 7]
    for index, (prompt, images) in enumerate(REQUESTS):
        tensors = list(map(ov.Tensor, images))
        handles.append(pipeline.add_request(index, prompt, tensors, config(max_new_tokens=lengths[index])))
        pipeline.step()
    while pipeline.has_non_finished_requests():
        pipeline.step()
    for handle, request, length in zip(handles, REQUESTS, lengths, strict=True):
        (output,), (ids, _, score) = handle.read_all(), expected(*request, length)
        assert (output.generated_ids, sum(output.generated_log_probs)) == (ids, score)


def test_no_request_waits_for_the_end_of_another():
    pipeline = engine()
    handles = [
        pipeline.add_request(index, "Hi", [ov.Tensor(image)], config(max_new_tokens=50, ignore_eos=True))
        for index, image in enumerate((A, B, C))
    ]
    for _ in range(9):
        pipeline.step()
    assert all(handle.can_read() for handle in handles)


@BACK_ENDS
def test_beams(back_end):
    pipeline, theirs = load(back_end), reference("mllama")
    for (prompt, images), settings in product(REQUESTS[:3], [{"num_beams": 2}, {"num_beams": 4}]):
        ids, _ = theirs.generate(prompt, images, **settings)
        assert ask(pipeline, prompt, images, logprobs=0, **settings).texts[0] == decode(ids)


@BACK_ENDS
def test_chat_goes_on_after_beams(back_end):
    pipeline = load(back_end)
    pipeline.start_chat()
    answer = ask(pipeline, f"{tag(0)}Hi", [A], num_beams=3, logprobs=0).texts[0]
    assert_matches(ask(pipeline, "More."), chat(f"{tag(0)}Hi", answer, "More."), [A])


def test_batch_of_beams_with_rows_that_finish_early():
    settings = [{"num_beams": 3, "max_new_tokens": length} for length in (3, 8, 5, 8, 2, 6)]
    prompts, images = [prompt for prompt, _ in REQUESTS], [list(map(ov.Tensor, one)) for _, one in REQUESTS]
    results = engine().generate(prompts, images, [config(logprobs=0, **one) for one in settings])
    for result, request, one in zip(results, REQUESTS, settings, strict=True):
        assert result.texts[0] == decode(reference("mllama").generate(*request, **one)[0])


@BACK_ENDS
def test_penalties_pass_over_the_image_token_which_has_no_logit(back_end):
    """transformers raises here, so the prototype is the reference."""
    pipeline, prompt = load(back_end), f"a{tag(0)} a a a"
    for settings in ({"repetition_penalty": 2.0}, {"num_beams": 2, "no_repeat_ngram_size": 1}):
        result = ask(pipeline, prompt, [A], logprobs=0, **settings)
        assert result.texts == candidate("mllama").generate(prompt, [A], **settings).texts


@BACK_ENDS
def test_prompt_without_the_template_gets_its_bos_after_the_image(back_end):
    theirs = reference("mllama")
    inputs = theirs.processor(text="<|image|>A haiku", images=[[A]], return_tensors="pt", return_token_type_ids=False)
    result = ask(load(back_end), "A haiku", [A], apply_chat_template=False)
    assert result.perf_metrics.get_num_input_tokens() == inputs["input_ids"].shape[1]
    assert result.texts[0] == decode(theirs.generate_from(inputs)[0])


@BACK_ENDS
def test_loading_from_memory(back_end):
    folder, models = tiny.export("mllama"), {}
    for name in ("language", "text_embeddings", "vision_embeddings"):
        xml = folder / f"openvino_{name}_model.xml"
        models[name] = xml.read_text(encoding="utf-8"), ov.Tensor(np.fromfile(xml.with_suffix(".bin"), np.uint8))
    pipeline = genai.VLMPipeline(models, genai.Tokenizer(folder), folder, "CPU", ATTENTION_BACKEND=back_end, **STRICT)
    assert_matches(ask(pipeline, *REQUESTS[2]), *REQUESTS[2])


@BACK_ENDS
def test_bad_input_is_named_and_the_pipeline_goes_on(back_end):
    pipeline, history = load(back_end), genai.ChatHistory(chat(f"{tag(0)}Hi"))
    with pytest.raises(RuntimeError, match="non-empty RGB image"):
        ask(pipeline, "Hi", [np.zeros((9, 9, 4), np.uint8)])
    assert_matches(ask(pipeline, history, [A]), f"{tag(0)}Hi", [A])
    for message in chat("", "A stray <|image|>", "So?")[1:]:
        history.append(message)
    with pytest.raises(RuntimeError, match=re.escape("holds <|image|> 2 times, for 1 images")):
        ask(pipeline, history)
    assert_matches(ask(pipeline, genai.ChatHistory(chat(f"{tag(0)}Hi")), [B]), f"{tag(0)}Hi", [B])


def test_another_export_is_refused(tmp_path):
    folder = linked_copy(export := tiny.export("mllama"), tmp_path / "other", without=["config.json"])
    settings = json.loads((export / "config.json").read_text(encoding="utf-8"))
    settings["text_config"]["cross_attention_layers"] = [2]
    (folder / "config.json").write_text(json.dumps(settings), encoding="utf-8")
    with pytest.raises(RuntimeError, match=r"no output 'cross_key\.2'"):
        genai.VLMPipeline(folder, "CPU")
