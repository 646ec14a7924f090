"""Refuse a twin that could hide a fault: one whose logits say nothing, or say the same for any image."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from enabler_utils.errors import Blocked
from enabler_utils.models.generating import make_generating
from enabler_utils.models.prompts import input_makers
from enabler_utils.models.tagged import tokenizer_of

# Both are a hundred times or more above float32 noise, and ten times or more below what working twins give.
_LEAST_SPREAD = 1e-3
_LEAST_IMAGE_EFFECT = 1e-4


def check_twin(model: Any, processor: Any) -> None:
    """Raises `Blocked` for unusable logits, and the library's own error if the model cannot run at all."""
    generator, failures = make_generating(model, tokenizer_of(processor), {}), []
    for make_inputs in input_makers(processor, model.config):
        try:
            logits = [_logits(model, generator, make_inputs(image)) for image in _images()]
        except Exception as error:  # processors and models differ in what they raise for a prompt that does not suit
            failures.append(error)
        else:
            return check_logits(*logits)
    raise failures[0]


def check_logits(first: np.ndarray, second: np.ndarray) -> None:
    """Judge the logits of one prompt with two different images."""
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        raise Blocked("its logits are not finite")
    if (spread := float(first.std())) < _LEAST_SPREAD:
        raise Blocked(f"its logits are flat (standard deviation {spread:.1e})")
    if (effect := float((first - second).std()) / spread) < _LEAST_IMAGE_EFFECT:
        raise Blocked(f"its output ignores the image (another image moves the logits by {effect:.1e})")


def _images() -> list[Image.Image]:
    pixels = np.random.default_rng(0).integers(0, 128, (224, 224, 3), dtype=np.uint8)
    pixels[:, :112, 0] += 127
    return [Image.fromarray(pixels), Image.fromarray(255 - pixels)]


@torch.no_grad()
def _logits(model: Any, generator: Any, inputs: Any) -> np.ndarray:
    is_bf16 = {name for name, value in inputs.items() if getattr(value, "dtype", None) is torch.bfloat16}
    inputs = {name: value.float() if name in is_bf16 else value for name, value in inputs.items()}
    seen = []
    with generator.register_forward_hook(lambda module, args, output: seen.append(output.logits[0, -1])):
        model.generate(**inputs, max_new_tokens=1, do_sample=False)
    return np.where(seen[0] == torch.finfo(torch.float32).min, 0, seen[0])  # tokens that the model rules out
