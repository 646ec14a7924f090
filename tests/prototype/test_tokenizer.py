import openvino as ov
import pytest
from openvino_tokenizers import convert_tokenizer
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from enabler_utils.errors import BadInput
from enabler_utils.model.files import ModelFiles
from enabler_utils.prototype import tokenizer as ours
from enabler_utils.prototype.chat_template import render
from support import tiny
from support.prototype import Candidate, linked_copy, picture, reference, tag

CONVERTED = [f"openvino_{name}.{suffix}" for name in ("tokenizer", "detokenizer") for suffix in ("xml", "bin")]
LATE = [
    AddedToken("<img>", special=True),
    AddedToken("<img>2", special=True),
    AddedToken("<x>", lstrip=True, rstrip=True),
]
TEXTS = ["<img>", "a cat<img>sat", "<img><img> the <img>2<s>mat\n<img>", "the  <x>  cat", "the cat"]


def convert(tokenizer, folder):
    for model, name in zip(convert_tokenizer(tokenizer, with_detokenizer=True), CONVERTED[::2], strict=True):
        ov.save_model(model, folder / name)


def small_tokenizer(alphabet):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.train_from_iterator(
        ["the cat sat on\nthe mat"], trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet)
    )
    core.post_processor = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="</s>")


@pytest.mark.parametrize("alphabet", [pre_tokenizers.ByteLevel.alphabet(), ["2"]], ids=["splits", "drops"])
def test_tokens_that_the_converted_tokenizer_loses_are_spliced_in(alphabet, tmp_path):
    theirs = small_tokenizer(alphabet)
    convert(theirs, tmp_path)
    theirs.add_tokens(LATE)  # as a processor does, after the tokenizer was converted
    theirs.save_pretrained(tmp_path)
    tokenizer = ours.Tokenizer(ModelFiles(tmp_path))
    assert theirs.convert_tokens_to_ids("<img>") not in tokenizer.converted.encode("a cat<img>sat").input_ids.data
    for text in TEXTS:
        for special in (True, False):
            assert tokenizer.encode(text, special) == theirs.encode(text, add_special_tokens=special), text


def test_a_pipeline_whose_tokenizer_splits_the_image_token_still_equals_transformers(tmp_path):
    theirs, images = reference("idefics3"), [picture(40, 200)]
    folder = linked_copy(tiny.export("idefics3"), tmp_path, without=CONVERTED)
    damaged = Tokenizer.from_str(
        theirs.processor.tokenizer.backend_tokenizer.to_str().replace('"<image>"', '"<other>"')
    )
    convert(PreTrainedTokenizerFast(tokenizer_object=damaged), folder)
    candidate = Candidate(folder)
    assert candidate.pipeline.tokenizer.converted.encode("<image>").input_ids.size > 1
    candidate.assert_matches(candidate.generate("What?", images), theirs.generate(f"{tag(0)}What?", images))


def test_a_template_gets_what_transformers_offers_and_text_stays_text():
    template = (
        "{{bos_token}}{% for m in messages %}{% generation %}{{m|tojson}}{% endgeneration %}{% break %}{% endfor %}"
    )
    messages = [{"content": "<é> {{ 1 + 1 }}"}, {}]
    assert render(template, messages, {"bos_token": "<s>"}) == '<s>{"content": "<é> {{ 1 + 1 }}"}'


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('no system') }}", "no system"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% if %}", "Expected"),
    ],
)
def test_a_template_that_refuses_or_oversteps_is_bad_input(template, message):
    with pytest.raises(BadInput, match=message):
        render(template, [], {})
