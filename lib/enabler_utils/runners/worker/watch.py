"""Records what PyTorch modules take and give during one turn, for the search for a faulty layer."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from enabler_utils.core.ir.modules import is_within
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.traces.streams import INPUT, MASK, Point, mask_rows
from enabler_utils.runners.worker.messages import ModulePaths
from enabler_utils.runners.worker.requests import WatchModules


def module_paths(model: Any) -> ModulePaths:
    paths = {module: path for path, module in model.named_modules() if path}
    embedding = paths[model.get_input_embeddings()]
    ends = (embedding.rpartition(".")[0], paths.get(model.get_output_embeddings(), embedding))
    language = [path for path in paths.values() if any(is_within(path, end) or is_within(end, path) for end in ends)]
    vision = [path for path in paths.values() if not any(is_within(path, end) for end in ends)]
    return ModulePaths(vision, language, embedding)


def _floats(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value] if value.is_floating_point() else []
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [item for item in items if isinstance(item, torch.Tensor) and item.is_floating_point()]


def _mask_of(module: Any, arguments: dict[str, Any], earlier: int) -> list[np.ndarray]:
    """Without a mask, attention sees all of its input, or is causal and sees the `earlier` tokens too."""
    if isinstance(mask := arguments.get("attention_mask"), torch.Tensor):
        return [mask_rows(mask.numpy())] if mask.ndim > 2 else []
    if isinstance(ends := arguments.get("cu_seqlens"), torch.Tensor):  # each image or window sees itself
        piece = np.searchsorted(ends.numpy(), np.arange(int(ends[-1])), side="right")
        return [mask_rows(piece[:, None] == piece)]
    if not hasattr(module, "is_causal") or not (states := _floats(arguments)):
        return []
    tokens = states[0].shape[-2]
    seen = np.tri(tokens, earlier + tokens, earlier, bool) if module.is_causal else np.ones((tokens, tokens), bool)
    return [mask_rows(seen)]


@contextmanager
def watching(model: Any, recorder: Recorder, task: WatchModules) -> Iterator[None]:
    streams, steps = task.streams, task.steps
    turn_of: dict[Point, object] = {}
    tokens_at: dict[Point, int] = {}  # that have passed an attention in this turn
    places: dict[object, int] = {}

    def keep(point: Point, arrays: list[np.ndarray], purpose: tuple[str, ...] = ()) -> None:
        if turn_of.get(point) is not recorder.calls:
            turn_of[point] = recorder.calls
            streams.forget(point)
        for index, array in enumerate(arrays if recorder.step < steps and not recorder.repeated else ()):
            streams.append(point, places.setdefault((point, purpose, index), len(places)), array)

    def before(point: Point, module: Any, args: Any, kwargs: Any) -> None:
        arguments = {**dict(zip(inspect.signature(module.forward).parameters, args, strict=False)), **kwargs}
        if point.side == INPUT:
            keep(point, [tensor.float().numpy() for tensor in _floats(arguments)[:1]])
            return
        earlier = tokens_at.get(point, 0) if recorder.step else 0
        keep(point, masks := _mask_of(module, arguments, earlier))
        tokens_at[point] = earlier + sum(map(len, masks))

    def after(point: Point, module: Any, args: Any, kwargs: Any, output: Any) -> None:
        # One module may serve each kind of layer in turn, as Gemma's rotary embedding does. A graph has it twice.
        purpose = tuple(value for value in (*args, *kwargs.values()) if isinstance(value, str))
        keep(point, [tensor.float().numpy() for tensor in _floats(output)], purpose)

    with ExitStack() as hooks:
        for module in model.modules() if task.encode_again else ():
            getattr(module.forward, "remembered", {}).clear()
        for point in task.points:
            module = model.get_submodule(point.module)
            if point.side in (INPUT, MASK):
                hooks.enter_context(module.register_forward_pre_hook(partial(before, point), with_kwargs=True))
            else:
                hooks.enter_context(module.register_forward_hook(partial(after, point), with_kwargs=True))
        yield
