"""Types that optimum-intel lacks: their tiny models, our own export, and its proof."""

import json
import shutil

import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from enabler_utils import compare
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.models.declarations import inspect_ir, weight_format_of
from enabler_utils.models.export.cut import cut_of
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import layout_of
from enabler_utils.models.source import resolve_model
from enabler_utils.playbook.export import export_to
from enabler_utils.playbook.export_relabelled import try_relabelling
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.probes.images import PHOTO
from support import tiny
from support.command import enabler
from support.tiny.copies import copy_of, edit_json

slow = pytest.mark.slow


def session_of(model, folder, **parameters):
    return Session(parse_parameters({"model_id": str(model), "output_dir": folder, **parameters}))


def export(model, folder, **parameters):
    export_to(parse_parameters({"model_id": str(model), **parameters}), folder)
    return ModelFiles(folder)


def quick(folder):
    return {"images": [PHOTO], "max_new_tokens": 2, "output_dir": folder / "out"}


@pytest.fixture(scope="module")
def vipllava(tmp_path_factory):
    session = session_of("example:vipllava", tmp_path_factory.mktemp("vipllava"))
    with session.bench:
        yield session


@pytest.mark.parametrize(
    ("model_type", "vision_inputs", "width", "position_rank", "calls", "paged"),
    [
        ("qwen3_vl_moe", {"pixel_values", "image_grid_thw"}, 4 * 64, 3, "picture", True),
        pytest.param("paligemma", {"pixel_values"}, 64 + 1, 2, "picture", False, marks=slow),
        pytest.param("llava_onevision", {"pixel_values", "image_sizes"}, 64, 2, "picture", True, marks=slow),
        pytest.param("lighton_ocr", {"pixel_values", "image_sizes"}, 64, 2, "picture", True, marks=slow),
        pytest.param(
            "lfm2_vl", {"pixel_values", "spatial_shapes", "pixel_attention_mask"}, 64, 2, "view", False, marks=slow
        ),
    ],
)
def test_types_of_different_structure_get_the_same_three_graphs(
    tmp_path, model_type, vision_inputs, width, position_rank, calls, paged
):
    files = export(f"example:{model_type}", tmp_path / "ir")
    parts, layout = inspect_ir(files), layout_of(files.folder)
    language = {port.name: port.shape for port in parts["language"].inputs}
    assert set(parts) == {"vision_embeddings", "text_embeddings", "language"}
    assert set(language) == {"inputs_embeds", "attention_mask", "position_ids", "beam_idx"}
    assert (language["inputs_embeds"][-1], len(language["position_ids"])) == (width, position_rank)
    assert {port.name for port in parts["vision_embeddings"].inputs} == vision_inputs
    assert (layout.vision_calls, layout.paged_attention) == (calls, paged)
    assert len(layout.proof) >= 5 and max(layout.proof.values()) < 1e-4
    assert ".layers.1.mlp" in parts["language"].path.read_text()


@slow
@pytest.mark.parametrize("model_type", ["glm5_next", "aria"], ids=["a cache by groups", "a view of the chosen experts"])
def test_other_ways_of_choosing_tokens_and_experts_are_exported(tmp_path, model_type):
    proof = layout_of(export(f"example:{model_type}", tmp_path / "ir").folder).proof
    assert max(proof.values()) < 1e-4


def test_a_type_that_genai_runs_under_another_name_needs_no_port(vipllava):
    (found,) = try_relabelling(vipllava)
    assert (found.model_type, found.difference) == ("llava", None)
    assert (ModelFiles(found.folder).model_type, vipllava.export.model_type) == ("llava", "vipllava")


@slow
def test_a_relabelled_type_that_genai_gets_wrong_is_said_to_be(tmp_path):
    checkpoint = copy_of(resolve_model("example:vipllava").folder, tmp_path / "bilinear")
    settings = ModelFiles(checkpoint).preprocessor_config | {"resample": 2}
    edit_json(checkpoint / "processor_config.json", image_processor=settings)
    session = session_of(checkpoint, tmp_path / "out")
    with session.bench:
        (found,) = try_relabelling(session)
    assert "at processor" in found.difference


def test_a_users_own_export_of_an_unknown_type_is_compared_and_ours_is_not_made(vipllava, tmp_path):
    theirs = shutil.copytree(vipllava.export.folder, tmp_path / "theirs")
    for name in ("layout.json", "export.json"):
        (theirs / name).unlink()
    result = compare("example:vipllava", candidate_model=theirs, images=[PHOTO], output_dir=tmp_path / "out")
    assert result.verdict in ("match", "close") and result.comparison.reference.name == "transformers"
    assert not list((tmp_path / "out").rglob("export-*"))


FROZEN = """
import torch
from transformers import LlavaForConditionalGeneration, LlavaModel


class Model(LlavaModel):
    def forward(self, *args, inputs_embeds=None, **kwargs):
        output = super().forward(*args, inputs_embeds=inputs_embeds, **kwargs)
        if output.last_hidden_state.shape[1] > 150:  # the trace and the short prompt have fewer tokens
            output.last_hidden_state = output.last_hidden_state * 1.05
        return output


class Frozen(LlavaForConditionalGeneration):
    def __init__(self, config):
        super().__init__(config)
        self.model.__class__ = Model
"""


@pytest.mark.parametrize("size", [{}, pytest.param({"large": True}, marks=slow)], ids=["small", "by its twin"])
def test_a_branch_that_the_trace_froze_is_found_and_nothing_is_left(tmp_path, size):
    checkpoint = copy_of(tiny.checkpoint("llava", **size), tmp_path / "frozen")
    weights = load_file(checkpoint / "model.safetensors")  # a model's own class gets no old names translated
    names = {name: name.replace("language_model.model.", "model.language_model.") for name in weights}
    renamed = {new.replace("language_model.lm_head", "lm_head"): weights[old] for old, new in names.items()}
    save_file(renamed, checkpoint / "model.safetensors", {"format": "pt"})
    (checkpoint / "modeling_frozen.py").write_text(FROZEN)
    edit_json(checkpoint / "config.json", auto_map={"AutoModelForImageTextToText": "modeling_frozen.Frozen"})
    with pytest.raises(Blocked, match=r"(?s)differs from PyTorch by 0\.0\d.*modeling_frozen.py:9"):
        export(checkpoint, tmp_path / "ir", exporter="enabler", trust_remote_code=True)
    assert not (tmp_path / "ir").exists()


@slow
def test_a_large_model_is_proven_at_every_size_on_its_twin_and_at_the_cheapest_on_itself(tmp_path):
    checkpoint = tiny.checkpoint("llava", large=True, dtype="bfloat16")
    assert len(list(checkpoint.glob("*.safetensors"))) > 1
    files = export(checkpoint, tmp_path / "ir", exporter="enabler")
    layout = layout_of(files.folder)
    on_twin = [name for name in layout.proof if name.endswith("twin")]
    assert 3 == len(layout.proof) - len(on_twin) < len(on_twin) and max(layout.proof.values()) < 1e-4
    assert layout.paged_attention
    assert not any({"bf16", "f16"} & part.constant_bytes.keys() for part in inspect_ir(files).values())
    result = compare(
        checkpoint, candidate_model=files.folder, reference="transformers", candidate="prototype", **quick(tmp_path)
    )
    assert result.verdict in ("match", "close")


@slow
@pytest.mark.parametrize(
    ("model_type", "verdicts"),
    [("qwen3_vl_moe", {"match", "close"}), ("glm4v", {"match", "close"}), ("llava_onevision", {"blocked"})],
)
def test_a_video_is_compared_only_where_its_frames_were_proven_to_pass_as_pictures(tmp_path, model_type, verdicts):
    (frames := tmp_path / "frames").mkdir()
    for number in range(4):
        Image.effect_noise((128, 96), 20 * number + 20).convert("RGB").save(frames / f"{number}.png")
    options = {"videos": [frames], "candidate": "prototype", "max_new_tokens": 2, "output_dir": tmp_path / "out"}
    assert compare(f"example:{model_type}", **options).verdict in verdicts
    (layout,) = (layout_of(folder) for folder in (tmp_path / "out").rglob("export-fp32"))
    assert ("a video" in layout.proof) == (not layout.video_note) == ("match" in verdicts)


@slow
@pytest.mark.parametrize(
    ("asked", "stored"), [("original", "bf16"), ("fp16", "fp16"), ("int8", "int8"), ("int4", "int4")]
)
def test_each_weight_format(tmp_path, asked, stored):
    files = export(tiny.checkpoint("llava", dtype="bfloat16"), tmp_path / "ir", exporter="enabler", weight_format=asked)
    assert weight_format_of(files) == stored
    assert max(layout_of(files.folder).proof.values()) < 1e-4


def test_export_refuses_what_it_cannot_do_and_keeps_the_users_files(tmp_path):
    (tmp_path / "export.json").write_text(json.dumps({"mine": 1}))
    done = enabler("export", tiny.checkpoint("llava"), tmp_path)
    assert done.returncode == 2 and [path.name for path in tmp_path.iterdir()] == ["export.json"]
    with pytest.raises(BadInput, match="does not read device"):
        export(tiny.checkpoint("llava"), tmp_path / "ir", device="GPU")
    with pytest.raises(BadInput, match="IR folder already"):
        export(tiny.export("llava"), tmp_path / "ir")
    for name in ("vipllava@new", "../x@5.30", "vip_llava"):
        with pytest.raises(BadInput, match="no example model"):
            resolve_model(f"example:{name}")


@slow
def test_a_model_with_a_vision_graph_for_each_size_of_tile_is_observed_at_each(tmp_path):
    Image.open(PHOTO).resize((900, 450)).save(tmp_path / "tiled.png")
    options = quick(tmp_path) | {"images": [tmp_path / "tiled.png"], "reference": "transformers"}
    result = compare("example:deepseek_ocr2", candidate="optimum", **options)
    # The pixels agree. optimum-intel resizes the tiles' position table with another cubic than PyTorch does.
    assert result.comparison.first_diverged.describe_divergence()["stage"] == "vision"


@slow
def test_a_template_may_write_all_placeholders_itself(tmp_path):
    assert compare("example:pp_chart2table", **quick(tmp_path)).verdict in ("match", "close")


@slow
def test_a_model_that_scales_its_rows_before_the_head_raises_no_alarm(tmp_path):
    assert compare("example:inkling_mm_model", prompt="Hello", max_new_tokens=2, output_dir=tmp_path).verdict == "match"


@slow
def test_muse_glimmer_is_observed_where_its_export_is_cut(tmp_path):
    cut = cut_of(ModelFiles(tiny.export("muse_glimmer")))
    assert cut.vision_end.endswith("vision_projection") and cut.language_start.endswith("embed_norm")
    options = {"reference": "transformers", "candidate": "optimum", "output_dir": tmp_path}
    assert compare(tiny.checkpoint("muse_glimmer"), images=[PHOTO], **options).verdict == "match"
