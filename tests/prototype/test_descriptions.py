"""Blocks do the same as the description that the port gets of them, and rules the same as PyTorch."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from num2words import num2words
from torchvision.transforms.v2 import InterpolationMode, functional

from enabler_utils import blocks as b
from enabler_utils.blocks import rules
from enabler_utils.blocks.render import resized
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.families.fitting.graphs import late_boundaries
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


@pytest.mark.parametrize(("number", "mode"), [(2, InterpolationMode.BILINEAR), (3, InterpolationMode.BICUBIC)])
def test_a_resize_as_torchvisions_gives_its_very_levels(number, mode):
    random = np.random.default_rng(number)
    for height, width, *size in random.integers(2, 90, (12, 4)).tolist():
        picture = random.integers(0, 256, (3, height, width), np.uint8)
        wanted = functional.resize(torch.from_numpy(picture), size, mode).permute(1, 2, 0)
        np.testing.assert_array_equal(resized(picture.transpose(1, 2, 0), *size, number, "width_first"), wanted)


@pytest.mark.parametrize("learned", [16, 27, 70])
def test_a_patch_on_a_boundary_takes_the_learned_position_that_pytorch_gives_it(learned):
    boundaries, late = torch.arange(1 / learned, 1.0, 1 / learned), late_boundaries(learned)
    for side in range(1, 150):
        wanted = torch.bucketize(torch.arange(side) / side, boundaries, right=True)
        assert rules.nearest_positions(1, side, learned, late) == wanted.tolist()


def test_the_text_after_a_long_video_goes_on_from_its_columns_or_its_frames():
    kinds, grids = [0, *[2] * 10, 0], [b.Grid(1, 2, frames=5)]
    assert [rules.on_grid(kinds, grids, 1, clears)[0][-1] for clears in (False, True)] == [3, 6]


def test_an_error_in_a_familys_method_is_no_refusal_of_the_picture(tmp_path):
    class Encoder(VisionEncoder):
        def target_size(self, height, width):
            raise ValueError

    with pytest.raises(ValueError):
        Encoder(files_with(tmp_path), {}).preprocess(np.zeros((4, 4, 3), np.uint8))
