"""Seeded random weights with which a tiny model's output depends on each of its inputs. For child processes."""

import inspect
import math
import re
import zlib
from typing import Any

import torch
import transformers

from enabler_utils.models.registry import family_of

_LOADERS = ("AutoModelForImageTextToText", "AutoModelForMultimodalLM", "AutoModelForCausalLM", "AutoModel")
_WORD = re.compile(r"[Ġ▁]?[a-z]{2,}")
_EMBEDDING_DEVIATION = 0.5
_NOISE = 0.1
_DAMPING = 0.25


def loader_for(config: Any, trust_remote_code: bool) -> Any:
    """The automatic class that makes a generating model of this config."""
    remote = set(getattr(config, "auto_map", ()) if trust_remote_code else ()) & set(_LOADERS)
    for name in _LOADERS:
        loader: Any = getattr(transformers, name, None)
        if loader and (name in remote or (not remote and type(config) in loader._model_mapping)):
            return loader
    raise ValueError(f"transformers {transformers.__version__} has no model class for {config.model_type!r}")


def for_cpu(config: Any) -> Any:
    """Some configs insist on flash attention, which needs a GPU."""
    if "flash" in str(config._attn_implementation):
        config._attn_implementation = "eager"
    return config


def construct(config: Any, trust_remote_code: bool = False) -> Any:
    """The generating model for a config, in float32."""
    loader = loader_for(config, trust_remote_code)
    return loader.from_config(for_cpu(config), trust_remote_code=trust_remote_code).float().eval()


def weightless(config: Any, trust_remote_code: bool = False) -> Any:
    """The model without memory for its weights. Its other tensors are real, since InternVL's code reads some."""

    def hollow(module: Any, name: str, parameter: Any) -> Any:
        return None if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with torch.nn.modules.module.register_module_parameter_registration_hook(hollow):
        return construct(config, trust_remote_code)


@torch.no_grad()
def random_model(config: Any, tokenizer: Any, trust_remote_code: bool = False) -> Any:
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)  # uninitialised memory reads as NaN, and is replaced below
    model = construct(config, trust_remote_code)
    torch.use_deterministic_algorithms(False)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
        parameter.copy_(_values(model.get_submodule(name.rpartition(".")[0]), parameter.nan_to_num(), noise))
    _favour_words(generator_of(model), tokenizer)
    return model


def generator_of(model: Any) -> Any:
    """The module that is called once for each token."""
    code = inspect.getsource(type(model).generate) if "generate" in vars(type(model)) else ""
    delegate = next((name for name, _ in model.named_children() if f"self.{name}.generate(" in code), "")
    return model.get_submodule(family_of(model.config.model_type).torch_modules.generator or delegate)


def _values(module: Any, default: Any, noise: Any) -> Any:
    """Values that keep activations near 1. The libraries' own start so small that a model ignores its context."""
    if default.numel() == 1:
        return default if default.any() else 0.7 + _NOISE * noise  # a gate, which starts closed
    if default.ndim < 2 or "norm" in type(module).__name__.lower():
        return default + _NOISE * noise
    if isinstance(module, torch.nn.Embedding):
        return noise * _EMBEDDING_DEVIATION / float(getattr(module, "embed_scale", 1))
    is_layer = isinstance(module, torch.nn.Linear | torch.nn.modules.conv._ConvNd)
    return noise / math.sqrt(default[0].numel() if is_layer else max(default.shape[-2:]))


def _favour_words(model: Any, tokenizer: Any) -> None:
    """Damp all other logits: an answer with an image token or half a character in it cannot be fed back in a chat."""
    head = model.get_output_embeddings()
    if head is None:
        return
    rows = len(head.weight)
    words = [index for token, index in tokenizer.get_vocab().items() if index < rows and _WORD.fullmatch(str(token))]
    scale = torch.full((rows, 1), _DAMPING)
    scale[words] = 1
    head.weight.mul_(scale)
