"""Forms without loops or branches of what many models share, and of operations that OpenVINO converts wrongly or not.

The proof holds each against the original, since its reference runs without them.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from enabler_utils.models.export.own.tracing import code_of, keep_numbers_in_graph, substitute

_HIDDEN = torch.finfo(torch.float32).min  # finite, so that a row of padding gives no NaN


@contextmanager
def traceable(model: torch.nn.Module, packed_attention: bool = False) -> Iterator[None]:
    """With `packed_attention`, a tower hands over the borders of its windows, as it does to flash attention."""
    with ExitStack() as stack:
        for owner, name, function in _IN_TORCH:
            substitute(stack, owner, name, function)
        for path, name, function in _IN_TRANSFORMERS:
            module, _, kind = path.partition(":")
            library = sys.modules.get(f"transformers.{module}")
            substitute(stack, getattr(library, kind, None) if kind else library, name, function)
        for owner in [*code_of(model), *{type(module) for module in model.modules()}]:
            for name, function in _IN_MODELS.items():
                substitute(stack, owner, name, function)
            substitute(stack, owner, "unpad_image", partial(_unpadded, model.config))
            if packed_attention:
                substitute(stack, owner, "is_flash_attention_requested", lambda *args, **more: True)
        sdpa = ALL_ATTENTION_FUNCTIONS["sdpa"]
        stack.enter_context(patch.dict(ALL_ATTENTION_FUNCTIONS._global_mapping, sdpa=_within_borders(sdpa)))
        keep_numbers_in_graph(stack, model)
        yield


def _segments(ends: Tensor, length: Any) -> Tensor:
    """For each place, the number of the segment that holds it."""
    return (torch.arange(length)[:, None] >= ends[None]).long().sum(1)


def _within_borders(sdpa: Any) -> Any:
    def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **more: Any) -> Any:
        if (borders := more.get("cu_seq_lens_q")) is not None and len(borders) > 2:
            segment = _segments(borders[1:], query.shape[2])
            attention_mask = (segment[:, None] == segment[None])[None, None]
        return sdpa(module, query, key, value, attention_mask, **more)

    return attend


def _attention(
    original: Any, query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *rest: Any, **more: Any
) -> Any:
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, _HIDDEN)
    if more.pop("enable_gqa", False):
        key, value = (one.repeat_interleave(int(query.shape[1] // key.shape[1]), dim=1) for one in (key, value))
    if isinstance(more.get("scale"), Tensor):
        more["scale"] = float(more["scale"])
    return original(query, key, value, attn_mask, *rest, **more)


def _repeat_interleave(original: Any, tensor: Tensor, repeats: Any, dim: int | None = None, **_: Any) -> Tensor:
    if not isinstance(repeats, Tensor):
        return original(tensor, repeats, dim)
    tensor, dim = (tensor.flatten(), 0) if dim is None else (tensor, dim)
    if repeats.ndim == 0:
        return tensor.index_select(dim, torch.arange(tensor.shape[dim] * repeats) // repeats)
    return tensor.index_select(dim, _segments(repeats.cumsum(0), repeats.sum()))


def _split(original: Any, tensor: Tensor, sizes: Any, dim: int = 0) -> Any:
    """Into one piece, as the features of one picture are."""
    return (tensor,) if isinstance(sizes, list | tuple) and len(sizes) == 1 else original(tensor, sizes, dim)


def _squeeze(original: Any, tensor: Tensor, *args: Any, **more: Any) -> Tensor:
    """OpenVINO takes an axis of unknown size for one of size 1."""
    squeezed = original(tensor, *args, **more)
    return tensor if squeezed.ndim == tensor.ndim else squeezed


def _cumsum(original: Any, tensor: Tensor, *args: Any, **more: Any) -> Tensor:
    return original(tensor.long() if tensor.dtype is torch.bool else tensor, *args, **more)


def _scatter(original: Any, tensor: Tensor, dim: int, index: Tensor, src: Any = None, **more: Any) -> Tensor:
    """The tracer takes no plain truth value here."""
    if isinstance(src := more.pop("value", src), bool):
        src = torch.full_like(index, int(src)).to(tensor.dtype)
    return original(tensor, dim, index, src, **more)


def _equals(original: Any, tensor: Tensor, other: Any) -> Tensor:
    return original(tensor.long(), int(other)) if isinstance(other, bool) else original(tensor, other)


def _assign(original: Any, tensor: Tensor, index: Any, value: Any) -> None:
    """OpenVINO does not spread one number over the places in a list."""
    is_listed = isinstance(index, tuple) and any(isinstance(part, list) for part in index)
    original(tensor, index, torch.full_like(tensor[index], value) if is_listed and isinstance(value, float) else value)


def _embedding_bag(original: Any, places: Tensor, table: Tensor, *, per_sample_weights: Tensor, mode: str) -> Tensor:
    return (table[places] * per_sample_weights[..., None]).sum(-2)


def _full(original: Any, size: Any, fill_value: Any, **more: Any) -> Tensor:
    if isinstance(fill_value, bool):
        return original(size, int(fill_value)).to(more.get("dtype") or torch.bool)
    return original(size, fill_value, **more)


def _arange(original: Any, *ends: Any, **more: Any) -> Tensor:
    """Fractions become a constant. OpenVINO would round them otherwise, and they may be borders."""
    values = original(*ends, **more)
    is_fixed = any(isinstance(end, float) for end in ends) and not any(isinstance(end, Tensor) for end in ends)
    return torch.from_numpy(values.numpy().copy()) if is_fixed else values


def _diff(original: Any, tensor: Tensor, dim: int = -1) -> Tensor:
    before = (slice(None),) * (dim % tensor.ndim)
    return tensor[*before, 1:] - tensor[*before, :-1]


def _cummax(original: Any, tensor: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    last, places = tensor.transpose(dim, -1), torch.arange(tensor.shape[dim])
    so_far = torch.where(places <= places[:, None], last[..., None, :], last[..., None])
    return so_far.amax(-1).transpose(dim, -1), so_far.argmax(-1).transpose(dim, -1)


def _bucketize(original: Any, values: Tensor, borders: Tensor, right: bool = False) -> Tensor:
    return (values[..., None] >= borders if right else values[..., None] > borders).long().sum(-1)


def _searchsorted(original: Any, rows: Tensor, values: Tensor, right: bool = False, **_: Any) -> Tensor:
    """Whole numbers are looked up in a table. OpenVINO's own operation takes minutes for a long prompt."""
    if values.is_floating_point() or rows.ndim != 2:
        return original(rows, values, right=right)
    lowest = values.min()
    return _bucketize(None, torch.arange(lowest, values.max() + 1), rows[:, None], right).gather(1, values - lowest)


def _unfold(original: Any, tensor: Tensor, dimension: int, size: int, step: int) -> Tensor:
    axis = dimension % tensor.ndim
    places = torch.arange((tensor.shape[axis] - size) // step + 1)[:, None] * step + torch.arange(size)
    picked = tensor.index_select(axis, places.flatten())
    windows = picked.reshape(*tensor.shape[:axis], -1, size, *tensor.shape[axis + 1 :])
    return windows.permute(*(one for one in range(windows.ndim) if one != axis + 1), axis + 1)


def _bilinear(old: Any, factor: Tensor) -> Tensor:
    """The matrix for one axis. PyTorch takes no scale factor that is a value of the graph."""
    places = torch.minimum(((torch.arange((old * factor).long()) + 0.5) / factor - 0.5).clamp(min=0), old - 1.0)
    return (1 - (places[:, None] - torch.arange(old)).abs()).clamp(min=0)


def _interpolate(original: Any, picture: Tensor, size: Any = None, *args: Any, **more: Any) -> Tensor:
    """OpenVINO's antialiasing is Pillow's only to a few digits. As two matrices it is exact."""
    factors = more.get("scale_factor")
    if isinstance(factors, tuple) and isinstance(factors[0], Tensor) and more.get("mode") == "bilinear":
        return (
            _bilinear(picture.shape[2], factors[0]) @ picture @ _bilinear(picture.shape[3], factors[1]).transpose(0, 1)
        )
    if not more.get("antialias") or size is None or args:
        return original(picture, size, *args, **more)

    def weights(old: Any, new: Any) -> Tensor:
        scale = torch.ones(()) * old / new
        distance = ((torch.arange(old) + 0.5 - (torch.arange(new)[:, None] + 0.5) * scale) / scale.clamp(min=1)).abs()
        near, far = 1 + distance**2 * (1.5 * distance - 2.5), -0.5 * (distance - 1) * (distance - 2) ** 2
        cubic = torch.where(distance < 1, near, far) * (distance < 2).float()
        kernel = cubic if more.get("mode") == "bicubic" else (1 - distance).clamp(min=0)
        return kernel / kernel.sum(1, keepdim=True)

    height, width = size if isinstance(size, list | tuple) else (size, size)
    return weights(picture.shape[2], height) @ picture @ weights(picture.shape[3], width).transpose(0, 1)


def _all_experts(experts: Any, hidden: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """Every expert on every token, and a weight of zero for those that were not chosen."""

    def project(states: Tensor, name: str) -> Tensor:
        matrices = getattr(experts, name)
        states = torch.bmm(states, matrices if experts.is_transposed else matrices.transpose(1, 2))
        return states + getattr(experts, f"{name}_bias")[:, None] if experts.has_bias else states

    count = len(experts.down_proj)
    states = hidden.repeat(count, 1).view(count, -1, hidden.shape[-1])
    if getattr(experts, "has_gate", True):
        states = experts._apply_gate(project(states, "gate_up_proj"))
    else:
        states = experts.act_fn(project(states, "up_proj"))
    states = project(states, "down_proj")
    if getattr(experts, "has_post_expert_norm", False):
        states = experts._apply_post_expert_norm(states, torch.arange(count)[:, None])
    shares = torch.zeros(hidden.shape[0], count).scatter(1, chosen, weights.float())
    return (states * shares.transpose(0, 1)[..., None]).sum(0)


@torch.jit.script_if_tracing
def _delta_steps(
    query: Tensor, key: Tensor, value: Tensor, decay: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Scripted, so that the graph holds a loop over the tokens."""
    outputs = value[:, :0]
    for at in range(query.shape[1]):
        column = key[:, at].unsqueeze(-1)
        state = state * decay[:, at].unsqueeze(-1)
        change = (value[:, at] - (state * column).sum(-2)) * beta[:, at].unsqueeze(-1)
        state = state + column * change.unsqueeze(-2)
        outputs = torch.cat([outputs, (state * query[:, at].unsqueeze(-1)).sum(-2).unsqueeze(1)], 1)
    return outputs, state


def _delta_rule(original: Any, query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, **more: Any) -> Any:
    if more.get("use_qk_l2norm_in_kernel"):
        query, key = (one * ((one * one).sum(-1, keepdim=True) + 1e-6).rsqrt() for one in (query, key))
    shared = int(value.shape[2] // query.shape[2])
    query, key = (one.repeat_interleave(shared, dim=2) if shared > 1 else one for one in (query, key))
    decay = g.exp() if g.ndim == 4 else g.exp().unsqueeze(-1)  # for each channel, or for each head
    scale = int(query.shape[-1]) ** -0.5
    outputs, state = _delta_steps(query * scale, key, value, decay, beta, more["initial_state"])
    return outputs.reshape(value.shape), state.reshape(more["initial_state"].shape)


def _keep_conv_state(original: Any, layer: Any, states: Tensor, state_idx: int = 0, *_: Any, **__: Any) -> Tensor:
    joined = torch.cat([layer.conv_states[state_idx], states], dim=-1)
    layer.conv_states[state_idx] = joined[..., -layer.conv_kernel_size[state_idx] :]
    return joined


def _keep_recurrent_state(original: Any, layer: Any, state: Tensor, state_idx: int = 0, **_: Any) -> Tensor:
    layer.recurrent_states[state_idx] = state
    return state


def _keep_compressed(
    original: Any, layer: Any, states: Tensor, mask: Tensor, length: Any, group: int, name: str, *rest: Any
) -> Tensor:
    """Grows by as many groups as the mask asks for, which may be none. The original then needs no branch."""
    kept, groups = layer.compressed_states[name], (mask.shape[1] + group - 2) // group
    layer.compressed_states[name] = torch.cat(
        [kept, kept.new_zeros(kept.shape[0], groups - kept.shape[1], kept.shape[2])], 1
    )
    return original(layer, states, mask, length, group, name, *rest)


def _blocks_of_new_tokens(original: Any, blocks: Tensor, mask: Any, length: Any, offset: Any) -> Tensor:
    """The graph sees the types of the new tokens alone. Those in the cache belong to none of their blocks."""
    return torch.cat([torch.full((blocks.shape[0], length - blocks.shape[1]), -1), blocks], dim=1)


def _by_broadcasting(original: Any, is_visible: Any) -> Any:
    def mask(rows: Tensor, heads: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
        visible = is_visible(rows[:, None, None, None], heads[:, None, None], queries[:, None], keys)
        return visible.expand(rows.shape[0], 1, queries.shape[0], keys.shape[0])

    return mask


def _windows(
    original: Any, grid_thw: Tensor, spatial_merge_size: int, window_size: int, patch_size: int, **_: Any
) -> Any:
    """The order that puts a picture's tokens window by window, and the borders of those windows in patches."""
    side = window_size // spatial_merge_size // patch_size
    rows, columns = grid_thw[0, 1] // spatial_merge_size, grid_thw[0, 2] // spatial_merge_size
    down, across = (rows + side - 1) // side, (columns + side - 1) // side
    token = torch.arange(grid_thw[0, 0] * rows * columns)
    frame, row, column = token // (rows * columns), token // columns % rows, token % columns
    window = (frame * down + row // side) * across + column // side
    borders = (window[None] < torch.arange(grid_thw[0, 0] * down * across + 1)[:, None]).long().sum(1)
    return ((window * side + row % side) * side + column % side).argsort(), borders * spatial_merge_size**2


def _nearest_positions(original: Any, target_sizes: Tensor, num_patches_per_side: int, **_: Any) -> Tensor:
    """In whole numbers: OpenVINO divides by way of the reciprocal, which moves a patch that lies on a border."""
    side, places = num_patches_per_side, []
    for sizes in target_sizes.tolist():
        rows, columns = (torch.arange(size) * side // size for size in sizes)
        places.append((rows[:, None] * side + columns).flatten())
    return torch.cat(places)


def _resized_positions(original: Any, module: Any, table: Tensor, spatial_shapes: Tensor, max_length: Any) -> Tensor:
    """SigLIP 2 fills the rest of a view with its first row, and OpenVINO cannot write to a rest that is empty."""
    if spatial_shapes.shape[1] != 2:  # another tower's method of that name
        return original.__get__(module)(table, spatial_shapes, max_length)
    views, places = [], torch.arange(max_length)
    for height, width in spatial_shapes.tolist():
        resized = functional.interpolate(table.permute(2, 0, 1)[None], (height, width), mode="bilinear", antialias=True)
        views.append(resized.flatten(2)[0].transpose(0, 1)[places * (places < height * width).long()])
    return torch.stack(views)


def _best_resolution(original: Any, size: Any, choices: list[Any]) -> Any:
    """LLaVA-NeXT takes the smallest of the canvases that keep the most of a picture's pixels."""
    (height, width), canvases = size, torch.tensor(sorted(choices, key=math.prod))
    tall, wide = canvases[:, 0], canvases[:, 1]
    kept = (torch.minimum(tall, height * wide // width) * torch.minimum(wide, width * tall // height)).float()
    kept = torch.minimum(kept, (height * width).float())
    return canvases[torch.where(kept == kept.max(), torch.arange(len(choices)), len(choices)).min()].tolist()


def _unpadded(config: Any, original: Any, grid: Tensor, size: Tensor) -> Tensor:
    """LLaVA-NeXT cuts the padding off a grid of features. LLaVA-OneVision then shrinks a large one."""
    (height, width), (_, rows, columns) = size.tolist(), grid.shape
    top = (rows - height * columns // width).clamp(min=0) // 2
    left = (columns - width * rows // height).clamp(min=0) // 2
    grid = grid[:, top : rows - top, left : columns - left]
    if not (limit := getattr(config, "vision_aspect_ratio", "").removeprefix("anyres_max_")):
        return grid
    # The new size is looked up, since it depends on the rounding of float64.
    patch_size = config.vision_config.patch_size
    sizes = np.indices([np.max(config.image_grid_pinpoints) // patch_size + 1] * 2)
    ratio = np.sqrt(sizes.prod(0) / (int(limit) * (config.vision_config.image_size // patch_size) ** 2))
    table = torch.from_numpy(sizes // np.where(ratio > 1.1, ratio, 1)).long()
    return functional.interpolate(grid[None], table[:, grid.shape[1], grid.shape[2]].tolist(), mode="bilinear")[0]


def _experts_in_turn(original: Any, rows: Tensor, matrices: Tensor, counts: Tensor) -> Tensor:
    """The rows come sorted by expert."""
    products = torch.bmm(rows.expand(len(matrices), -1, -1), matrices)
    return products[_segments(counts.cumsum(0), rows.shape[0]), torch.arange(rows.shape[0])]


def _histogram(original: Any, values: Tensor, bins: int, **ends: int) -> Tensor:
    """Of whole numbers, each in a bin of its own."""
    return (values.reshape(-1, 1) == torch.arange(bins) + ends["min"]).float().sum(0)


def _add_deepstack(original: Any, decoder: Any, hidden: Tensor, places: Tensor, features: Tensor) -> Tensor:
    return hidden + features.reshape(hidden.shape)


_IN_TORCH: list[tuple[Any, str, Callable[..., Any]]] = [
    (functional, "scaled_dot_product_attention", _attention),
    (functional, "interpolate", _interpolate),
    *((owner, "repeat_interleave", _repeat_interleave) for owner in (torch, Tensor)),
    *((owner, "split", _split) for owner in (torch, Tensor)),
    *((owner, "cumsum", _cumsum) for owner in (torch, Tensor)),
    *((Tensor, name, _scatter) for name in ("scatter", "scatter_")),
    (Tensor, "squeeze", _squeeze),
    (Tensor, "__eq__", _equals),
    (Tensor, "__setitem__", _assign),
    (functional, "embedding_bag", _embedding_bag),
    (torch, "full", _full),
    (torch, "arange", _arange),
    (Tensor, "diff", _diff),
    (Tensor, "cummax", _cummax),
    (torch, "atleast_2d", lambda original, tensor: tensor if tensor.ndim > 1 else tensor.reshape(1, -1)),
    (torch, "searchsorted", _searchsorted),
    (torch, "bucketize", _bucketize),
    (torch, "histc", _histogram),
    (Tensor, "unfold", _unfold),
]
# By name, since not every version has them all.
_IN_TRANSFORMERS: list[tuple[str, str, Callable[..., Any]]] = [
    ("integrations.moe:ExpertsInterface", "get_interface", lambda *_: _all_experts),
    ("cache_utils:LinearAttentionLayer", "update_conv_state", _keep_conv_state),
    ("cache_utils:LinearAttentionLayer", "update_recurrent_state", _keep_recurrent_state),
    ("cache_utils:DynamicCompressedLayer", "update_compressed_states", _keep_compressed),
    ("masking_utils", "maybe_pad_block_sequence_ids", _blocks_of_new_tokens),
    ("masking_utils", "_vmap_expansion_sdpa", _by_broadcasting),
    ("masking_utils", "TransformGetItemToIndex", lambda original: ExitStack()),
]
_IN_MODELS: dict[str, Callable[..., Any]] = {
    "torch_chunk_gated_delta_rule": _delta_rule,
    "get_vision_window_index": _windows,
    "get_vision_nearest_position_ids": _nearest_positions,
    "chunk_kimi_delta_attention": _delta_rule,
    "resize_positional_embeddings": _resized_positions,
    "select_best_resolution": _best_resolution,
    "image_size_to_num_patches": lambda *args, **more: 2**16,  # all the tiles are the one picture's
    "sequential_experts_gemm": _experts_in_turn,
    "_deepstack_process": _add_deepstack,
    "torch_compilable_check": lambda *args, **more: None,
}
