"""Holds the graphs against PyTorch at sizes and lengths at which they were not traced."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import openvino as ov
from openvino._offline_transformations import paged_attention_transformation

from enabler_utils.models.export.own.samples import Run

_EXACT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
# A frozen size or branch moves the outputs by a hundredth or more. Rounding stays below this limit in small models,
# and in others it is measured. The steps that follow an export compare far more finely.
_LIMIT, _TIMES_NOISE = 1e-3, 20
_BLOCK, _PADDING, CHUNK = 32, 3, 200

Step = Callable[[np.ndarray, np.ndarray, int], np.ndarray]  # rows, positions and the cached length, to logits


class Disproven(Exception):
    pass


@dataclass
class Proof:
    errors: dict[str, float] = field(default_factory=dict)

    def check(self, name: str, ours: Callable[[], Any], theirs: Any, jittered: Callable[[], Any]) -> None:
        """`jittered` is PyTorch once more, with the last bit of the pixels changed."""
        try:
            rows = np.asarray(ours())
        except RuntimeError as error:
            raise Disproven(f"on {name} it raises {last_line(error)}") from error
        if rows.shape != np.shape(theirs):
            raise Disproven(f"on {name} it gives the shape {list(rows.shape)}, and PyTorch {list(np.shape(theirs))}")
        found = _error(rows, theirs)
        if not (found <= _LIMIT or found <= _TIMES_NOISE * _error(jittered(), theirs) < 10 * _LIMIT):
            raise Disproven(f"on {name} it differs from PyTorch by {found:.2g}")
        self.errors[name] = float(f"{found:.2g}")


def last_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    unconverted = [line.lstrip("- ") for line in lines if line.startswith(("-- No conversion", "-- Conversion is"))]
    return " ".join(unconverted or lines[-1:] or [type(error).__name__])[:300].rstrip(".")


def _error(ours: Any, theirs: Any) -> float:
    """Of the worst row, against the size of a usual one. Logits that a model rules out count as equal."""
    ours, theirs = (np.where(np.asarray(one) < -1e30, 0, one).astype(np.float64) for one in (ours, theirs))
    return float(np.linalg.norm(ours - theirs, axis=-1).max() / np.sqrt((theirs**2).sum(-1).mean()))


def compiled(graph: ov.Model) -> ov.CompiledModel:
    return ov.Core().compile_model(graph, "CPU", _EXACT)


def infer(model: ov.CompiledModel, inputs: dict[str, Any]) -> np.ndarray:
    names = {name for port in model.inputs for name in port.get_names()}
    return np.asarray(model({name: np.asarray(value) for name, value in inputs.items() if name in names})[0])


def replay(step: Step, rows: np.ndarray, answer: np.ndarray, seen: Run, chunk: int) -> Iterator[np.ndarray]:
    """The logits of each of PyTorch's steps. The prompt's rows go in by chunks."""
    positions, length = [one.numpy() for one in seen.positions], rows.shape[1]
    for start in range(0, length, chunk):
        logits = step(rows[:, start : start + chunk], positions[0][..., start : start + chunk], start)
    yield logits
    for count, position in enumerate(positions[1:]):
        yield step(answer[:, count : count + 1], position, length + count)


def with_state(model: ov.CompiledModel) -> Step:
    request = model.create_infer_request()

    def step(rows: np.ndarray, positions: np.ndarray, past: int) -> np.ndarray:
        mask, beams = np.ones((1, past + rows.shape[1]), np.int64), np.zeros(1, np.int32)
        return _last(request, inputs_embeds=rows, position_ids=positions, attention_mask=mask, beam_idx=beams)

    return step


def in_a_batch(model: ov.CompiledModel) -> Step:
    """Padded on the left, beside another sequence, with which it changes places after the prefill."""
    request = model.create_infer_request()

    def step(rows: np.ndarray, positions: np.ndarray, past: int) -> np.ndarray:
        mask = np.ones((2, _PADDING + past + rows.shape[1]), np.int64)
        mask[slice(None) if past else 1, :_PADDING] = 0
        if not past:
            rows = np.pad(rows, [(0, 0), (_PADDING, 0), (0, 0)], mode="edge")
            positions = np.pad(positions, [(0, 0)] * (positions.ndim - 1) + [(_PADDING, 0)])
        rows, positions = np.concatenate([rows[:, ::-1], rows]), positions.repeat(2, axis=-2)
        beams = np.array([1, 1] if past else [0, 1], np.int32)
        logits = _last(request, inputs_embeds=rows, position_ids=positions, attention_mask=mask, beam_idx=beams)
        return request.get_tensor("logits").data[0, -1].copy() if past else logits

    return step


def _last(request: ov.InferRequest, **inputs: np.ndarray) -> np.ndarray:
    request.infer({name: np.ascontiguousarray(value) for name, value in inputs.items()}, share_outputs=True)
    return np.array(request.get_tensor("logits").data[-1, -1])


def paged(graph: ov.Model) -> ov.CompiledModel:
    graph = graph.clone()
    paged_attention_transformation(graph)
    return compiled(graph)


def with_pages(model: ov.CompiledModel, length: int) -> Step:
    request, blocks = model.create_infer_request(), length // _BLOCK + 1
    ports = {name: port for port in model.inputs for name in port.get_names()}
    caches = [name for name in ports if name.startswith(("key_cache.", "value_cache."))]
    for name in caches:
        shape = [blocks, *(size.get_length() for size in list(ports[name].get_partial_shape())[1:])]
        request.set_tensor(name, ov.Tensor(np.zeros(shape, np.float32)))

    def step(rows: np.ndarray, positions: np.ndarray, past: int) -> np.ndarray:
        total = past + rows.shape[1]
        used = -(-total // _BLOCK)
        tables: dict[str, Sequence[int] | int] = {"past_lens": [past], "subsequence_begins": [0, rows.shape[1]]}
        tables |= {"block_indices": range(used), "block_indices_begins": [0, used], "max_context_len": total}
        inputs = {name: np.array(value, np.int32) for name, value in tables.items()}
        inputs |= {"inputs_embeds": rows[0].copy(), "position_ids": positions[..., 0, :].copy()}
        if unfed := [port.any_name for port in model.inputs if not port.get_names() & {*inputs, *caches}]:
            raise Disproven(f"the transformed graph asks for {', '.join(unfed[:3])}")
        request.infer({name: value for name, value in inputs.items() if name in ports}, share_outputs=True)
        return np.array(request.get_tensor("logits").data[-1, -1])

    return step
