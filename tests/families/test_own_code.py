"""References that bring their own code: their prompts, and a `generate` that leaves the decoding to a part."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from enabler_utils.models.registry import family_of, genai_families
from enabler_utils.models.tagged import tagged_prompt
from support import tiny

PLAIN_TEXT = "{% for m in messages %}{{ m['role'] + ':' + m['content'] + ';' }}{% endfor %}"
WIDE, SQUARE = Image.new("RGB", (112, 56), "red"), Image.new("RGB", (28, 28), "blue")
MESSAGES = [("user", [WIDE, "one"]), ("assistant", ["two"]), ("user", ["three", SQUARE])]


@pytest.fixture(scope="module")
def tokenizer():
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny.checkpoint("qwen2_vl"))
    tokenizer.add_tokens(["<img>", "</img>", "<IMG_CONTEXT>"], special_tokens=True)
    tokenizer.chat_template = PLAIN_TEXT
    return tokenizer


def test_each_of_genai_s_types_has_a_home():
    assert len(genai_families()) == 22


def test_images_are_numbered_through_the_whole_chat(tokenizer):
    assert tagged_prompt(tokenizer, MESSAGES, "<{}>") == "user:<1>one;assistant:two;user:three<2>;"


def test_each_image_of_internvl_gets_placeholders_for_its_own_tiles(tokenizer):
    vision = SimpleNamespace(image_size=56, patch_size=14)
    config = SimpleNamespace(model_type="internvl_chat", vision_config=vision, downsample_ratio=0.5)
    inputs = family_of("internvl_chat").load("prompt").process(tokenizer, config, MESSAGES, [WIDE, SQUARE])
    wide, square = (f"<img>{'<IMG_CONTEXT>' * 4 * tiles}</img>\n" for tiles in (3, 1))
    assert tokenizer.decode(inputs["input_ids"][0]) == f"user:{wide}one;assistant:two;user:three{square};"
    assert (inputs["pixel_values"].mean((2, 3)).argmax(1) == np.array([0, 0, 0, 2])).all()


def test_tools_and_switches_reach_a_template_for_plain_text(tokenizer, monkeypatch):
    from enabler_utils.probes.probe import Message, Probe
    from enabler_utils.runners.worker.adapter import Question
    from enabler_utils.runners.worker.untemplated import process_without_template

    monkeypatch.setattr(tokenizer, "chat_template", "{{ tools[0].name }} {{ brief }} {{ messages[0].name }}")
    probe = Probe("tools", (), template_arguments={"tools": [{"name": "clock"}], "brief": True})
    request = Question(probe, [Message("user", ("hi",), {"name": "Ann"})], max_new_tokens=1)
    inputs = process_without_template(tokenizer, SimpleNamespace(model_type="llava-qwen2"), request, [])
    assert tokenizer.decode(inputs["input_ids"][0]) == "clock True Ann"


@pytest.mark.parametrize(("model_type", "part"), [("internvl_chat", "language_model"), ("minicpmv", "llm")])
def test_a_model_that_delegates_generates_as_its_language_model_does(tokenizer, model_type, part):
    import torch
    import transformers

    from enabler_utils.models.generating import make_generating

    class Delegating(torch.nn.Module):
        """It embeds the prompt itself, fixes some settings, and returns text."""

        config, img_context_token_id = SimpleNamespace(model_type=model_type), None

        def generate(self, input_ids, tokenizer, **settings):
            assert self.img_context_token_id or model_type != "internvl_chat"
            inner = getattr(self, part)
            embeds = inner.get_input_embeddings()(input_ids)
            input_ids.zero_()
            return tokenizer.batch_decode(inner.generate(inputs_embeds=embeds, eos_token_id=[0], **settings))

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    inner = transformers.Qwen2ForCausalLM(transformers.Qwen2Config(vocab_size=99, num_hidden_layers=1, **sizes))
    model, prompt = Delegating(), torch.tensor([[5, 6, 7]])
    model.add_module(part, inner)
    wanted = inner.generate(prompt, max_new_tokens=5)[0].tolist()

    assert make_generating(model, tokenizer, {"eos_token_id": [wanted[3]]}) is inner
    assert model.generate(input_ids=prompt, max_new_tokens=5)[0].tolist() == wanted[:4]
    assert model.generate(input_ids=prompt, max_new_tokens=5, eos_token_id=[1000])[0].tolist() == wanted
