"""How tensors are judged. docs/tolerances.md gives the measurements behind each number."""

import numpy as np

from enabler_utils.comparison.results import Check, Verdict

FLOAT_TOLERANCE = 1e-4  # relative L2 error of the worst row
_ROW_FLOOR = 1e-2  # a row of almost nothing is judged against this share of a typical row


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
    a, b = reference.ravel().astype(np.float64), candidate.ravel().astype(np.float64)
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), np.finfo(np.float64).tiny))


def check_tensors(key: str, reference: np.ndarray, candidate: np.ndarray) -> Check:
    """Integers must be equal, floats within the tolerance, and shapes equal in any case."""
    name = key.split("/", 1)[-1]
    if reference.shape != candidate.shape:
        detail = f"{name} has shape {list(candidate.shape)}, against {list(reference.shape)} in the reference"
        return Check(key, Verdict.DIVERGED, detail, same_shape=False)
    if reference.dtype.kind != "f" and candidate.dtype.kind != "f":
        if not len(wrong := np.argwhere(reference != candidate)):
            return Check(key, Verdict.MATCH, f"{name} is equal")
        row = wrong[0][0]
        example = f"{candidate[row].ravel()[:8].tolist()} against {reference[row].ravel()[:8].tolist()}"
        return Check(key, Verdict.DIVERGED, f"{name} differs in {len(wrong)} values, first in row {row}: {example}")
    if not np.isfinite(reference).all():
        return Check(key, Verdict.BLOCKED, f"the reference's {name} is not finite, so nothing can be judged by it")
    if broken := int((~np.isfinite(candidate)).sum()):
        return Check(key, Verdict.DIVERGED, f"{name} has {broken} values that are Inf or NaN", np.inf, FLOAT_TOLERANCE)
    errors = row_errors(reference, candidate)
    error = float(errors.max(initial=0))
    if error <= FLOAT_TOLERANCE:
        detail = f"{name} has an error of {error:.1e}" if error else f"{name} is equal"
        return Check(key, Verdict.MATCH, detail, error, FLOAT_TOLERANCE)
    over = np.flatnonzero(errors > FLOAT_TOLERANCE)
    detail = (
        f"{name} has an error of {error:.1e}, over the tolerance of {FLOAT_TOLERANCE:.0e} in {len(over)} of "
        f"{len(errors)} rows, first in row {over[0]} (cosine {cosine(reference, candidate):.6f})"
    )
    return Check(key, Verdict.DIVERGED, detail, error, FLOAT_TOLERANCE)
