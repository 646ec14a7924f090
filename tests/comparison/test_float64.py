"""The arbiter of float noise."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from enabler_utils.models.float64 import in_float64
from enabler_utils.models.widening import in_float32


class LargestWide(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        wide = [one.numel() for one in tree_leaves(result) if torch.is_tensor(one) and one.dtype is torch.float64]
        self.elements = max([self.elements, *wide])
        return result


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16])
def test_it_equals_a_model_in_float64_and_never_holds_a_whole_matrix_wide(stored):
    torch.manual_seed(0)
    layers = torch.nn.Embedding(150_000, 64), torch.nn.LayerNorm(64), torch.nn.Linear(64, 150_000)
    model, ids = torch.nn.Sequential(*layers).to(stored), torch.tensor([[5, 9]])
    exact, model = copy.deepcopy(model).double()(ids), in_float32(model)
    with torch.inference_mode(), LargestWide() as largest, in_float64():
        found = model(ids)
    assert torch.allclose(found, exact, rtol=0, atol=1e-12) and not torch.allclose(model(ids).double(), exact, 0, 1e-9)
    assert largest.elements < layers[0].weight.numel() / 2
    assert torch.get_default_dtype() is model(ids).dtype is torch.float32


def test_a_models_own_casts_to_float32_do_not_round():
    norm, rows = LlamaRMSNorm(8, eps=0), torch.rand(3, 8).double()
    with in_float64():
        found = norm(rows)
    assert torch.allclose(found, rows / rows.pow(2).mean(-1, keepdim=True).sqrt(), rtol=1e-14, atol=0)
