"""Twins of models at their real widths and depths, described by their small files alone."""

import json

import pytest

from enabler_utils.core import storage
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.models.environment import environment_for
from enabler_utils.models.export import export_model
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source import resolve_model
from enabler_utils.models.twin import build_twin, twin_origin
from support import tiny
from support.tiny.copies import copy_of, edit_json

CLIP_LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
SEVEN_BILLION = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32}
QWEN_VISION = {"hidden_size": 1280, "intermediate_size": 3420, "depth": 32, "num_heads": 16, "out_hidden_size": 4096}
GROUPED = {**SEVEN_BILLION, "num_key_value_heads": 8}
# For each: the tiny family that lends its tokenizer and image geometry, then text, vision and top-level settings.
REAL_SIZES = {
    "llava": ("llava", {**SEVEN_BILLION, "num_key_value_heads": 32}, CLIP_LARGE, {}),
    "vipllava": ("llava", GROUPED, CLIP_LARGE, {"vision_feature_layers": [-2, -5, -8, -11, 6]}),
    "qwen2_5_vl": (
        "qwen2_5_vl",
        {**GROUPED, "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]}},
        {**QWEN_VISION, "fullatt_block_indexes": [7, 15, 23, 31]},
        {},
    ),
    **{
        name: (
            "qwen3_vl",
            {**GROUPED, "rope_scaling": {"rope_type": "default", "mrope_section": [24, 20, 20]}},
            {**QWEN_VISION, "deepstack_visual_indexes": [8, 16, 24]},
            {},
        )
        for name in ("qwen3_vl", "qwen3_vl_moe")
    },
    "gemma3": (
        "gemma3",
        {**GROUPED, "head_dim": 256, "sliding_window": 1024},
        CLIP_LARGE,
        {"tie_word_embeddings": True},
    ),
    "mllama": (
        "mllama",
        {**GROUPED, "num_hidden_layers": 40, "cross_attention_layers": list(range(3, 40, 5))},
        {
            "hidden_size": 1280,
            "num_hidden_layers": 32,
            "num_global_layers": 8,
            "intermediate_layers_indices": [3, 7, 15, 23, 30],
            "vision_output_dim": 7680,
        },
        {},
    ),
}


def describe(name, folder):
    """A weightless folder for a real-size model."""
    family, text, vision, top = REAL_SIZES[name]
    small = ModelFiles(copy_of(tiny.checkpoint(family), folder, weights=False))
    derived = ("layer_types", "head_dim", *(["model_type"] if name.startswith("qwen") else []))
    config = {key: value for key, value in small.config.items() if key.endswith(("_id", "_index", "_per_image"))}
    config["text_config"] = {key: value for key, value in small.text_config.items() if key not in derived} | text
    config["vision_config"] = small.vision_config | vision
    (folder / "config.json").write_text(json.dumps({**config, **top, "model_type": name, "dtype": "bfloat16"}))
    return folder


def build_here(folder, target):
    """The child's work, done in this process so that its imports are paid once."""
    from enabler_utils.models.twin.child import build

    target.mkdir()
    build(str(folder), [path for path in folder.iterdir() if path.name != "config.json"], target, False)
    return ModelFiles(target)


def twin(folder, target):
    source = resolve_model(str(folder), weights=False)
    return build_twin(source, target, environment=environment_for(source.files), log=folder.with_name("twin.log"))


@pytest.fixture
def twin_of(tmp_path):
    def build(name):
        original = ModelFiles(describe(name, tmp_path / name))
        small = build_here(original.folder, tmp_path / "twin")
        assert (small.model_type, small.image_token_id) == (name, original.image_token_id)
        for key in ("image_size", "patch_size", "window_size", "spatial_merge_size", "max_num_tiles"):
            assert small.vision_config.get(key) == original.vision_config.get(key)
        assert (small.folder / "model.safetensors").stat().st_size < 10e6
        return small

    return build


def test_llava_keeps_the_layer_that_features_come_from(twin_of):
    small = twin_of("llava")
    assert small.config["vision_feature_layer"] == -2
    assert small.text_config["num_key_value_heads"] == small.text_config["num_attention_heads"]


def test_several_feature_layers_stay_distinct(twin_of):
    small = twin_of("vipllava")
    states = small.vision_config["num_hidden_layers"] + 1
    assert len({layer % states for layer in small.config["vision_feature_layers"]}) == 5
    assert 1 < small.text_config["num_key_value_heads"] < small.text_config["num_attention_heads"]


def test_qwen2_5_vl_keeps_window_and_full_blocks_and_three_position_axes(twin_of):
    small = twin_of("qwen2_5_vl")
    full, blocks = set(small.vision_config["fullatt_block_indexes"]), set(range(small.vision_config["depth"]))
    assert set() < full < blocks
    assert small.text_config["rope_parameters"]["mrope_section"] == [2, 3, 3]


@pytest.mark.parametrize("name", ["qwen3_vl", "qwen3_vl_moe"])
def test_qwen3_vl_keeps_every_deepstack_tap(twin_of, name):
    small = twin_of(name)
    taps = set(small.vision_config["deepstack_visual_indexes"])
    assert len(taps) == 3 <= small.text_config["num_hidden_layers"]
    assert max(taps) < small.vision_config["depth"]


def test_gemma3_keeps_sliding_and_full_layers(twin_of):
    text = twin_of("gemma3").text_config
    assert set(text["layer_types"]) == {"sliding_attention", "full_attention"}
    assert text["sliding_window"] == 1024


def test_mllama_keeps_self_and_cross_attention(twin_of):
    small = twin_of("mllama")
    assert set() < set(small.text_config["cross_attention_layers"]) < set(range(small.text_config["num_hidden_layers"]))
    assert len(set(small.vision_config["intermediate_layers_indices"])) == 5


@pytest.mark.parametrize(
    ("family", "text", "expected"),
    [
        ("mllama", {"cross_attention_layers": []}, "ignores the image"),
        ("llava", {"rms_norm_eps": 1e30}, "flat"),
        ("llava", {"rms_norm_eps": -1e30}, "not finite"),
    ],
)
def test_a_twin_that_could_hide_faults_is_refused(tmp_path, family, text, expected):
    folder = copy_of(tiny.checkpoint(family), tmp_path / "model", weights=False)
    edit_json(folder / "config.json", text_config=ModelFiles(folder).text_config | text)
    with pytest.raises(Blocked, match=expected):
        build_here(folder, tmp_path / "twin")


def test_a_twin_is_deterministic_kept_while_current_and_exportable(tmp_path):
    folder = describe("qwen2_5_vl", tmp_path / "modèle 7b")
    source = resolve_model(str(twin(folder, tmp_path / "twin")))
    assert twin_origin(source.folder) == "modèle_7b"
    assert source.files.chat_template == ModelFiles(folder).chat_template
    again = build_here(folder, tmp_path / "again").folder
    assert storage.files_digest(again.iterdir()) == storage.files_digest(
        source.folder / path.name for path in again.iterdir()
    )

    (tmp_path / "twin.log").unlink()
    twin(folder, source.folder)
    assert not (tmp_path / "twin.log").exists()

    environment = environment_for(source.files)
    ir = export_model(source, tmp_path / "ir", environment=environment, log=tmp_path / "export.log")
    assert resolve_model(str(ir)).kind == "ir"

    (source.folder / "notes.md").write_text("mine")
    with pytest.raises(BadInput, match=r"notes\.md"):
        twin(folder, source.folder)


def test_an_ir_folder_has_a_twin_too(tmp_path):
    ir = copy_of(tiny.export("llava_next"), tmp_path / "ir")
    small = resolve_model(str(twin(ir, tmp_path / "twin")))
    assert small.kind == "checkpoint"
    assert "image_newline" in ModelFiles(ir).config.keys() - small.files.config.keys()


@pytest.mark.slow
def test_a_model_with_its_own_code_has_a_twin_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = describe("llava", tmp_path / "model")
    (folder / "own.py").write_text(
        "import transformers\n"
        "class OwnConfig(transformers.LlavaConfig): model_type = 'own'\n"
        "class Own(transformers.LlavaForConditionalGeneration): config_class = OwnConfig\n"
    )
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.Own"}
    edit_json(folder / "config.json", model_type="own", auto_map=classes)
    source = resolve_model(str(folder), weights=False, trust_remote_code=True)
    options = {"environment": environment_for(source.files), "trust_remote_code": True, "log": tmp_path / "log"}
    small = ModelFiles(build_twin(source, tmp_path / "twin", **options))
    assert (small.model_type, small.config["auto_map"]) == ("own", classes)


def test_other_folders_are_never_overwritten(tmp_path):
    folder = describe("llava", tmp_path / "model")
    other = copy_of(tiny.checkpoint("llava"), tmp_path / "other")
    for target in (other, other / "config.json", folder, folder / "twin", tmp_path):
        with pytest.raises(BadInput):
            twin(folder, target)
    assert resolve_model(str(other)).fingerprint() == resolve_model(str(tiny.checkpoint("llava"))).fingerprint()


@pytest.mark.slow
def test_smolvlm_from_the_hub(tmp_path):
    source = resolve_model("HuggingFaceTB/SmolVLM-256M-Instruct", weights=False)
    small = ModelFiles(
        build_twin(source, tmp_path / "twin", environment=environment_for(source.files), log=tmp_path / "log")
    )
    assert (small.added_tokens, small.preprocessor_config) == (
        source.files.added_tokens,
        source.files.preprocessor_config,
    )
    assert (small.folder / "model.safetensors").stat().st_size < 40e6
