import numpy as np
import pytest
import torch
from enabler_utils.prototype.families.mllama import MllamaVisionEncoder
from PIL import Image
from transformers import MllamaImageProcessorPil

from enabler_utils.models.files import ModelFiles
from enabler_utils.prototype import VLMPipeline
from enabler_utils.prototype.inputs import RepeatLast, SetOnce
from support import tiny
from support.prototype import STRICT, TOLERANCE, assert_same_answer, candidate, error, picture, reference, tag

A, B, C = picture(50, 160), picture(100, 100), picture(150, 40)
PROMPTS = [
    f"{tag(0)}Hi",
    f"Some text comes first. {tag(0)} And then {tag(1)}{tag(2)} go on.",
    "Only text.",
    f"So {tag(0)}",
]
IMAGES = [[A], [B, C, A], [], [C]]
BACKENDS = pytest.mark.parametrize("backend", ["stateful", "paged"])


@pytest.mark.parametrize("tiles", [1, 2, 3, 4, 6, 9])
def test_tiling_equals_the_processors_at_many_sizes(tiles):
    encoder = MllamaVisionEncoder(ModelFiles(tiny.export("mllama")), {})
    encoder.settings["max_image_tiles"] = tiles
    theirs = MllamaImageProcessorPil.from_pretrained(tiny.checkpoint("mllama"), max_image_tiles=tiles)
    exact = [(rows * 56, columns * 56) for rows, columns in encoder.grids()]
    for size in [*exact, (1, 1), (1, 499), (57, 56), *np.random.default_rng(0).integers(4, 400, (30, 2))]:
        image = picture(*size)
        expected = theirs(Image.fromarray(image))
        for name, value in encoder.preprocess(image).inputs.items():
            np.testing.assert_array_equal(value, expected[name], err_msg=f"{name} at {size}")


@pytest.mark.parametrize("options", [{}, {"max_image_tiles": 6}], ids=str)
def test_every_aspect_ratio_equals_transformers(options):
    ours, theirs, ids = candidate("mllama", **options), reference("mllama", **options), []
    ratios = theirs.model.config.vision_config.supported_aspect_ratios
    for rows, columns in ratios:
        image = picture(rows * 56 - 5, columns * 56 - 3)
        result = ours.generate("What?", [image], max_new_tokens=3)
        ours.assert_matches(result, theirs.generate(f"{tag(0)}What?", [image], max_new_tokens=3))
        ids.append(ours.seen["vision_embeddings.in.aspect_ratio_ids"][0].item())
    assert ids == list(range(1, len(ratios) + 1))


@BACKENDS
@pytest.mark.parametrize(
    ("prompt", "images"),
    [
        ("Only text.", []),
        (f"{tag(0)}{tag(1)}Adjacent.", [A, B]),
        (f"{tag(0)} apart {tag(1)} and {tag(2)}", [A, B, C]),
        (PROMPTS[1], IMAGES[1]),
    ],
)
def test_ids_and_logits_equal_transformers(backend, prompt, images):
    assert_same_answer("mllama", prompt, images, backend)


def test_the_mask_and_states_are_transformers_own_and_computed_once_per_image():
    ours, theirs = candidate("mllama"), reference("mllama")
    ours.generate(PROMPTS[1], IMAGES[1])
    inputs = theirs.inputs(PROMPTS[1], IMAGES[1])
    np.testing.assert_array_equal(ours.seen["language.in.cross_attention_mask"][0], inputs["cross_attention_mask"])
    with torch.no_grad():
        cache = theirs.model(**inputs, use_cache=True).past_key_values
    for layer in theirs.model.config.text_config.cross_attention_layers:
        assert error(ours.seen[f"language.in.cross_key.{layer}"][0], cache.layers[layer].keys) < TOLERANCE
        assert error(ours.seen[f"language.in.cross_value.{layer}"][0], cache.layers[layer].values) < TOLERANCE
        assert len(ours.seen[f"vision_embeddings.out.cross_key.{layer}"]) == 3


def test_images_matter_and_placeholder_states_do_not():
    logits = []

    def add_noise(label, array):
        if label == "language.out.logits":
            logits.append(array[0])
        return array + 5 if label.startswith(("language.in.cross_key", "language.in.cross_value")) else array

    noisy = VLMPipeline(tiny.export("mllama"), tap=add_noise, **STRICT)
    noisy.generate("Hi", max_new_tokens=1)
    noisy.generate("Hi", [A], max_new_tokens=1)
    assert error(logits[0], reference("mllama").generate("Hi")[1][0]) < TOLERANCE
    assert error(logits[1], reference("mllama").generate(f"{tag(0)}Hi", [A])[1][0]) > 100 * TOLERANCE


def test_each_row_of_a_batch_equals_transformers_on_it_alone():
    ours, steps = candidate("mllama"), {"stop_token_ids": set()}
    result = ours.generate(PROMPTS, IMAGES, **steps)
    for row, (prompt, images) in enumerate(zip(PROMPTS, IMAGES, strict=True)):
        ids, logits = reference("mllama").generate(prompt, images, eos_token_id=None)
        assert result.token_ids[row] == ids
        assert error([step[row] for step in ours.seen["language.out.logits"]], logits) < TOLERANCE


def padded_batch(prompts, images):
    theirs = reference("mllama")
    theirs.processor.tokenizer.padding_side = "left"
    return theirs.processor(
        text=[theirs.template(prompt) for prompt in prompts],
        images=[[Image.fromarray(image) for image in row] for row in images],
        padding=True,
        add_special_tokens=False,
        return_token_type_ids=False,
        return_tensors="pt",
    )


def test_a_batch_equals_transformers_padded_batch_when_image_counts_are_equal():
    ours, theirs = candidate("mllama"), reference("mllama")
    prompts, images = [f"{tag(0)}{tag(1)}Hi", f"A longer text {tag(0)} between {tag(1)}."], [[A, B], [C, A]]
    inputs = padded_batch(prompts, images)
    ours.generate(prompts, images, ignore_eos=True)
    _, logits = theirs.generate_from(inputs, eos_token_id=None)
    np.testing.assert_array_equal(ours.seen["language.in.cross_attention_mask"][0], inputs["cross_attention_mask"])
    assert error(np.array(ours.seen["language.out.logits"])[:, :, 0], logits) < TOLERANCE


def test_transformers_lets_padding_images_reach_the_text_before_the_first_image():
    """Why a batch with unequal image counts is compared row by row."""
    theirs, prompts = reference("mllama"), [f"So {tag(0)}", f"So {tag(0)}{tag(1)}"]
    inputs = padded_batch(prompts, [[A], [A, B]])
    batched, alone = theirs.generate_from(inputs)[1][0, 0], theirs.generate(prompts[0], [A])[1][0, 0]
    assert error(batched, alone) > TOLERANCE


def beam_case():
    """Two prompts with other images and masks, whose beams end at different steps, so that rows shift."""
    stops = list(range(3, 600, 4))
    rows = [
        reference("mllama").generate(p, i, num_beams=3, max_new_tokens=16, eos_token_id=stops)
        for p, i in zip(PROMPTS, IMAGES, strict=True)
    ]
    return {"num_beams": 3, "max_new_tokens": 16, "stop_token_ids": stops}, rows


def assert_beams_match(settings, rows):
    ours = candidate("mllama")
    assert ours.generate(PROMPTS, IMAGES, **settings).token_ids == [ids for ids, _ in rows]
    for step, logits in enumerate(ours.seen["language.out.logits"][1:], 1):
        expected = np.concatenate([steps[step] for _, steps in rows if step < len(steps)])
        assert error(logits[:, 0], expected) < TOLERANCE


def test_beams_equal_transformers_in_ids_and_in_every_beams_logits():
    settings, rows = beam_case()
    assert len({len(logits) for _, logits in rows}) > 1
    assert_beams_match(settings, rows)
    assert candidate("mllama", "paged").generate(PROMPTS, IMAGES, **settings).token_ids == [ids for ids, _ in rows]


@pytest.mark.parametrize("rule", [RepeatLast, SetOnce], ids=["mask", "states"])
def test_the_beam_case_fails_without_reordering(rule, monkeypatch):
    def keep_order(self, parents):
        return type(self)(self.value[np.arange(len(parents)) % len(self.value)])

    monkeypatch.setattr(rule, "follow", keep_order)
    settings, rows = beam_case()
    with pytest.raises(AssertionError):
        assert_beams_match(settings, rows)
