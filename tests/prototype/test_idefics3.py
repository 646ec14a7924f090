import numpy as np
import pytest
from enabler_utils.prototype.families.idefics3 import Idefics3VisionEncoder
from PIL import Image
from transformers import Idefics3ImageProcessorPil

from enabler_utils.models.files import ModelFiles
from support import tiny
from support.prototype import assert_same_answer, candidate, picture, reference, tag

SIZES = [(1, 1), (1, 499), (64, 3), (64, 64), (65, 256), (100, 301), (301, 100), (255, 256), (333, 517), (900, 701)]


@pytest.mark.parametrize("size", SIZES)
def test_pixels_and_prompt_ids_equal_the_processors(size):
    ours, image = candidate("idefics3"), picture(*size)
    ours.generate("Describe it.", [image], max_new_tokens=1)
    # Left to guess, transformers takes a picture that is 1 or 3 pixels high for one with its channels first.
    expected = reference("idefics3").inputs(f"{tag(0)}Describe it.", [image], input_data_format="channels_last")
    assert ours.fed_ids() == expected["input_ids"][0].tolist()
    pixels = np.concatenate(ours.seen["vision_embeddings.in.pixel_values"])
    np.testing.assert_array_equal(pixels, expected["pixel_values"][0].numpy())


@pytest.mark.parametrize(
    "settings",
    [
        {"do_image_splitting": False},
        {"do_resize": False},
        {"size": {"longest_edge": 64}},
        {"size": {"longest_edge": 151}, "resample": 2},
        {"size": {"height": 100, "width": 150}},
        {"image_mean": [0.1, 0.5, 0.7], "image_std": [0.2, 0.3, 0.9], "rescale_factor": 0.01},
        {"do_normalize": False},
    ],
    ids=str,
)
def test_every_setting_of_the_processor_is_read(settings):
    encoder = Idefics3VisionEncoder(ModelFiles(tiny.export("idefics3")), {})
    encoder.settings.update(settings)
    theirs = Idefics3ImageProcessorPil.from_pretrained(tiny.checkpoint("idefics3"), **settings)
    for size in SIZES:
        image = picture(*size)
        expected = theirs(Image.fromarray(image), return_row_col_info=True, input_data_format="channels_last")
        preprocessed = encoder.preprocess(image)
        assert preprocessed.grid == (expected["rows"][0][0], expected["cols"][0][0])
        np.testing.assert_array_equal(preprocessed.inputs["pixel_values"], np.array(expected["pixel_values"][0]))


@pytest.mark.parametrize("family", ["idefics3", "smolvlm"])
@pytest.mark.parametrize(
    ("prompt", "sizes"),
    [
        ("  Why is the sky blue? Ünïcödé 空 ", []),
        (f"{tag(0)}Describe it.", [(90, 200)]),
        (f"Compare {tag(0)}{tag(1)} with {tag(2)}.", [(40, 200), (200, 70), (30, 300)]),
    ],
)
def test_ids_and_logits_equal_transformers(family, prompt, sizes):
    assert_same_answer(family, prompt, [picture(*size) for size in sizes])


def test_tags_choose_and_repeat_images_that_are_encoded_once():
    ours, (a, b) = candidate("idefics3"), (picture(40, 200), picture(200, 70))
    prompt = f"{tag(1)} then {tag(0)} then {tag(1)}"
    ours.assert_matches(ours.generate(prompt, [a, b]), reference("idefics3").generate(prompt, [b, a, b]))
    tiles = reference("idefics3").processor.image_processor([[Image.fromarray(a), Image.fromarray(b)]])
    assert sum(map(len, ours.seen["vision_embeddings.in.pixel_values"])) == len(tiles["pixel_values"][0])
