import openvino as ov
import pytest
from openvino_tokenizers import convert_tokenizer
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.prototype import tokenizer as ours
from enabler_utils.prototype.chat_template import render
from support import tiny
from support.prototype import Candidate, linked_copy, picture, reference, tag

CONVERTED = [f"openvino_{name}.{suffix}" for name in ("tokenizer", "detokenizer") for suffix in ("xml", "bin")]
ADDED = [
    AddedToken("<img>", special=True),
    AddedToken("<img>2", special=True),
    AddedToken("<x>", lstrip=True, rstrip=True),
]
TEXTS = ["<img>", "a cat<img>sat", "<img><img> the <img>2<s>mat\n<img>", "the  <x>  cat", "the cat"]


def convert(tokenizer, folder):
    for model, name in zip(convert_tokenizer(tokenizer, with_detokenizer=True), CONVERTED[::2], strict=True):
        ov.save_model(model, folder / name)


def trained(model, trainer, splitter, decoder, **options):
    core = Tokenizer(model)
    core.pre_tokenizer, core.decoder = splitter, decoder
    special = ["<s>", "</s>", "<unk>"]
    core.train_from_iterator(["the cat sat on\nthe mat"], trainer(special_tokens=special, **options))
    core.post_processor = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(tokenizer_object=core, **names)


def byte_level(alphabet):
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return trained(models.BPE(), trainers.BpeTrainer, splitter, decoders.ByteLevel(), initial_alphabet=alphabet)


def space_before_the_first_word():
    splitter = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return trained(models.BPE(unk_token="<unk>"), trainers.BpeTrainer, splitter, decoders.Metaspace())


def assert_spliced(theirs, folder):
    theirs.save_pretrained(folder)
    tokenizer = ours.Tokenizer(ModelFiles(folder))
    assert theirs.convert_tokens_to_ids("<img>") not in tokenizer.converted.encode("a cat<img>sat").input_ids.data
    for text in TEXTS:
        for special in (True, False):
            assert tokenizer.encode(text, special) == theirs.encode(text, add_special_tokens=special), text


def test_added_tokens_that_the_conversion_of_a_word_piece_tokenizer_splits_are_spliced_in(tmp_path):
    model = models.WordPiece(unk_token="<unk>")
    theirs = trained(model, trainers.WordPieceTrainer, pre_tokenizers.BertPreTokenizer(), decoders.WordPiece())
    theirs.add_tokens(ADDED)
    convert(theirs, tmp_path)
    assert_spliced(theirs, tmp_path)


@pytest.mark.parametrize(
    "build",
    [lambda: byte_level(pre_tokenizers.ByteLevel.alphabet()), lambda: byte_level(["2"]), space_before_the_first_word],
    ids=["split", "dropped", "metaspace"],
)
def test_tokens_that_a_processor_adds_after_the_conversion_are_spliced_in(build, tmp_path):
    theirs = build()
    convert(theirs, tmp_path)
    theirs.add_tokens(ADDED)
    assert_spliced(theirs, tmp_path)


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
