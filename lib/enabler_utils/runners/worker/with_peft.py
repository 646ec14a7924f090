"""Applies a LoRA adapter to the PyTorch reference, as PEFT does."""

from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file

from enabler_utils.runners.serving import ADAPTER_WEIGHTS, PEFT_PREFIX, PEFT_SCALES, PEFT_TENSORS


def apply_adapter(model: Any, folder: Path) -> dict[str, Any]:
    """In place. Returns the tensors that change the model, and the scales of their layers, for a trace's info."""
    changing = _changing(load_file(folder / ADAPTER_WEIGHTS), dict(model.named_parameters(remove_duplicate=False)))
    try:
        # By default PEFT only warns of tensors that fit no layer. GenAI drops them too, and the two would agree.
        peft.PeftModel.from_pretrained(model, folder, torch_device="cpu", strict_adapter_check="error")
    except (RuntimeError, ValueError, KeyError) as error:
        advice = "Give the model that it was trained on"
        raise ValueError(f"PEFT cannot apply the adapter {folder.name}. {advice}. PEFT said: {error!s:.800}") from None
    model.eval()
    layers = [one for one in model.modules() if isinstance(one, peft.tuners.lora.LoraLayer)]
    return {PEFT_TENSORS: changing, PEFT_SCALES: sorted({float(s) for one in layers for s in one.scaling.values()})}


def _changing(tensors: dict[str, torch.Tensor], base: dict[str, Any]) -> list[str]:
    """Training on text alone leaves a tower's B at zero, and PEFT saves some matrices whether they changed or not."""

    def changes(name: str) -> bool:
        if (second := name.replace("lora_A", "lora_B")) in tensors and "lora_B" in second:
            return bool(tensors[second].any())
        before = base.get(name.removeprefix(PEFT_PREFIX).replace(".base_layer", ""))
        return before is None or not torch.equal(before, tensors[name].to(before.dtype))

    return sorted(filter(changes, tensors))
