"""The fit on the real processors, with other geometries and constants than the tiny models have."""

import json

import numpy as np
import pytest

from enabler_utils.errors import BadInput
from enabler_utils.families.fitting.expansions import Example, guesses, reproduces
from enabler_utils.families.fitting.family import fit_family
from enabler_utils.families.fitting.files import with_header
from enabler_utils.families.fitting.observer import QUESTION, Observer
from enabler_utils.families.fitting.request import Findings, Fit
from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.images import card
from enabler_utils.prototype.family_files import load_family
from enabler_utils.prototype.vision_encoder import EncodedImage
from support import tiny
from support.prototype import linked_copy

COLOURS = {"image_mean": [0.3, 0.45, 0.6], "image_std": [0.2, 0.35, 0.25]}
UNSEEN_SIZES = np.random.RandomState(7).randint(9, 420, (8, 2)).tolist()
CASES = {
    "a crop smaller than the edge": ("llava", {"size": {"shortest_edge": 131}, "resample": 2, **COLOURS}),
    "a crop larger than the edge": ("llava", {"size": {"shortest_edge": 93}}),
    "padded to a square": ("llava", {"image_processor_type": "LlavaImageProcessor", "do_pad": True, **COLOURS}),
    "stretched to an oblong": ("gemma3", {"size": {"height": 98, "width": 126}, "do_normalize": False}),
    "other canvases": ("llava_next", {"image_grid_pinpoints": [[56, 56], [56, 168], [112, 112]], "resample": 1}),
    "other areas": ("qwen2_5_vl", {"min_pixels": 84 * 84, "max_pixels": 28 * 28 * 50}),
    "an odd longest edge": ("idefics3", {"size": {"longest_edge": 151}, "resample": 2}),
    "no splitting": ("smolvlm", {"do_image_splitting": False}),
    "a limit for each side": ("mistral3", {"size": {"height": 112, "width": 196}}),
    "more tiles": ("llama4", {"max_patches": 6, "resample": 3, **COLOURS}),
    "no template": ("got_ocr2", {"size": {"height": 64, "width": 64}}),
    "settings that no file states": ("idefics3", dict.fromkeys(("resample", "do_image_splitting", "image_mean"))),
}


def with_settings(family, settings, tmp_path):
    export = tiny.export(family)
    folder = linked_copy(export, tmp_path / "model", without=["preprocessor_config.json"])
    merged = {name: v for name, v in (ModelFiles(export).preprocessor_config | settings).items() if v is not None}
    (folder / "preprocessor_config.json").write_text(json.dumps(merged))
    return folder


@pytest.mark.parametrize("case", CASES)
def test_the_written_file_does_what_the_processor_does_on_sizes_that_the_fit_never_saw(case, tmp_path):
    folder = with_settings(*CASES[case], tmp_path)
    fit = fit_family(folder, False)
    assert fit.findings.unexplained == []
    assert CASES[case][0] not in fit.code
    (file := tmp_path / "family.py").write_text(with_header(fit), encoding="utf-8")

    files, processor = ModelFiles(folder), Observer(folder, False)
    embedder = load_family("", file)(files, {}, None)
    encoder = embedder.vision_encoder
    level = (encoder.normalize(np.ones((1, 1, 3), np.uint8)) - encoder.normalize(np.zeros((1, 1, 3), np.uint8))).max()
    is_torchvision = "Fast" in files.preprocessor_config["image_processor_type"]
    for size in UNSEEN_SIZES:
        picture = card(*size).decode()
        ours, theirs = encoder.preprocess(picture), processor.show(picture)
        difference = np.abs(next(iter(ours.inputs.values())) - theirs.pixels) / level
        assert difference.mean() < 0.05 if is_torchvision else difference.max() < 0.01

        image = EncodedImage(ours.grid, np.zeros((theirs.text.count(files.image_token), 1)))
        content = [{"type": "image"}, {"type": "text", "text": QUESTION}]
        prompt = embedder.apply_chat_template([{"role": "user", "content": content}])
        assert embedder.normalize_prompt(prompt, [image]) == theirs.text


def test_pixels_that_no_block_gives_are_unexplained_and_not_confirmed(tmp_path):
    # Each tile is scaled and cropped once more, which no framing does.
    findings = fit_family(with_settings("llava_next", {"size": {"shortest_edge": 70}}, tmp_path), False).findings
    assert [item for item in findings.unexplained if item.startswith("The values of the pixels")]
    assert not [item for item in findings.confirmed if item.startswith("The values of the pixels")]


def test_inputs_that_no_block_supplies_are_named_with_the_method_to_write():
    unexplained = " ".join(fit_family(tiny.export("qwen3_vl"), False).findings.unexplained)
    assert "visual_pos_masks" in unexplained and "get_language_model_inputs" in unexplained


def test_markers_may_count_from_zero_and_stand_between_cells():
    def text(rows, columns):
        lines = (",".join(f"<r{row}c{column}>PP" for column in range(columns)) for row in range(rows))
        return f"<go>{'/'.join(lines)}<end>"

    examples = [Example(grid, text(*grid)) for grid in ((1, 2), (3, 1), (2, 3))]
    found = next(g for g in guesses(examples, "P", ["<go>"]) if all(reproduces(g, "P", one) for one in examples))
    assert found.write("P", (4, 5), 40) == text(4, 5)


def test_a_models_text_stays_in_the_comments_of_the_file(tmp_path):
    hostile = 'x"""\nraise SystemExit\r\x0c\u2028raise SystemExit\x00'
    (file := tmp_path / "family.py").write_text(with_header(Fit("", Findings([hostile]))), encoding="utf-8")
    with pytest.raises(BadInput, match="must define one subclass"):
        load_family("", file)
