"""The child process that builds a twin."""

import copy
import json
import shutil
import traceback
from pathlib import Path
from typing import Any

import torch
import transformers

from enabler_utils.errors import Blocked
from enabler_utils.models.random_weights import generator_of, random_model, weightless
from enabler_utils.models.registry import family_of
from enabler_utils.models.tagged import tokenizer_of
from enabler_utils.models.twin.check import check_twin
from enabler_utils.models.twin.depth import fewer_layers
from enabler_utils.models.twin.width import narrower

_MOST_PARAMETERS = 500_000_000  # leaves room for a vision tower whose size the model's own code fixes
# Settings that belong to the original weights: their compression, and copies of them that an export adds.
_DROPPED = {"quantization_config", "image_newline", "glb_GN", "sub_GN", "view_separator", "_name_or_path"}
_DTYPE_KEYS = {"dtype", "torch_dtype"}


def build(source: str, copied: list[Path], target: Path, trust_remote_code: bool) -> None:
    original = transformers.AutoConfig.from_pretrained(source, trust_remote_code=trust_remote_code)
    processor = transformers.AutoProcessor.from_pretrained(source, trust_remote_code=trust_remote_code)
    save_tiny(twin_of(original, processor, source, trust_remote_code), target)
    Path(target, "generation_config.json").unlink(missing_ok=True)  # the model's own file replaces it, if it has one
    for path in copied:
        shutil.copyfile(path, Path(target, path.name))


def twin_of(original: Any, processor: Any, source: str, trust_remote_code: bool) -> Any:
    failures = []
    for config in tiny_settings(original):
        try:
            model = working_model(type(original).from_dict(config), processor, source, trust_remote_code)
            model.generation_config = transformers.GenerationConfig()
            return model
        except Exception as error:  # the model's own code decides which sizes it takes, and fails in its own ways
            traceback.print_exc()
            failures.append(str(error) if isinstance(error, Blocked) else f"{type(error).__name__}: {error}"[:300])
    raise Blocked(f"No usable twin of this {original.model_type!r} model: {failures[0]}. Run on the model itself.")


def save_tiny(model: Any, target: Path) -> None:
    """transformers refuses to save a weight under two names, unless it has tied them itself."""
    aliases = dict(model.named_parameters(remove_duplicate=False)).keys() - dict(model.named_parameters()).keys()
    kept = {name: tensor for name, tensor in model.state_dict().items() if name not in aliases}
    model.save_pretrained(target, state_dict=kept)


def tiny_settings(original: Any) -> list[dict[str, Any]]:
    """Smaller versions of a config, the smallest first: some architectures tie a width to what cannot be changed."""
    shallow = fewer_layers(
        _for_random_weights(json.loads(original.to_json_string(use_diff=False), object_hook=_number))
    )
    sizes = family_of(original.model_type).twin
    return list(map(copy.deepcopy, (narrower(shallow, sizes), narrower(shallow, sizes, ("vision_config",)), shallow)))


def _number(value: dict[str, Any]) -> Any:
    """transformers writes infinity as an object."""
    return float(value["__float__"]) if "__float__" in value else value


def _for_random_weights(value: Any) -> Any:
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if key not in _DROPPED}
        return {
            key: "float32" if key in _DTYPE_KEYS and item else _for_random_weights(item) for key, item in kept.items()
        }
    return list(map(_for_random_weights, value)) if isinstance(value, list) else value


def working_model(config: Any, processor: Any, source: str = "", trust_remote_code: bool = False) -> Any:
    config.name_or_path = source  # where remote code is looked for
    size = weightless(copy.deepcopy(config), trust_remote_code).num_parameters()
    if size > _MOST_PARAMETERS:
        raise Blocked(f"it would still have {size:,} parameters")
    model = random_model(config, tokenizer_of(processor), trust_remote_code)
    _vary_answers(generator_of(model))
    check_twin(model, processor)
    return model


@torch.no_grad()
def _vary_answers(model: Any) -> None:
    """Averaged over the hundreds of image tokens of a real geometry, each step looks alike and repeats one word."""
    embeddings = model.get_input_embeddings().weight
    if embeddings is not getattr(model.get_output_embeddings(), "weight", None):  # tied, a token would predict itself
        embeddings.mul_(2)
    for attention in (module for module in model.modules() if getattr(module, "is_causal", False)):
        if isinstance(scale := getattr(getattr(attention, "q_norm", None), "weight", None), torch.Tensor):
            scale.add_(2)  # a normalised query ignores the scale of its projection
        elif hasattr(getattr(attention, "q_proj", None), "weight"):
            attention.q_proj.weight.mul_(3)
