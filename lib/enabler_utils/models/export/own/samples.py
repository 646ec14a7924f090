"""What the model does in PyTorch with pictures of several sizes. The graphs are traced on these, and proven by them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from enabler_utils.errors import BadInput
from enabler_utils.models.anatomy import decoder_of, named_arguments, owner_of
from enabler_utils.models.layout import Layout, as_pictures, calls_of
from enabler_utils.models.prompts import PROMPT, picture_inputs

_SIZES = ((560, 380), (1000, 700), (224, 224), (90, 301), (900, 150), (47, 33))
_LARGE = (2000, 1500)
_VIDEO = (6, 168, 280, 3)  # frames, height, width and channels
_DECODED = 3
# Settings past whose number of tokens a model attends or rotates in another way.
_THRESHOLDS = re.compile(r"sliding_window(_size)?|attention_chunk_size|index_topk|indexer_budget")
_LONGEST_PROMPT = 4096
_BY_VIEW = Layout(vision_calls="view")
_WORDS = ("the", "red", "house", "is", "near", "a", "river", "and", "two", "small", "trees")


class Reached(Exception):
    """Ends a forward pass with what was looked for."""


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    inputs: dict[str, Any]

    def __len__(self) -> int:
        return int(self.inputs["input_ids"].shape[1])

    @property
    def tokens(self) -> set[int]:
        return set(self.inputs["input_ids"][0].tolist())

    @property
    def per_token(self) -> dict[str, Tensor]:
        shape = self.inputs["input_ids"].shape
        tensors = {name: value for name, value in self.inputs.items() if torch.is_tensor(value)}
        return {name: value for name, value in tensors.items() if value.shape == shape and "pixel" not in name}

    @property
    def visual(self) -> dict[str, Tensor]:
        return {name: v for name, v in self.inputs.items() if torch.is_tensor(v) and name not in self.per_token}

    def cost(self) -> int:
        return sum(value.numel() for value in self.visual.values())

    def filled(self) -> int:
        return sum(bool(value.numel()) for value in self.visual.values())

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
    return Sample(f"{size[0]}x{size[1]}", _plain(inputs))


def video_sample(processor: Any) -> Sample:
    frames, height, width, _ = _VIDEO
    pixels = np.random.default_rng(0).integers(0, 256, _VIDEO, np.uint8)
    metadata = {"total_num_frames": frames, "fps": 2.0, "duration": frames / 2, "frames_indices": list(range(frames))}
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": [{"type": "video", "video": pixels}, {"type": "text", "text": PROMPT}]}],
        **{"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"},
        video_metadata=[metadata | {"height": height, "width": width}],
        do_sample_frames=False,
    )
    return Sample("video", _plain(inputs))


def frame_groups(video: Sample, picture: Sample) -> list[Sample]:
    """A processor may also give frames under the names of a picture's inputs."""
    if not (frames := as_pictures(video.inputs, picture.visual)):
        return [video]
    return [
        Sample("frames", {"input_ids": video.inputs["input_ids"]} | _plain(one)) for one in calls_of(frames, _BY_VIEW)
    ]


def _plain(inputs: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        value = torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        if not torch.is_tensor(value) or value.dtype is torch.bool:
            return value
        return value.float() if value.is_floating_point() else value.long()

    return {name: plain(value) for name, value in inputs.items() if value is not None and name != "labels"}


def samples_of(processor: Any, config: Any) -> list[Sample]:
    """The first has every input that any has. Of those that differ only in their pixels, two are enough."""
    samples, alike = [sample_of(processor, config, _SIZES[0])], defaultdict(list)
    for size in _SIZES[1:]:
        with suppress(ValueError):  # a processor may refuse a thin or tiny picture
            samples.append(sample_of(processor, config, size))
    for sample in samples:
        sizes = [(v.shape, v.is_floating_point() or hash(v.numpy().tobytes())) for v in sample.visual.values()]
        alike[repr(sizes)].append(sample)
    return sorted((one for group in alike.values() for one in group[:2]), key=lambda one: -one.filled())


def cheapest(samples: list[Sample]) -> list[Sample]:
    """Not the first, which is traced. They pass through all weights, and together cost about as much as it does."""
    traced, *others = samples
    whole = sorted((one for one in others if one.filled() == traced.filled()), key=Sample.cost) or [traced]
    affordable = sum(total <= traced.cost() for total in accumulate(map(Sample.cost, whole)))
    return whole[: max(affordable, 1)]


def optional_inputs(samples: list[Sample]) -> list[str]:
    return [name for name in samples[0].visual if any(name not in one.visual for one in samples)]


def ways_to_call(samples: list[Sample]) -> Iterator[str]:
    """A loop over views freezes their number, so the second way makes a call for each."""
    yield "picture"
    with suppress(BadInput):
        if not optional_inputs(samples) and any(len(calls_of(one.visual, _BY_VIEW)) > 1 for one in samples):
            yield "view"


def longest_threshold(config: Any) -> tuple[int, list[str]]:
    """That the proof's prompt can pass, and a finding for each longer one."""
    settings = config.get_text_config().to_dict()
    found = {key: value for key, value in settings.items() if _THRESHOLDS.fullmatch(key) and value}
    if (rope := settings.get("rope_parameters") or {}).get("rope_type") == "longrope":
        found["original_max_position_embeddings"] = rope.get("original_max_position_embeddings", 0)
    context = settings.get("max_position_embeddings") or float("inf")
    found = {key: value for key, value in found.items() if value < context}
    return max((value for value in found.values() if value <= _LONGEST_PROMPT), default=0), [
        f"The export is not proven past {value:,} tokens, where {key} takes effect."
        for key, value in found.items()
        if value > _LONGEST_PROMPT
    ]


def large_samples(processor: Any, config: Any) -> Iterator[Sample]:
    """They are slow, and only a frozen branch could make them differ from the others."""
    with suppress(ValueError):
        yield sample_of(processor, config, _LARGE)


def features_of(model: Any, inputs: Mapping[str, Any]) -> list[Tensor]:
    """The rows for the placeholders, and then those that are added to the first layers."""

    def stop_after(function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        raise Reached(function(*args, **kwargs))

    try:
        with ExitStack() as stack:
            for holder in (module for module in model.modules() if hasattr(module, "get_image_features")):
                stopping = partial(stop_after, holder.get_image_features)
                stack.enter_context(patch.dict(vars(holder), get_image_features=stopping))
            model(**inputs)
    except Reached as reached:
        output = reached.args[0]
    else:
        raise ValueError("Its forward pass calls no get_image_features, so the end of its vision model is unknown")
    named = (getattr(output, name, None) for name in ("pooler_output", "last_hidden_state"))
    deep = [_rows(one) for one in getattr(output, "deepstack_features", None) or ()]
    main = next((one for one in named if one is not None), torch.zeros_like(deep[0]) if deep else output)
    return [_rows(main), *deep]


def _rows(features: Any) -> Tensor:
    if isinstance(features, Tensor):
        return features.reshape(-1, int(features.shape[-1]))
    return torch.cat([_rows(piece) for piece in features if not isinstance(piece, int)])  # a layer's number


def head_owner(model: Any) -> Any:
    """A model may leave its head to a whole language model inside it."""
    heads = (part.get_output_embeddings() for part in model.modules() if hasattr(part, "get_output_embeddings"))
    return owner_of(model, next(head for head in heads if head is not None))


def _stable_topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """Of equal scores the first win, as in our graphs. PyTorch leaves that open."""
    ordered = torch.sort(input, dim=dim, descending=largest, stable=True)
    return torch.return_types.topk([one.narrow(dim, 0, k).contiguous() for one in ordered])


def run(model: Any, sample: Sample) -> Run:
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
        length = len(sample)
        counted = torch.tensor([[length + len(seen.logits) - 1]]) if seen.logits else torch.arange(length)[None]
        seen.positions.append(step.pop("position_ids", counted))
        seen.logits.append(output.logits[0, -1].clone())

    watched = [decoder, getattr(decoder, "rotary_emb", None), *getattr(decoder, "layers", [])[:1]]
    with ExitStack() as stack, torch.no_grad():
        for module in (module for module in watched if module is not None):
            stack.enter_context(module.register_forward_pre_hook(note, with_kwargs=True))
        for owner in (torch, Tensor):
            stack.enter_context(patch.object(owner, "topk", _stable_topk))
        stack.enter_context(head_owner(model).register_forward_hook(after))
        ids = model.generate(**sample.inputs, max_new_tokens=_DECODED, min_new_tokens=_DECODED, do_sample=False)
    seen.given, seen.answer = seen.given | sample.per_token, ids[0, -_DECODED:].tolist()
    return seen
