"""Numbers that passed through 16 bits in a model that should have none."""

from functools import partial

import numpy as np

from enabler_utils.core.words import counted
from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.graphs import VALUE_ROLES, graph_changes
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.diagnosis.patterns.curves import HALF_TYPES, keeping_bits
from enabler_utils.diagnosis.pixels.measure import Pixels, comparable_pixels, planes, sample
from enabler_utils.diagnosis.reruns import if_restoring_files_helps
from enabler_utils.diagnosis.rows import Rows, undoes_rows, which_rows, wrong_rows
from enabler_utils.models.declarations import inspect_ir
from enabler_utils.runners.traces.turn import Stage, stage_of_part

_STAGES = (Stage.VISION, Stage.LM_INPUTS, Stage.LOGITS)
_FP16_MAX = float(np.finfo(np.float16).max)
_EXPORT = "the export: load the checkpoint in float32, and look for a cast in the model's code or export patch"
_PLACE = "`normalize`, which must work in the same number type as the reference's processor"
_RANGE = "the precision of that sub-model: keep it in f32 or bf16, or set ACTIVATIONS_SCALE_FACTOR for it"


def _rounded_to(wanted: np.ndarray, found: np.ndarray) -> str | None:
    """The type that holds every found value exactly, each within a step of the wanted one."""
    for name, bits in HALF_TYPES.items():
        near = np.abs(found - wanted) <= 2.0 ** (1 - bits) * np.abs(wanted) + 1e-5 * np.abs(wanted).max()
        if near.all() and np.array_equal(keeping_bits(found, bits), found):
            return name
    return None


def _narrowing_casts(case: Case, target: str) -> list[str]:
    models = inspect_ir(case.candidate_files)
    return [
        f"{model.path.name} converts f32 to {target} in {counted(count, 'place')}"
        for part, model in models.items()
        if stage_of_part(part) is case.result.stage and (count := model.conversions.get(f"f32->{target}"))
    ]


@hypothesis("hidden_cast", *_STAGES, prototype=f"a cast in `embed` or `merge`, or {_EXPORT}", genai=_EXPORT)
@undoes_rows
def hidden_cast(case: Case, rows: Rows) -> tuple[np.ndarray, str] | None:
    """Pixels, values or weights passed through bf16 or fp16 on one side."""
    name = _rounded_to(rows.reference[rows.wrong], rows.candidate[rows.wrong])
    evidence = f"in {which_rows(case, rows)}, the values are the reference's, rounded to {name}"
    return (np.where(rows.wrong[:, None], rows.reference, rows.candidate), evidence) if name else None


@hidden_cast.test(*_STAGES, refines=(*VALUE_ROLES, "decode_embedding"), costly=True)
def _in_the_graph(case: Case) -> Explanation | None:
    casts = [cast for target in HALF_TYPES for cast in _narrowing_casts(case, target)]
    if not case.reference_files.ir_parts:  # no other export to go back to, so the size of the error must fit
        error = max(check.error or np.inf for check in case.failed)
        if not casts or error >= 16 / 2 ** HALF_TYPES["bf16"] or case.is_compressed:
            return None
        return Explanation(f"{casts[0]}, and the error of {error:.1e} has the size of that rounding", None)
    for change in (changes := graph_changes(case)):
        pairs = [(change.reference.values(a), change.candidate.values(b)) for a, b in change.constants]
        names = {
            _rounded_to(a, b) if a is not None and b is not None and a.shape == b.shape else None for a, b in pairs
        }
        if names and None not in names:
            casts.append(
                f"{change.file} holds {counted(len(pairs), 'f32 constant')} with values rounded to {names.pop()}"
            )
        elif change.removed or any(node.kind != "Convert" for node in change.added):
            return None
    return if_restoring_files_helps(case, casts[0]) if changes and casts else None


@hypothesis("fp16_overflow", *_STAGES, prototype=_RANGE, refines=("hidden_cast",))
def fp16_overflow(case: Case) -> Explanation | None:
    """Values past fp16's limit of 65,504 are lost, or become Inf or NaN."""
    if not (failed := wrong_rows(case)):
        return None
    rows = failed[0]
    peak, broken = float(np.abs(rows.reference).max()), ~np.isfinite(rows.candidate)
    past = np.abs(rows.reference) > _FP16_MAX
    if past.any() and np.array_equal(past, broken | (np.abs(rows.candidate) == _FP16_MAX)):
        return Explanation(
            f"the values of {rows.name} reach {peak:.3g}, and exactly those past fp16's limit of 65504 are lost", None
        )
    if not broken.any() or not (casts := _narrowing_casts(case, "f16")):
        return None
    seen = f"there is Inf or NaN in {counted(broken.sum(), 'value')} of {rows.name}; the reference reaches {peak:.3g}"
    if case.reference_files.ir_parts:
        return if_restoring_files_helps(case, f"{seen}, and {casts[0]}")
    return Explanation(f"{seen}, and {casts[0]}", None)


def _in_steps(pixels: Pixels, rescale: float, bits: int, levels: np.ndarray) -> np.ndarray:
    """Rescaled and normalised, with every constant and every result rounded."""
    rounded = partial(keeping_bits, bits=bits)
    deviation = rescale / pixels.level
    centred = rounded(rounded(rounded(levels) * np.float32(rescale)) - rounded(-pixels.black * deviation))
    return rounded(centred / rounded(deviation))


def _at_the_end(pixels: Pixels, _: float, bits: int, levels: np.ndarray) -> np.ndarray:
    return keeping_bits(levels * pixels.level + pixels.black, bits)


def _takes_only(values: np.ndarray, table: np.ndarray) -> bool:
    """Empty tiles are zero after normalisation."""
    return all(np.isin(channel, [*known, 0]).all() for channel, known in zip(sample(values)[0], table, strict=True))


@hidden_cast.test(Stage.PROCESSOR, prototype=_PLACE, given=comparable_pixels, refines=("normalization",))
def _in_the_processor(case: Case, pixels: Pixels) -> Explanation | None:
    """Llama 4's works in 16 bits."""
    rescale = case.reference_files.preprocessor_config.get("rescale_factor") or 1 / 255
    sides = {"reference": (pixels.reference, pixels.candidate), "candidate": (pixels.candidate, pixels.reference)}
    for side, (coarse, fine) in sides.items():
        for name, bits in HALF_TYPES.items():
            if [np.array_equal(keeping_bits(few, bits), few) for few in map(sample, (coarse, fine))] != [True, False]:
                continue
            levels = (planes(fine) - pixels.black) / pixels.level
            levels = np.where(np.abs(levels - np.rint(levels)) < 0.01, np.rint(levels), levels)
            for how, normalize in (("rounds its pixels to", _at_the_end), ("rescales and normalises in", _in_steps)):
                redo = partial(normalize, pixels, rescale, bits)
                redone = (redo(levels) * planes(fine).any(axis=1, keepdims=True)).reshape(fine.shape)
                evidence = f"the {side} {how} {name}, and the other side does not"
                # The rounding of two resizes may be larger than this error. All values must then be this way's own.
                if pixels.agree(redone, coarse) and (
                    _takes_only(coarse, redo(np.arange(256, dtype=np.float32)))
                    or pixels.gap(redone, coarse).rms < pixels.error.rms / 5
                ):
                    return pixels.account(evidence, redone, coarse)
    return None
