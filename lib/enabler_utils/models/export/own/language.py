"""The language model as a stateful graph. Its state is whatever transformers keeps in its cache."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import torch
from openvino.op.util import Variable, VariableInfo
from torch import Tensor, nn
from torch.utils._pytree import tree_structure, tree_unflatten
from transformers import cache_utils

from enabler_utils.models.anatomy import decoder_of, deepstack_in
from enabler_utils.models.export.own.samples import Run, head_owner
from enabler_utils.models.export.own.substitutes import traceable
from enabler_utils.models.export.own.tracing import Converted, Input, convert
from enabler_utils.models.layout import Layout

_ROWS, _PAST, _NEW = 2, 7, 5  # of the trace
_LATER = 140  # tokens, by which a state has grown even if it has one row for each 128
_SHORT_NAMES = {"keys": "key", "values": "value"}


class _Slot(NamedTuple):
    name: str
    holder: dict[Any, Any]
    key: Any


def _slots(cache: Any) -> Iterator[_Slot]:
    for index, layer in enumerate(cache.layers):
        for name, value in vars(layer).items():
            places = [(value, key) for key in value] if isinstance(value, dict) else [(vars(layer), name)]
            for holder, key in places:
                if isinstance(holder[key], Tensor) and holder[key].ndim > 1:
                    yield _Slot(f"{index}.{_SHORT_NAMES.get(name, name)}" + f".{key}" * (key != name), holder, key)


class _Cache(cache_utils.DynamicCache):
    is_initialized = False  # a model then heeds the token types, as it does in a prefill


def _empty_cache(config: Any) -> Any:
    """A layer with a window keeps all tokens too, and its mask hides the old ones."""
    cache, sliding = _Cache(config=config), cache_utils.DynamicSlidingWindowLayer
    for index, layer in enumerate(cache.layers):
        if isinstance(layer, sliding):
            whole = ("update", "get_mask_sizes", "get_seq_length")
            methods = {name: getattr(cache_utils.DynamicLayer, name) for name in whole}
            cache.layers[index].__class__ = type(type(layer).__name__, (type(layer),), methods)
    return cache


class _Language(nn.Module):
    def __init__(self, model: Any, layout: Layout, seen: Run) -> None:
        super().__init__()
        self.deepstack = deepstack_in(seen.given)
        self.model, self.layout, self.cache = head_owner(model), layout, _empty_cache(model.config)

    def step(self, rows: Tensor, mask: Tensor, positions: Tensor, cache: Any) -> Tensor:
        layout, inputs = self.layout, {"attention_mask": mask, "position_ids": positions}
        if layout.token_types:
            rows, inputs[layout.token_types] = rows[..., :-1], rows[..., -1].round().long()
        embeds, *deep = rows.chunk(1 + layout.deepstack, dim=-1) if layout.deepstack else [rows]

        def hand_over(module: Any, args: Any, kwargs: Any) -> Any:
            if deep:  # for every token, since those of text are zeros
                (name, features), (mask_name, places) = self.deepstack.items()
                kwargs[name] = tree_unflatten([one.flatten(0, 1) for one in deep], tree_structure(features))
                kwargs[mask_name] = torch.ones_like(rows[..., 0] if places.ndim == 2 else rows[..., :1]) > 0
            return args, kwargs

        inputs["cache" if "cache" in inspect.signature(self.model.forward).parameters else "past_key_values"] = cache
        with decoder_of(self.model).register_forward_pre_hook(hand_over, with_kwargs=True):
            return self.model(inputs_embeds=embeds, use_cache=True, **inputs).logits

    def forward(self, rows: Tensor, mask: Tensor, positions: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        for slot, state in zip(_slots(self.cache), states, strict=True):
            slot.holder[slot.key] = state
        with traceable(self.model):
            logits = self.step(rows, mask, positions, self.cache)
        return logits, *(slot.holder[slot.key] for slot in _slots(self.cache))


@torch.no_grad()
def language_graph(model: Any, layout: Layout, kinds: Tensor, seen: Run) -> Converted:
    """`kinds` holds a row of text and one of a picture."""
    axes = seen.positions[0].shape[:-2]

    def tokens(start: int, end: int) -> tuple[Tensor, Tensor, Tensor]:
        positions = torch.arange(start, end).expand(*axes, _ROWS, -1).contiguous()
        return (
            kinds[torch.arange(start, end) % 2].repeat(_ROWS, 1, 1),
            torch.ones(_ROWS, end, dtype=torch.int64),
            positions,
        )

    module = _Language(model, layout, seen)
    module.step(*tokens(0, _PAST), module.cache)
    (rows, mask, positions), later = tokens(_PAST, _PAST + _NEW), copy.deepcopy(module.cache)
    module.step(*tokens(_PAST, _LATER), later)
    inputs = {
        "inputs_embeds": Input(rows, [-1, -1, kinds.shape[1]]),
        "attention_mask": Input(mask, [-1, -1]),
        "position_ids": Input(positions, [*axes, -1, -1]),
    }
    names = [slot.name for slot in _slots(later)]
    for slot, grown in zip(_slots(module.cache), _slots(later), strict=True):
        state, sizes = slot.holder[slot.key], grown.holder[grown.key].shape
        shape = [
            old if old == new and axis else -1 for axis, (old, new) in enumerate(zip(state.shape, sizes, strict=True))
        ]
        inputs[f"past_key_values.{slot.name}"] = Input(state.clone(), shape)
    graph, frozen = convert(module, inputs, ["logits", *(f"present.{name}" for name in names)])
    return Converted(stateful(graph), frozen)


def stateful(graph: ov.Model) -> ov.Model:
    """Each input `past_key_values.X` and output `present.X` become a variable, whose rows `beam_idx` picks."""
    beams = ops.parameter([-1], np.int32, name="beam_idx")
    beams.output(0).get_tensor().set_names({"beam_idx"})
    batch = ops.gather(ops.shape_of(graph.input("inputs_embeds")), np.array([0]), np.int64(0))
    pasts, sinks = [port for port in graph.inputs if port.any_name.startswith("past_key_values.")], []
    kept = [port.get_node() for port in graph.inputs if port not in pasts]
    shapes = [past.get_partial_shape() for past in pasts]
    for past in pasts:
        present, info = past.any_name.replace("past_key_values", "present"), VariableInfo()
        info.data_shape, info.data_type = past.get_partial_shape(), past.get_element_type()
        info.variable_id = past.any_name + present
        variable, empty = Variable(info), np.array([size.min_length for size in info.data_shape][1:])
        zeros = ops.broadcast(ops.constant(0, info.data_type), ops.concat([batch, ops.constant(empty)], 0))
        if shapes.count(info.data_shape) == 1:
            # OpenVINO 2026.4 on a CPU does not reset a state that has its computed start to itself.
            zeros = ops.constant(np.zeros([1, *empty], info.data_type.to_dtype()))
        state = ops.gather(ops.read_value(zeros, variable), beams, np.int64(0))
        for consumer in past.get_target_inputs():
            consumer.replace_source_output(state.output(0))
        sinks.append(ops.assign(graph.output(present).get_node().input_value(0).get_node(), variable))
    graph = ov.Model([graph.output("logits").get_node()], sinks, [*kept, beams], "language")
    graph.set_rt_info("8.0", ["runtime_options", "ACTIVATIONS_SCALE_FACTOR"])  # against overflow in a GPU's f16
    return graph
