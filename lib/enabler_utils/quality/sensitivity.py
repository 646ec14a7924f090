"""What rounding each matrix alone costs in KL divergence, for all matrices at once. Runs in PyTorch's worker.

A small change `d` of the logits costs `d F d / 2`, where F is the covariance of the next token. For a random direction
`v` with that covariance, this is the mean of `(v . d)^2 / 2`. Each matrix adds its rounding error to its output through
a gate that is shut, so one backward pass from `v` gives `v . d` for every matrix.
"""

import inspect
import math
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from enabler_utils.core.ir.modules import match_paths
from enabler_utils.errors import Blocked
from enabler_utils.quality.weights import Rounding
from enabler_utils.runners.worker.watch import module_paths

_DIRECTIONS = 6  # for each sample


def rounded(weight: torch.Tensor, rounding: Rounding) -> torch.Tensor:
    """To the nearest step, as NNCF does without a data set."""
    width, half = weight.shape[-1], 2 ** (rounding.bits - 1)
    groups = weight.reshape(len(weight), -1, math.gcd(width, rounding.group_size) if rounding.group_size > 0 else width)
    low, high = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    step = torch.where(-low >= high, -low, -high) / half if rounding.symmetric else (high - low) / (2 * half - 1)
    step = torch.where(step == 0, 1, step)
    zero = half if rounding.symmetric else (-low / step).round()
    return (((groups / step + zero).round().clamp(0, 2 * half - 1) - zero) * step).reshape(weight.shape)


def _with_answer(inputs: dict[str, Any], ids: list[int]) -> dict[str, Any]:
    """The prompt, and all of the answer but its last token. Masks and token types go on as they end."""
    shape, more = inputs["input_ids"].shape, len(ids) - 1
    longer = {
        name: torch.cat([value, value[:, -1:].repeat_interleave(more, 1)], 1)
        for name, value in inputs.items()
        if torch.is_tensor(value) and value.shape[:2] == shape and not value.is_floating_point()
    }
    longer["input_ids"][0, shape[1] :] = torch.tensor(ids[:-1])
    return {**inputs, **longer}


def costs_of_rounding(
    model: Any, inputs: dict[str, Any], ids: list[int], modules: list[str], rounding: Rounding
) -> dict[str, float]:
    """In nats, summed over the answer's tokens. `modules` are named as in the IR."""
    paths = match_paths(modules, module_paths(model).language)
    linear = {
        name: one for name, path in paths.items() if isinstance(one := model.get_submodule(path), torch.nn.Linear)
    }
    if not linear:
        raise Blocked("no matrix of the IR was found among PyTorch's modules")
    gates, logits = torch.zeros(len(linear), requires_grad=True), []

    def add_error(index: int, module: Any, arguments: Any, output: torch.Tensor) -> torch.Tensor:
        weight = module.weight.detach().float()
        return output + gates[index] * torch.nn.functional.linear(
            arguments[0].detach(), rounded(weight, rounding) - weight
        )

    def take_logits(module: Any, arguments: Any, output: Any) -> None:
        logits.append(output.logits[0, -len(ids) :])
        output.logits = output.logits.detach()  # for the hooks of the runner

    model.requires_grad_(False)
    keep = {"logits_to_keep": len(ids)} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}
    with ExitStack() as hooks, torch.enable_grad():
        hooks.enter_context(model.register_forward_hook(take_logits, prepend=True))
        for index, module in enumerate(linear.values()):
            hooks.enter_context(module.register_forward_hook(partial(add_error, index)))
        model(**_with_answer(inputs, ids), **keep, use_cache=False)

    probabilities, random = logits[0].detach().softmax(-1), torch.Generator().manual_seed(sum(ids))
    costs = torch.zeros(len(linear))
    for _ in range(_DIRECTIONS):
        noise = probabilities.sqrt() * (torch.randint(2, probabilities.shape, generator=random) * 2 - 1)
        direction = noise - probabilities * noise.sum(-1, keepdim=True)
        costs += torch.autograd.grad(logits[0], gates, direction, retain_graph=True)[0] ** 2 / (2 * _DIRECTIONS)
    return dict(zip(linear, costs.tolist(), strict=True))
