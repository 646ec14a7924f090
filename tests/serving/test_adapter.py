"""A LoRA adapter by PEFT in the reference, and at run time in GenAI."""

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from enabler_utils import compare, evaluate
from serving.adapters import adapter
from support import tiny

slow = pytest.mark.slow
TOWER = "model.vision_tower.encoder.layers.0.self_attn.q_proj"


@pytest.fixture
def compared(tmp_path):
    def run(lora, model=None, **options):
        options = {"candidate_model": tiny.export("llava"), "max_new_tokens": 3, "output_dir": tmp_path} | options
        return compare(model or tiny.checkpoint("llava"), prompt="What is it?", adapter=lora, **options).as_dict()

    return run


def cause(record):
    return record["verdict"], *map((record["first_divergence"] or {}).get, ("stage", "cause"))


def test_genai_s_default_scale_is_not_peft_s_and_alpha_2_mends_it(compared, tmp_path):
    lora = adapter(tmp_path / "lora", untrained=[TOWER])
    found = compared(lora)
    assert cause(found) == ("diverged", "logits", "adapter_scale")
    assert "adapter_alpha to 2," in found["first_divergence"]["fix"]
    assert compared(lora, adapter_alpha=2)["verdict"] == "match"


@slow
def test_a_scale_by_the_root_of_the_rank_is_found_on_sdpa(compared, tmp_path):
    found = compared(adapter(tmp_path / "lora", use_rslora=True), candidate="genai-sdpa")
    assert "adapter_alpha to 4," in found["first_divergence"]["fix"]


@slow
@pytest.mark.parametrize(
    ("options", "has_picture", "stage"),
    [
        ({"further": [TOWER]}, True, "vision"),
        ({"further": [TOWER]}, False, "vision"),
        ({"whole": ["model.language_model.embed_tokens"]}, False, "lm_inputs"),
        ({"whole": ["model.language_model.norm"], "modules_to_save": ["language_model.norm"]}, False, "logits"),
    ],
    ids=["the tower", "the tower, on text alone", "the embeddings", "a norm"],
)
def test_tensors_that_genai_leaves_out_are_a_divergence(compared, tmp_path, options, has_picture, stage):
    Image.fromarray(np.full((56, 56, 3), (200, 90, 30), np.uint8)).save(picture := tmp_path / "picture.png")
    found = compared(adapter(tmp_path / "lora", **options), adapter_alpha=2, images=[picture] * has_picture)
    assert cause(found) == ("diverged", stage, "adapter_tensors")


@slow
def test_an_adapter_that_fits_neither_side_is_no_pass(compared, tmp_path):
    weights = adapter(tmp_path / "lora") / "adapter_model.safetensors"
    save_file({name.replace("layers", "blocks"): one for name, one in load_file(weights).items()}, weights)
    assert compared(weights, adapter_alpha=2)["verdict"] == "blocked"


@slow
def test_a_checkpoint_in_16_bits_takes_an_adapter_with_whole_modules(compared, tmp_path):
    lora, model = adapter(tmp_path / "lora", whole=["lm_head"]), tiny.checkpoint("llava", dtype="bfloat16")
    assert compared(lora, model, adapter_alpha=2, candidate_model=None)["verdict"] == "match"


@slow
@pytest.mark.parametrize(("alpha", "verdict"), [(2, "accepted"), (None, "rejected")])
def test_evaluate_applies_the_adapter_on_both_sides(tmp_path, alpha, verdict):
    (dataset := tmp_path / "data.jsonl").write_text("\n".join(f'{{"question": "what is {n}"}}' for n in range(6)))
    options = {
        "candidate_model": tiny.export("llava"),
        "max_new_tokens": 4,
        "output_dir": tmp_path,
        "min_top1_agreement": 0.5,
    }
    options |= {
        "adapter": adapter(tmp_path / "lora"),
        "adapter_alpha": alpha,
        "ov_config": {"KV_CACHE_PRECISION": "f32"},
    }
    assert evaluate(tiny.checkpoint("llava"), dataset, **options).verdict == verdict
