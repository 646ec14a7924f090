"""LoRA adapters for the tiny models, in PEFT's own files. They are written by hand, since PEFT is slow to import."""

import json

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from support import tiny

_LANGUAGE = "model.language_model.layers.{}.self_attn.{}"


def _shape(family, module):
    """A checkpoint's file may have other prefixes than its modules."""
    ending, in_tower = ".".join(module.split(".")[-2:]).removeprefix("language_model.") + ".weight", "vision" in module
    with safe_open(tiny.checkpoint(family) / "model.safetensors", "np") as file:
        names = [name for name in file.keys() if name.endswith(ending) and ("vision" in name) == in_tower]  # noqa: SIM118
        return file.get_slice(names[0]).get_shape()


def adapter(folder, family="llava", further=(), untrained=(), whole=(), **config):
    """r 4 and lora_alpha 8 on the language model, and on the modules `further`. The modules `whole` are saved whole."""
    random, tensors = np.random.default_rng(0), {}
    modules = [
        *(_LANGUAGE.format(layer, name) for layer in (0, 1) for name in ("q_proj", "v_proj")),
        *further,
        *untrained,
    ]
    for module in modules:
        rows, columns = _shape(family, module)
        tensors[f"{module}.lora_A.weight"] = random.normal(0, 0.1, (4, columns))
        tensors[f"{module}.lora_B.weight"] = random.normal(0, 0.1, (rows, 4)) * (module not in untrained)
    for module in whole:
        tensors[f"{module}.weight"] = random.normal(0, 0.1, _shape(family, module))
    folder.mkdir(parents=True)
    save_file(
        {f"base_model.model.{name}": one.astype(np.float32) for name, one in tensors.items()},
        folder / "adapter_model.safetensors",
    )
    saved = [module.rpartition(".")[2] for module in whole] or None
    settings = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": modules, "modules_to_save": saved}
    (folder / "adapter_config.json").write_text(json.dumps(settings | config), encoding="utf-8")
    return folder
