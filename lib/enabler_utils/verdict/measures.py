"""Measurements: how far two tensors are apart, before any tolerance is applied."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from enabler_utils.core.words import counted
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Check, Verdict

_ROW_FLOOR = 1e-2  # a row of almost nothing is judged against this share of a typical row


@dataclass(frozen=True, eq=False)
class Distance:
    """Between two float tensors of one shape."""

    name: str
    errors: np.ndarray  # of each row
    cosine: float
    key: str = ""  # of the tensor in a trace
    rows: np.ndarray | slice = field(default_factory=lambda: slice(None))  # which of the reference's were compared
    turn: int = 0

    @property
    def worst(self) -> float:
        return float(self.errors.max(initial=0))


Measurement = Distance | Check  # a check is the outcome of a rule that needs no tolerance


@dataclass(frozen=True)
class Measurements:
    """Of one stage."""

    all: tuple[Measurement, ...]
    trace: Trace | None = None  # the candidate's trace that they read


Pass = Mapping[Stage, Measurements]


def row_errors(reference: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    """The relative L2 error of each row. By row, since one wrong token would vanish in the norm of a thousand."""
    if not len(reference):
        return np.zeros(0)
    reference, candidate = (
        array.reshape(len(array), -1).astype(np.float32, copy=False) for array in (reference, candidate)
    )
    with np.errstate(all="ignore"):
        size = _norms(reference)
        scale = np.maximum(size, max(_ROW_FLOOR * float(np.median(size)), float(np.finfo(np.float32).tiny)))
        return np.nan_to_num(_norms(candidate - reference) / scale, nan=np.inf, posinf=np.inf)


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))


def relative_error(reference: np.ndarray, candidate: np.ndarray) -> float:
    """The error of the worst row; infinite when the shapes differ."""
    return float(row_errors(reference, candidate).max(initial=0)) if reference.shape == candidate.shape else np.inf


def cosine(reference: np.ndarray, candidate: np.ndarray) -> float:
    a, b = reference.reshape(1, -1), candidate.reshape(1, -1)
    size = max(float(_norms(a)[0] * _norms(b)[0]), float(np.finfo(np.float64).tiny))
    return float(np.einsum("ij,ij->", a, b, dtype=np.float64) / size)


def measure_tensors(key: str, reference: np.ndarray, candidate: np.ndarray) -> Measurement:
    """Shapes and integers must be equal. Floats are at some distance."""
    name = key.split("/", 1)[-1]
    if reference.shape != candidate.shape:
        detail = f"the shape of {name} is {list(candidate.shape)}, against {list(reference.shape)} in the reference"
        return Check(key, Verdict.DIVERGED, detail, same_shape=False)
    if reference.dtype.kind != "f" and candidate.dtype.kind != "f":
        if not len(wrong := np.argwhere(reference != candidate)):
            return Check(key, Verdict.MATCH, f"there is no difference in {name}")
        row = wrong[0][0]
        example = f"{candidate[row].ravel()[:8].tolist()} against {reference[row].ravel()[:8].tolist()}"
        detail = f"the sides differ in {counted(len(wrong), 'value')} of {name}, first in row {row}: {example}"
        return Check(key, Verdict.DIVERGED, f"{detail} in the reference")
    if not np.isfinite(reference).all():
        return Check(
            key, Verdict.BLOCKED, f"the reference has Inf or NaN in {name}, so there is nothing to compare with"
        )
    if broken := int((~np.isfinite(candidate)).sum()):
        return Check(
            key, Verdict.DIVERGED, f"the candidate has Inf or NaN in {counted(broken, 'value')} of {name}", np.inf
        )
    return Distance(key, row_errors(reference, candidate), cosine(reference, candidate))
