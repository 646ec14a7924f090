"""The fit on the real processors, with other geometries and constants than the tiny models have."""

import json

import numpy as np
import pytest

from enabler_utils.blocks import Shown, View
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.families.fitting.family import fit_family
from enabler_utils.families.fitting.files import with_header
from enabler_utils.families.fitting.observer import QUESTION, Observer
from enabler_utils.families.fitting.request import Findings, Fit
from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.images import card
from enabler_utils.probes.video import moving_card
from enabler_utils.prototype.family_files import load_family
from enabler_utils.prototype.vision_encoder import EncodedImage
from enabler_utils.runners.traces.rows import rule_for, to_rows
from support import tiny
from support.prototype import Candidate, linked_copy

COLOURS = {"image_mean": [0.3, 0.45, 0.6], "image_std": [0.2, 0.35, 0.25]}
PADDED = {"image_processor_type": "LlavaImageProcessor", "do_pad": True}
UNSEEN_SIZES = np.random.RandomState(7).randint(9, 420, (8, 2)).tolist()
QUICK = {
    "a crop larger than the edge": ("llava", {"size": {"shortest_edge": 93}, **COLOURS}),
    "other canvases": ("llava_next", {"image_grid_pinpoints": [[56, 56], [56, 168], [112, 112]], "resample": 2}),
    "other areas": ("qwen2_5_vl", {"min_pixels": 84 * 84, "max_pixels": 28 * 28 * 50}),
    "a sliver that is refused under the processor's own patch size": ("mistral3", {}),
}
SLOW = {
    "a crop smaller than the edge": ("llava", {"size": {"shortest_edge": 131}, "resample": 2, **COLOURS}),
    "padded to a square": ("llava", PADDED | COLOURS),
    "stretched to an oblong": ("gemma3", {"size": {"height": 98, "width": 126}, "do_normalize": False}),
    "an odd longest edge": ("idefics3", {"size": {"longest_edge": 151}, "resample": 2}),
    "no template": ("got_ocr2", {"size": {"height": 64, "width": 64}}),
}
# A processor that no library has. Its tiles are cut by a reshape, from a canvas that a loop chooses.
OWN_CODE = """
import torch
from torchvision.transforms.v2 import functional
from transformers.image_processing_backends import TorchvisionBackend
from transformers.image_processing_utils import BatchFeature

class Odd(TorchvisionBackend):
    tile = 24

    def _preprocess(self, images, resample, do_rescale, rescale_factor, do_normalize, image_mean, image_std, **_):
        [image] = images
        columns = 1
        while columns < 5 and columns * image.shape[-2] < image.shape[-1]:
            columns += 2
        canvas = functional.resize(image, [self.tile - 5, columns * self.tile - 3])
        canvas = functional.pad({canvas}, [1, 5, 2, 0], fill=[9, 80, 200])
        canvas = self.rescale_and_normalize(canvas, do_rescale, rescale_factor, do_normalize, image_mean, image_std)
        tiles = canvas.reshape(3, self.tile, columns, self.tile).permute(2, 0, 1, 3)
        batch, counts = torch.zeros(1, *tiles.shape), [0]
        batch[0], counts[0] = tiles, columns
        return BatchFeature({{"pixel_values": batch[0]}})
"""


def with_settings(family, settings, tmp_path):
    export = tiny.export(family)
    folder = linked_copy(export, tmp_path / "model", without=["preprocessor_config.json", "processor_config.json"])
    files = ModelFiles(export)
    merged = {name: value for name, value in (files.preprocessor_config | settings).items() if value is not None}
    (folder / "preprocessor_config.json").write_text(json.dumps(merged))
    others = {name: value for name, value in files.processor_config.items() if name != "image_processor"}
    (folder / "processor_config.json").write_text(json.dumps(others))
    return folder


def with_own_code(tmp_path, canvas="canvas"):
    own = {"image_processor_type": "Odd", "auto_map": {"AutoImageProcessor": "odd.Odd"}, "tile": 28}
    folder = with_settings("llava", own, tmp_path)
    (folder / "odd.py").write_text(OWN_CODE.format(canvas=canvas))
    return folder


def embedder_of(fit, folder, tmp_path):
    (file := tmp_path / "family.py").write_text(with_header(fit), encoding="utf-8")
    return load_family("", file)(ModelFiles(folder), {}, None)


def assert_same_as_the_processor(fit, folder, tmp_path):
    embedder, processor = embedder_of(fit, folder, tmp_path), Observer(folder, True)
    for width, height in UNSEEN_SIZES:
        picture = card(width, height).decode()
        ours, theirs = next(iter(embedder.vision_encoder.preprocess(picture).inputs.values())), processor.show(picture)
        wanted = theirs.for_vision["pixel_values"]
        assert ours.shape == wanted.shape[-ours.ndim :]
        assert np.abs(ours - wanted).mean() < 0.05 * np.ptp(wanted) / 255

        shown = Shown(View(height, width), tokens=theirs.text.count(embedder.image_token))
        content = [{"type": "image"}, {"type": "text", "text": QUESTION}]
        prompt = embedder.apply_chat_template([{"role": "user", "content": content}])
        assert embedder.normalize_prompt(prompt, [EncodedImage((1, 1), shown=shown)]) == theirs.text


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(case, marks=pytest.mark.slow) for case in SLOW)])
def test_the_written_file_does_what_the_processor_does_on_sizes_that_the_fit_never_saw(case, tmp_path):
    folder = with_settings(*(QUICK | SLOW)[case], tmp_path)
    fit = fit_family(folder, False)
    assert fit.findings.unexplained == []
    assert "Apache-2.0" in fit.code
    assert_same_as_the_processor(fit, folder, tmp_path)


def test_a_checkpoints_own_code_is_lifted_and_reads_the_settings_of_another_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = with_own_code(tmp_path)
    fit = fit_family(folder, True)
    assert fit.findings.unexplained == []
    settings = folder / "preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"tile": 42} | COLOURS))
    assert_same_as_the_processor(fit, folder, tmp_path)


@pytest.mark.parametrize(
    ("family", "settings", "file", "key", "other"),
    [
        ("mistral3", {}, "processor_config.json", "spatial_merge_size", 3),
        ("llama4", {}, "processor_config.json", "pixel_shuffle_ratio", 0.25),
        ("llava", PADDED | COLOURS, "preprocessor_config.json", "image_mean", [0.1, 0.2, 0.3]),
    ],
)
def test_a_setting_behind_a_lifted_constant_is_required(family, settings, file, key, other, tmp_path):
    folder = with_settings(family, settings, tmp_path)
    fit = fit_family(folder, False)
    assert "Required('rescale_factor" not in fit.code and "Required('image_std" not in fit.code
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | {key: other}))
    with pytest.raises(Blocked, match=f"was written for .*{key}"):
        embedder_of(fit, folder, tmp_path).vision_encoder.preprocess(card(40, 30).decode())


def test_a_lack_of_memory_is_not_taken_for_a_refused_setting(tmp_path, monkeypatch):
    monkeypatch.setattr("enabler_utils.families.fitting.constants._rebuilt", lambda *_: bytearray(2**62))
    with pytest.raises(MemoryError):
        fit_family(with_settings("mistral3", {}, tmp_path), False)


def test_what_views_cannot_say_is_left_to_write_and_blocks_the_family(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = with_own_code(tmp_path, canvas="canvas.flip(-1)")
    fit = fit_family(folder, True)
    assert fit.findings.unexplained
    assert not [item for item in (*fit.findings.found, *fit.findings.confirmed) if "pixel_values" in item]
    with pytest.raises(Blocked, match="Left to write"):
        embedder_of(fit, folder, tmp_path).vision_encoder.preprocess(card(40, 30).decode())


def test_inputs_that_no_block_supplies_are_named_with_the_method_to_write():
    unexplained = " ".join(fit_family(tiny.export("qwen3_vl"), False).findings.unexplained)
    assert "visual_pos_masks" in unexplained and "get_language_model_inputs" in unexplained


def test_a_mask_whose_views_are_left_to_write_is_left_to_write_too():
    assert "aspect_ratio_mask" in " ".join(fit_family(tiny.export("mllama"), False).findings.unexplained)


def test_a_models_text_stays_in_the_comments_of_the_file(tmp_path):
    hostile = 'x"""\nraise SystemExit\r\x0c\u2028raise SystemExit\x00'
    (file := tmp_path / "family.py").write_text(with_header(Fit("", Findings([hostile]))), encoding="utf-8")
    with pytest.raises(BadInput, match="must define one subclass"):
        load_family("", file)


@pytest.fixture(scope="module")
def qwen():
    folder = tiny.export("qwen2_vl")
    return folder, fit_family(folder, False)


def test_each_limit_of_area_is_read_from_its_own_older_key(qwen):
    assert "setting(('min_pixels', 'size.shortest_edge')" in qwen[1].code


def test_paged_attention_shows_its_positions_by_axis_as_a_trace_reads_them(qwen, tmp_path):
    folder, fit = qwen
    (file := tmp_path / "family.py").write_text(fit.code, encoding="utf-8")
    label, rows = "language.in.position_ids", []
    for backend in ("stateful", "paged"):
        ours = Candidate(folder, backend=backend, family_file=file)
        ours.generate("What?", [card(120, 60).decode()], max_new_tokens=2)
        rows.append(np.concatenate([to_rows(rule_for(label), seen) for seen in ours.seen[label]]))
    np.testing.assert_array_equal(*rows, strict=True)
    assert rows[0].shape[1] == 3 and np.ptp(rows[0], axis=1).any()


def test_video_is_lifted_too_and_gives_the_processors_pixels(qwen, tmp_path):
    folder, fit = qwen
    assert fit.findings.unexplained == []
    viewer = embedder_of(fit, folder, tmp_path).vision_encoder.video_viewer
    clip = moving_card(131, 75, 7, fps=3)
    ours = viewer.preprocess(list(clip.frames()), Shown(View(75, 131), length=7, fps=3, frames=list(range(7))))
    theirs = Observer(folder, False).show(clip).for_vision
    assert ours.groups == theirs["video_grid_thw"][0, 0] == 4
    assert np.abs(ours.inputs["hidden_states"] - theirs["pixel_values_videos"]).mean() < 1e-3
