"""What the model does in PyTorch with pictures of several sizes. The graphs are traced on these, and proven by them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from enabler_utils.models.anatomy import decoder_of, named_arguments, owner_of
from enabler_utils.models.prompts import PROMPT, picture_inputs

_SIZES = ((560, 380), (1000, 700), (224, 224), (90, 301), (900, 150), (47, 33))
_LARGE = (2000, 1500)
_DECODED = 3
_WORDS = ("the", "red", "house", "is", "near", "a", "river", "and", "two", "small", "trees")


class Reached(Exception):
    """Ends a forward pass with what was looked for."""


@dataclass(frozen=True)
class Sample:
    name: str
    inputs: dict[str, Any]

    @property
    def per_token(self) -> dict[str, Tensor]:
        shape = self.inputs["input_ids"].shape
        tensors = {name: value for name, value in self.inputs.items() if torch.is_tensor(value)}
        return {name: value for name, value in tensors.items() if value.shape == shape and "pixel" not in name}

    @property
    def visual(self) -> dict[str, Tensor]:
        return {name: v for name, v in self.inputs.items() if torch.is_tensor(v) and name not in self.per_token}

    def jittered(self) -> "Sample":
        """With the last bit of its pixels changed, which shows how far rounding alone moves the outputs."""
        floats = {name: value for name, value in self.visual.items() if value.is_floating_point()}
        seeded = torch.Generator().manual_seed(0)
        moved = {name: v * (1 + 2**-23 * torch.randint(-1, 2, v.shape, generator=seeded)) for name, v in floats.items()}
        return Sample(self.name, self.inputs | moved)


@dataclass
class Run:
    """A prefill, and a few steps of decoding."""

    given: dict[str, Any] = field(default_factory=dict)  # to the model and to its decoder, in the prefill
    positions: list[Tensor] = field(default_factory=list)
    logits: list[Tensor] = field(default_factory=list)
    answer: list[int] = field(default_factory=list)


def sample_of(processor: Any, config: Any, size: tuple[int, int], words: int = 0) -> Sample:
    generator = np.random.default_rng(size)
    coarse = Image.fromarray(generator.integers(0, 256, (9, 9, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    picture = Image.blend(coarse, Image.fromarray(generator.integers(0, 256, (*size[::-1], 3), np.uint8)), 0.2)
    inputs = picture_inputs(processor, config, picture, " ".join([PROMPT, *generator.choice(_WORDS, words)]))
    kept = {name: _plain(value) for name, value in inputs.items() if value is not None and name != "labels"}
    return Sample(f"{size[0]}x{size[1]}", kept)


def _plain(value: Any) -> Any:
    if not torch.is_tensor(value) or value.dtype is torch.bool:
        return value
    return value.float() if value.is_floating_point() else value.long()


def samples_of(processor: Any, config: Any) -> list[Sample]:
    """The first has every input that any has."""
    samples = [sample_of(processor, config, _SIZES[0])]
    for size in _SIZES[1:]:
        with suppress(ValueError):  # a processor may refuse a thin or tiny picture
            samples.append(sample_of(processor, config, size))
    return sorted(samples, key=lambda sample: -sum(bool(value.numel()) for value in sample.visual.values()))


def large_samples(processor: Any, config: Any) -> Iterator[Sample]:
    """They are slow, and only a frozen branch could make them differ from the others."""
    with suppress(ValueError):
        yield sample_of(processor, config, _LARGE)


@contextmanager
def _stopping_at_features(model: Any) -> Iterator[None]:
    def stopping(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            raise Reached(function(*args, **kwargs))

        return call

    holders = [module for module in model.modules() if hasattr(module, "get_image_features")]
    with ExitStack() as stack:
        for holder in holders:
            stack.enter_context(patch.dict(vars(holder), get_image_features=stopping(holder.get_image_features)))
        yield


def features_of(model: Any, inputs: Mapping[str, Any]) -> list[Tensor]:
    """The rows for the placeholders, and then those that are added to the first layers."""
    try:
        with _stopping_at_features(model):
            model(**inputs)
    except Reached as reached:
        output = reached.args[0]
    else:
        raise ValueError("Its forward pass calls no get_image_features, so the end of its vision model is unknown")
    named = (getattr(output, name, None) for name in ("pooler_output", "last_hidden_state"))
    main = next((one for one in named if one is not None), output)
    return [_rows(one) for one in (main, *(getattr(output, "deepstack_features", None) or ()))]


def _rows(features: Any) -> Tensor:
    if isinstance(features, Tensor):
        return features.reshape(-1, int(features.shape[-1]))
    return torch.cat([_rows(piece) for piece in features])


def head_owner(model: Any) -> Any:
    return owner_of(model, model.get_output_embeddings())


def run(model: Any, sample: Sample, tokens: int = _DECODED) -> Run:
    """Through the model's own `generate`, with its own cache."""
    seen, decoder, step = Run(), decoder_of(model), dict[str, Any]()

    def note(module: Any, args: Any, kwargs: Any) -> None:
        arguments = {name: v for name, v in named_arguments(module, args, kwargs).items() if v is not None}
        if module is getattr(decoder, "rotary_emb", None) or "position_ids" not in step:
            step.update({name: arguments[name] for name in ("position_ids",) if name in arguments})
        if not seen.logits:
            seen.given = seen.given | arguments
            if "hidden_states" in arguments:  # of the first layer, for a decoder that merges by itself
                seen.given.setdefault("inputs_embeds", arguments["hidden_states"])

    def after(module: Any, args: Any, output: Any) -> None:
        length = sample.inputs["input_ids"].shape[1]
        counted = torch.tensor([[length + len(seen.logits) - 1]]) if seen.logits else torch.arange(length)[None]
        seen.positions.append(step.pop("position_ids", counted))
        seen.logits.append(output.logits[0, -1].clone())

    watched = [decoder, getattr(decoder, "rotary_emb", None), *getattr(decoder, "layers", [])[:1]]
    with ExitStack() as stack, torch.no_grad():
        for module in (module for module in watched if module is not None):
            stack.enter_context(module.register_forward_pre_hook(note, with_kwargs=True))
        stack.enter_context(head_owner(model).register_forward_hook(after))
        ids = model.generate(**sample.inputs, max_new_tokens=tokens, min_new_tokens=tokens, do_sample=False)
    seen.given, seen.answer = seen.given | sample.per_token, ids[0, -tokens:].tolist()
    return seen
