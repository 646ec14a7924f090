"""Numbers that passed through 16 bits in a model that should have none."""

from functools import partial
from itertools import product

import numpy as np

from enabler_utils.core.words import counted
from enabler_utils.diagnosis.case import IN_A_GRAPH, Case, Explanation
from enabler_utils.diagnosis.graphs import VALUE_ROLES, graph_changes
from enabler_utils.diagnosis.hypothesis import hypothesis
from enabler_utils.diagnosis.patterns.curves import HALF_TYPES, keeping_bits
from enabler_utils.diagnosis.pixels.measure import Pixels, comparable_pixels, content, planes, sample
from enabler_utils.diagnosis.rows import Rows, undoes_rows, which_rows, wrong_rows
from enabler_utils.models.declarations import inspect_ir
from enabler_utils.runners.traces.turn import Stage, stage_of_part

_FP16_MAX = float(np.finfo(np.float16).max)
_EXPORT = "the export: load the checkpoint in float32, and look for a cast in the model's code or export patch"
_PLACE = "`normalize`, which must work in the same number type as the reference's processor"
_RANGE = "the precision of that sub-model: keep it in f32 or bf16, or set ACTIVATIONS_SCALE_FACTOR for it"


def _rounded_to(wanted: np.ndarray | None, found: np.ndarray | None) -> str | None:
    """The type that holds every found value exactly, each within a step of the wanted one."""
    if wanted is None or found is None or wanted.shape != found.shape:
        return None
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


@hypothesis(*IN_A_GRAPH, prototype=f"a cast in `embed` or `merge`, or {_EXPORT}", genai=_EXPORT)
@undoes_rows
def hidden_cast(case: Case, rows: Rows) -> tuple[np.ndarray, str] | None:
    """Pixels, values or weights passed through bf16 or fp16 on one side."""
    name = _rounded_to(rows.reference[rows.wrong], rows.candidate[rows.wrong])
    evidence = f"in {which_rows(case, rows)}, the values are the reference's, rounded to {name}"
    return (np.where(rows.wrong[:, None], rows.reference, rows.candidate), evidence) if name else None


@hidden_cast.test(*IN_A_GRAPH, refines=(*VALUE_ROLES, "decode_embedding"), costly=True)
def _in_the_graph(case: Case) -> Explanation | None:
    casts = [cast for target in HALF_TYPES for cast in _narrowing_casts(case, target)]
    if not case.reference_files.ir_parts:  # no other export to go back to, so the size of the error must fit
        error = max(check.error or np.inf for check in case.failed)
        if not casts or error >= 16 / 2 ** HALF_TYPES["bf16"] or case.is_compressed:
            return None
        return Explanation(f"{casts[0]}, and the error of {error:.1e} has the size of that rounding", None)
    for change in (changes := graph_changes(case)):
        names = [_rounded_to(change.reference.values(a), change.candidate.values(b)) for a, b in change.constants]
        if names and all(names):
            casts.append(f"{change.file} holds {counted(len(names), 'f32 constant')} with values rounded to {names[0]}")
        elif change.removed or any(node.kind != "Convert" for node in change.added):
            return None
    return case.if_restoring_files_helps(casts[0]) if changes and casts else None


@hypothesis(*IN_A_GRAPH, prototype=_RANGE, refines=("hidden_cast",))
def fp16_overflow(case: Case) -> Explanation | None:
    """Values past fp16's limit of 65,504 are lost, or become Inf or NaN."""
    if not (failed := wrong_rows(case)):
        return None
    rows = failed[0]
    peak, broken = float(np.abs(rows.reference).max()), ~np.isfinite(rows.candidate)
    past = np.abs(rows.reference) > _FP16_MAX
    if past.any() and np.array_equal(past, broken | (np.abs(rows.candidate) == _FP16_MAX)):
        lost = "exactly those past fp16's limit of 65504 are lost"
        return Explanation(f"the values of {rows.name} reach {peak:.3g}, and {lost}", None)
    if not broken.any() or not (casts := _narrowing_casts(case, "f16")):
        return None
    seen = f"there is Inf or NaN in {counted(broken.sum(), 'value')} of {rows.name}; the reference reaches {peak:.3g}"
    seen += f", and {casts[0]}"
    return case.if_restoring_files_helps(seen) if case.reference_files.ir_parts else Explanation(seen, None)


@hidden_cast.test(Stage.PROCESSOR, prototype=_PLACE, given=comparable_pixels, refines=("normalization",))
def _in_the_processor(case: Case, pixels: Pixels) -> Explanation | None:
    """Llama 4's works in 16 bits."""
    rescale = np.float32(case.reference_files.preprocessor_config.get("rescale_factor") or 1 / 255)
    mean, deviation = -pixels.black * rescale / pixels.level, rescale / pixels.level

    def redone(levels: np.ndarray, bits: int, in_steps: bool) -> np.ndarray:
        """With every constant and every result rounded, or only the last."""
        step = partial(keeping_bits, bits=bits if in_steps else 53)
        return keeping_bits(step(step(step(levels) * rescale) - step(mean)) / step(deviation), bits)

    sides = {"reference": (pixels.reference, pixels.candidate), "candidate": (pixels.candidate, pixels.reference)}
    for (side, (coarse, fine)), (name, bits), in_steps in product(sides.items(), HALF_TYPES.items(), (False, True)):
        if [np.array_equal(keeping_bits(few, bits), few) for few in map(sample, (coarse, fine))] != [True, False]:
            continue
        levels = planes(pixels.levels(fine))
        levels = np.where(np.abs(levels - np.rint(levels)) < 0.01, np.rint(levels), levels)
        again = redone(levels, bits, in_steps).reshape(fine.shape) * content(fine)
        # The rounding of two resizes may be larger than this error. All values must then be this way's own.
        table = zip(sample(coarse)[0], redone(np.arange(256, dtype=np.float32), bits, in_steps), strict=True)
        has_own_values = all(np.isin(channel, [*known, 0]).all() for channel, known in table)
        if pixels.agree(again, coarse) and (has_own_values or pixels.gap(again, coarse).rms < pixels.error.rms / 5):
            how = "rescales and normalises in" if in_steps else "rounds its pixels to"
            return pixels.account(f"the {side} {how} {name}, and the other side does not", again, coarse)
    return None
