"""Blocks and the description that is written from them do the same."""

import json
from dataclasses import replace

import numpy as np
import pytest
from num2words import num2words

from enabler_utils import blocks as b
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.families.smolvlm.prototype import in_words
from enabler_utils.models.files import ModelFiles
from enabler_utils.prototype.described import DescribedEmbedder, DescribedEncoder
from enabler_utils.prototype.family_files import load_family
from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.vision_encoder import EncodedImage, VisionEncoder

SIZES = [(1, 1), (2, 90), (32, 32), (33, 95), (120, 47), (150, 151), (300, 1)]
VISION = {"patch_size": 4, "image_size": 32, "spatial_merge_size": 2, "hidden_size": 16, "num_heads": 2}
CONFIG = {"image_token_id": 1, "spatial_merge_size": 2, "vision_config": VISION | {"window_size": 16}}
SETTINGS = {
    "size": {"height": 32, "width": 32, "shortest_edge": 30, "longest_edge": 96},
    "crop_size": {"height": 32, "width": 40},
    "max_image_size": {"longest_edge": 32},
    "image_grid_pinpoints": [[32, 64], [64, 32], [64, 64]],
    "image_mean": [0.3, 0.4, 0.5],
    **{"patch_size": 4, "merge_size": 2, "temporal_patch_size": 2, "min_pixels": 256, "max_pixels": 4096},
    **{"do_pad": True, "min_patches": 1, "max_patches": 6},
}
OF_PATCHES = {"rotary": b.RotaryPositions(), "order": b.WindowOrder(), "windows": b.WindowAttention()}
COMPOSED = {
    "cropped": b.ImageBlocks(padding=b.Square(), size=b.ShortestEdge(), framing=b.CentreCrop()),
    "patches": b.ImageBlocks(
        size=b.AreaLimits(most_ratio=200),
        layout=b.Patches(),
        chain=(b.Run(extras=OF_PATCHES | {"all": b.FullAttention()}),),
    ),
    "canvas": b.ImageBlocks(size=b.ToCanvas(), framing=b.PaddedTiles("size.height", b.ListedCanvas(), "first", True)),
    "ratio": b.ImageBlocks(size=b.Unchanged(), framing=b.StretchedTiles("size.height", b.ClosestRatio(), "last")),
}


def files_with(folder, **settings):
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "preprocessor_config.json").write_text(json.dumps(SETTINGS | settings))
    (folder / "added_tokens.json").write_text('{"<p>": 1}')
    return ModelFiles(folder)


def family(name):
    if name not in COMPOSED:
        return load_family(name)
    encoder = type("Encoder", (VisionEncoder,), {"blocks": COMPOSED[name]})
    return type("Embedder", (InputsEmbedder,), {"vision_encoder_class": encoder})


def described(description, files, encoder=DescribedEncoder):
    kind = type("Embedder", (DescribedEmbedder,), {"description": description, "vision_encoder_class": encoder})
    return kind(files, {}, None)


@pytest.mark.parametrize("name", [*COMPOSED, "idefics3", "llama4", "mistral3", "got_ocr2"])
@pytest.mark.parametrize(
    "settings", [{}, {"do_image_splitting": False, "do_normalize": False, "resample": 2, "do_pad": False}], ids=str
)
def test_a_description_that_was_written_for_one_model_does_what_the_blocks_do_on_another(name, settings, tmp_path):
    description = family(name)(files_with(tmp_path), {}, None).description
    files = files_with(tmp_path, **settings)
    blocks, functions = family(name)(files, {}, None), described(description, files)
    for size in SIZES:
        picture = np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)
        try:
            wanted = blocks.vision_encoder.preprocess(picture)
        except BadInput:
            with pytest.raises(BadInput, match="too thin"):
                functions.vision_encoder.preprocess(picture)
            continue
        found = functions.vision_encoder.preprocess(picture).inputs
        assert found.keys() == wanted.inputs.keys()
        for port, values in wanted.inputs.items():
            np.testing.assert_array_equal(found[port].astype(values.dtype), values, strict=True)
        image = EncodedImage(wanted.grid, np.zeros((720, 1)), shown=b.Shown(b.View(*size), tokens=720))
        assert functions.expand_image(image) == blocks.expand_image(image)


def test_a_model_with_another_value_than_the_functions_were_written_for_is_refused(tmp_path):
    description = family("ratio")(files_with(tmp_path), {}, None).description
    description = replace(description, requires=(b.Required("do_pad", True), b.Required("pad_size", None)))
    described(description, files_with(tmp_path, pad_size=False))
    with pytest.raises(Blocked, match="do_pad"):
        described(description, files_with(tmp_path, do_pad=False))


def test_a_method_that_a_description_would_never_call_is_refused(tmp_path):
    files = files_with(tmp_path)
    encoder = type("Encoder", (DescribedEncoder,), {"target_size": lambda self, height, width: (1, 1)})
    with pytest.raises(BadInput, match="target_size"):
        described(family("ratio")(files, {}, None).description, files, encoder)


def test_frames_are_counted_in_the_words_of_the_processor():
    assert [in_words(number) for number in range(1, 1000)] == [num2words(number) for number in range(1, 1000)]
