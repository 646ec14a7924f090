"""Compares an IR folder's config.json with what its language model has built in.

No runner reads these settings again, so one that was lost at export, or edited after it, is lost on both sides.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from enabler_utils.core.ir.graph import Graph
from enabler_utils.models.files import ModelFiles
from enabler_utils.verdict.audit.findings import Audit, Finding

_LARGEST_TABLE_BYTES = 2048
_CLOSE = 0.03  # a 16-bit constant keeps two or three digits
_FIX = "The graph no longer reads config.json: correct the checkpoint, and export it again."


def audit_graph(files: ModelFiles) -> Audit:
    path, settings = files.ir_parts["language"], files.text_config
    graph = Graph(path)
    constants = list(_small_constants(graph))
    numbers = [re.search(r"(?:^|\.)layers\.(\d+)", node.module or "") for node in graph.nodes]
    depth = max((int(number[1]) + 1 for number in numbers if number), default=None)
    differences = [
        *_rotary(settings, [table for constant in constants if (table := _as_frequencies(constant))]),
        *_epsilon(settings, [float(constant[0]) for constant in constants if constant.size == 1]),
    ]
    if depth and settings.get("num_hidden_layers", depth) != depth:
        differences.append((f"num_hidden_layers to {settings['num_hidden_layers']}", f"{depth} layers"))
    return Audit(
        tuple(
            Finding("ignored_setting", f"config.json sets {stated}, but {path.name} was exported with {built}. {_FIX}")
            for stated, built in differences
        )
    )


def _small_constants(graph: Graph) -> Iterator[np.ndarray]:
    small = (node for node in graph.of_kind("Const") if 0 < int(node.data["size"]) <= _LARGEST_TABLE_BYTES)
    return (values for node in small if (values := graph.values(node)) is not None and values.dtype.kind == "f")


def _as_frequencies(constant: np.ndarray) -> tuple[float, float] | None:
    """The base and the linear factor of a rotary table, which falls in equal ratios. None for any other constant."""
    values = constant.astype(np.float64)
    if len(values) < 4 or not (np.diff(values) <= 0).all() or not 0 <= values[-1] < values[0] <= 1:
        return None
    logarithms = np.log(values[values > 1e-6])  # smaller ones have no digits left in 16 bits
    if len(logarithms) < 3:
        return None
    steps = np.arange(len(logarithms))
    slope, start = np.polyfit(steps, logarithms, 1)
    is_plain = np.abs(start + slope * steps - logarithms).max() < _CLOSE
    return (math.exp(-slope * len(values)), math.exp(-start)) if is_plain else None


def _is_close(stated: Any, built: float) -> bool:
    return isinstance(stated, int | float) and math.isclose(stated, built, rel_tol=_CLOSE)


def _rotary(settings: Mapping[str, Any], tables: list[tuple[float, float]]) -> Iterator[tuple[str, str]]:
    groups = {f"{key}.": settings.get(key) or {} for key in ("rope_parameters", "rope_scaling")}
    by_layer_type = [item for group in groups.values() for item in group.values() if isinstance(item, dict)]
    if not tables:
        return
    built = " and ".join(sorted({f"a rotary base of {float(f'{base:.3g}'):,.0f}" for base, _ in tables}))
    if by_layer_type or "rope_local_base_freq" in settings:  # a table that no layer uses is not in the graph
        bases = [item.get("rope_theta") for item in by_layer_type]
        bases = bases or [settings.get("rope_theta"), settings["rope_local_base_freq"]]
        if None not in bases and not all(any(_is_close(stated, base) for stated in bases) for base, _ in tables):
            yield f"the rotary bases to {bases}", built
        return
    for path, group in {"": settings, **groups}.items():
        kind = group.get("rope_type", group.get("type")) if path else None
        if (theta := group.get("rope_theta")) and not any(_is_close(theta, base) for base, _ in tables):
            yield f"{path}rope_theta to {theta}", built
        # The other kinds of scaling change only with the prompt's length, and leave the table as it is.
        if kind in ("linear", "yarn", "llama3") and (factor := group.get("factor")):
            is_plain = all(_is_close(1, scale) for _, scale in tables)
            if not any(_is_close(factor, scale) for _, scale in tables) and (is_plain or kind == "linear"):
                yield f"{path}factor to {factor} ({kind})", "no such scaling"


def _epsilon(settings: Mapping[str, Any], scalars: list[float]) -> Iterator[tuple[str, str]]:
    small = sorted({value for value in scalars if 1e-7 < value < 0.02})
    stated = settings.get("rms_norm_eps")
    if small and isinstance(stated, float) and stated > 1e-7 and not any(_is_close(stated, value) for value in small):
        yield f"rms_norm_eps to {stated}", " or ".join(f"{value:.2g}" for value in small)
