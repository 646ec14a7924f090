import openvino_genai
import pytest

from enabler_utils.errors import BadInput
from enabler_utils.prototype import VLMPipeline
from support import tiny
from support.prototype import candidate, chat, error, picture, reference, tag

A, B = picture(50, 200), picture(200, 60)
FAMILIES = pytest.mark.parametrize("family", ["idefics3", "mllama"])


def encoded_images(ours):
    return bool(ours.seen["vision_embeddings.in.pixel_values"])


@FAMILIES
@pytest.mark.parametrize(
    "turns", [[[A], [], []], [[], [A], []], [[A], [B], []], [[], [], [A, B]]], ids=lambda t: str([len(i) for i in t])
)
def test_every_turn_equals_transformers_on_the_whole_conversation(family, turns):
    ours, texts, images = candidate(family), [], []
    ours.pipeline.start_chat()
    for number, new in enumerate(turns):
        result = ours.go_on(f"Question {number}?", new)
        texts.append("".join(tag(len(images) + index) for index in range(len(new))) + f"Question {number}?")
        images += new
        ours.assert_matches(result, reference(family).generate(chat(*texts), images))
        assert encoded_images(ours) == bool(new)
        assert ours.seen["language.in.attention_mask"][0].shape == (1, result.perf_metrics.num_input_tokens)
        if number and not new:
            assert len(ours.fed_ids()) < result.perf_metrics.num_input_tokens
        texts.append(result.texts[0])


@FAMILIES
def test_a_history_continues_with_any_answer_and_can_be_retried(family):
    ours = candidate(family)
    first = ours.generate(chat("What is it?"), [A]).perf_metrics.num_input_tokens
    for question in ("And why?", "And where?"):
        result = ours.go_on(chat("What is it?", "A ramp.", question))
        ours.assert_matches(result, reference(family).generate(chat(f"{tag(0)}What is it?", "A ramp.", question), [A]))
        assert not encoded_images(ours)
        assert len(ours.fed_ids()) < result.perf_metrics.num_input_tokens - first // 2


@FAMILIES
def test_a_turn_retried_with_another_image_of_the_same_size_does_not_see_the_old_one(family):
    ours, history, other = candidate(family), chat("Hi", "Hello", f"{tag(0)}What is it?"), picture(50, 200, seed=1)
    ours.generate(history, [A])
    ours.assert_matches(ours.go_on(history, [other]), reference(family).generate(history, [other]))


@FAMILIES
def test_beams_within_a_chat(family):
    ours, history = candidate(family), chat(f"{tag(0)}What is it?", "A ramp.", "Why?", "Because.", "Really?")
    ours.generate(history[:1], [A])
    assert ours.go_on(history[:3], num_beams=3).token_ids == [
        reference(family).generate(history[:3], [A], num_beams=3)[0]
    ]
    ours.assert_matches(ours.go_on(history), reference(family).generate(history, [A]))


@FAMILIES
def test_a_new_chat_with_the_same_words_does_not_see_the_last_chats_image(family):
    ours, history = candidate(family), [{"role": "system", "content": "Be brief."}, *chat(f"{tag(0)}Hi")]
    for image in (A, picture(50, 200, seed=1)):
        ours.pipeline.start_chat("Be brief.")
        ours.assert_matches(ours.go_on("Hi", [image]), reference(family).generate(history, [image]))


def test_genais_history_is_taken_and_its_config_refused():
    ours, history = candidate("idefics3"), chat("Hi", "Hello", "Why?")
    assert ours.generate(openvino_genai.ChatHistory(history)).token_ids == ours.generate(history).token_ids
    with pytest.raises(BadInput, match="generation_config"):
        ours.generate("Hi", generation_config=openvino_genai.GenerationConfig())


def test_a_trimmed_cache_is_sound_at_the_default_8_bits():
    logits = []

    def tap(label, array):
        if label == "language.out.logits":
            logits.append(array[0])
        return array

    pipeline = VLMPipeline(tiny.export("idefics3"), tap=tap, INFERENCE_PRECISION_HINT="f32")
    history = chat(f"{tag(0)}What is it?", "A ramp.", "Why?")
    pipeline.generate(history[:1], [A], max_new_tokens=8)
    pipeline.generate(history, max_new_tokens=1)
    assert error(logits[-1], reference("idefics3").generate(history, [A])[1][0]) < 0.1  # a lost cache gives about 1


def test_a_system_message_a_refused_turn_and_the_end_of_a_chat():
    ours, theirs = candidate("idefics3"), reference("idefics3")
    ours.pipeline.start_chat("Be brief.")
    with pytest.raises(BadInput):
        ours.go_on(tag(3), [A])
    history = [{"role": "system", "content": "Be brief."}, *chat(f"{tag(0)}Hi")]
    ours.assert_matches(ours.go_on("Hi", [A]), theirs.generate(history, [A]))
    ours.pipeline.finish_chat()
    for _ in range(2):
        ours.assert_matches(ours.go_on("Hi"), theirs.generate("Hi"))


def test_each_history_of_a_batch_keeps_its_own_tools():
    pipeline, histories = VLMPipeline(tiny.export("idefics3")), []
    pipeline.inputs_embedder.chat_template = "Tools: {{ tools }}"
    for name in ("look", "a_much_longer_name"):
        histories.append(history := openvino_genai.ChatHistory(chat("Hi")))
        history.set_tools([{"name": name}])

    def tokens(prompt):
        return pipeline.generate(prompt, max_new_tokens=1).perf_metrics.num_input_tokens

    assert tokens(histories) == sum(map(tokens, histories))
