"""`weight_format: original` and the widening reference hold 16 bits, and give the verdicts and errors of fp32."""

import json
import shutil

import numpy as np
import openvino.opset13 as ops
import pytest
import torch
from benchmarks.faults.tampering import node, splice
from PIL import Image
from safetensors.torch import load_file, save_file

import enabler_utils
from enabler_utils.errors import Blocked
from enabler_utils.models.declarations import compression_of, inspect_ir, weight_format_of
from enabler_utils.models.export import export_command
from enabler_utils.models.export.room import Room, check_room, need_of
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.widening import Widened, in_float32
from enabler_utils.probes.images import PHOTO, card
from support import tiny
from support.altered_export import with_graph

NOISE = 2e-5  # of float32 on a tiny model; one rounding to 16 bits gives 1e-3


def compare(model, tmp_path, **options):
    usual = {"reference": "transformers", "candidate": "optimum", "weight_format": "original", "images": [PHOTO]}
    return enabler_utils.compare(str(model), max_new_tokens=4, output_dir=tmp_path, **usual | options).as_dict()


def largest_error(found):
    return max(stage["error"] or 0 for stage in found["stages"])


def constant_bytes(folder):
    return sum(sum(part.constant_bytes.values()) for part in inspect_ir(ModelFiles(folder)).values())


@pytest.fixture(scope="module")
def halved(tmp_path_factory):
    """A checkpoint in bf16, the folder of its results, and what came of its first comparison."""
    model, out = tiny.checkpoint("llava", dtype="bfloat16"), tmp_path_factory.mktemp("original")
    return model, out, compare(model, out)


def export_in(out):
    return next(out.glob("*/*/export-original"))


def test_the_export_has_half_the_size_and_the_errors_of_fp32(halved):
    _, out, found = halved
    export = export_in(out)
    assert (found["verdict"], largest_error(found) < NOISE) == ("match", True)
    assert (weight_format_of(ModelFiles(export)), compression_of(ModelFiles(export))) == ("bf16", None)
    assert constant_bytes(export) < 0.65 * constant_bytes(tiny.export("llava"))
    assert export_command(export) is None  # optimum-cli cannot make it


def test_a_fault_is_not_excused_as_compression_and_its_layer_is_found(halved, tmp_path):
    def spoil(model):
        splice(node(model, "layers.1.mlp/aten::mul/Multiply").output(0), lambda x: ops.multiply(x, np.float32(1.02)))

    model, out, _ = halved
    spoilt = with_graph(export_in(out), tmp_path / "spoilt", "language", spoil)
    found = compare(model, out, candidate_model=spoilt)
    assert found["verdict"] == "diverged" and not list(out.glob("*/*/restored"))
    assert found["first_divergence"]["layer"].startswith("model.language_model.layers.1.mlp")


def test_each_tensor_keeps_its_own_type_whatever_the_config_says(tmp_path):
    """The judge is a float32 copy, which neither the export nor the reference has widened."""
    mixed, wide = (shutil.copytree(tiny.checkpoint("gemma3"), tmp_path / name) for name in ("mixed", "wide"))
    weights = {
        name: tensor
        if "0.mlp.up_proj" in name or "norm" in name
        else tensor.half()
        if "vision" in name
        else tensor.bfloat16()
        for name, tensor in load_file(mixed / "model.safetensors").items()
    }
    save_file(weights, mixed / "model.safetensors", {"format": "pt"})
    save_file({name: tensor.float() for name, tensor in weights.items()}, wide / "model.safetensors", {"format": "pt"})
    config = json.loads((mixed / "config.json").read_bytes())
    (mixed / "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"}))

    results = [compare(mixed, tmp_path), compare(mixed, tmp_path, candidate="transformers", candidate_model=wide)]
    assert [found["verdict"] for found in results] == ["match", "match"]
    assert max(map(largest_error, results)) < NOISE


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_widened_layer_is_float32_to_its_model_and_holds_16_bits(dtype):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(1100, 4096), torch.nn.Linear(4096, 1100)).to(dtype)
    model[1].weight = model[0].weight
    weight, bias, ids = model[0].weight.detach().float(), model[1].bias.detach().float(), torch.tensor([[3, 1099]])
    in_float32(model)
    with torch.inference_mode():
        torch.testing.assert_close(model(ids), weight[ids] @ weight.T + bias, rtol=1e-5, atol=1e-3)
        assert torch.equal(model[0].weight * 3, weight * 3)
        assert torch.equal(model[0].weight[5, :], weight[5])
    tied = model[0].weight
    assert tied is model[1].weight and isinstance(tied, Widened)
    assert (tied.dtype, tied.held[0].dtype) == (torch.float32, dtype)

    with torch.inference_mode():
        for read in (lambda w: w.data, lambda w: w.T, lambda w: w.view(-1), lambda w: w.detach().to(torch.float64)):
            assert torch.equal(read(tied), read(weight))
        assert torch.equal(torch.einsum("ij,kj->ik", weight[:2], tied), torch.einsum("ij,kj->ik", weight[:2], weight))

    tied.data[3].zero_()  # as a model's own code may
    tied.mul_(1.001)
    assert torch.equal(model[0](ids), weight[ids] * 1.001 * torch.tensor([[0], [1]]))


def test_a_model_that_cannot_fit_is_refused_with_what_would():
    files = ModelFiles(tiny.checkpoint("llava", dtype="bfloat16"))
    size, plenty = (files.folder / "model.safetensors").stat().st_size, 1e12
    assert need_of(files, "fp32").disk == pytest.approx(2 * size, rel=0.05)
    for tight in (Room(1.6 * size, plenty, plenty), Room(plenty, plenty, 1.6 * size)):
        with pytest.raises(Blocked, match=r"weight_format to original.* twin"):
            check_room(files, "fp32", tight)
        check_room(files, "original", tight)
    with pytest.raises(Blocked, match=r"memory\. Set twin"):
        check_room(files, "fp32", Room(size / 2, plenty, plenty))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl", "qwen3_vl", "mllama", "gemma4"])
def test_other_families_and_transformers_5(family, tmp_path):
    model = tiny.checkpoint(family, dtype="bfloat16")
    found = compare(model, tmp_path, candidate="prototype" if family == "mllama" else "optimum")
    assert (found["verdict"], largest_error(found) < NOISE) == ("match", True)
    assert weight_format_of(ModelFiles(export_in(tmp_path))) == "bf16"


@pytest.mark.slow
def test_on_trained_weights_the_errors_are_those_of_fp32(tmp_path):
    """The fp32 export shares no widening with the reference, so it also proves the reference."""
    Image.fromarray(card(1003, 241).pixels()).save(picture := tmp_path / "five-tiles.png")
    errors = {}
    for weight_format in ("fp32", "original"):
        found = compare("HuggingFaceTB/SmolVLM-256M-Instruct", tmp_path, weight_format=weight_format, images=[picture])
        errors[weight_format] = {s["stage"]: s["error"] for s in found["stages"] if s["stage"] in ("vision", "logits")}
        print(weight_format, errors[weight_format], constant_bytes(next(tmp_path.glob(f"*/*/export-{weight_format}"))))
        assert found["verdict"] == "match"
    assert all(errors["original"][stage] < 2 * error for stage, error in errors["fp32"].items())


def test_gradients_pass_through_a_matrix_of_several_blocks():
    """`explain_loss` needs them, and a real model's head is such a matrix."""
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(576, 9000).bfloat16(), torch.randn(1, 3, 576, requires_grad=True)
    expected = torch.nn.functional.linear(inputs, layer.weight.float(), layer.bias.float())
    found, direction = in_float32(layer)(inputs), torch.randn_like(expected)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one, inputs, direction)[0] for one in (found, expected)))
