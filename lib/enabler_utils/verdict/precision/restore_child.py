"""The child process that writes a copy of an export with its original weights put back."""

import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
import openvino as ov

from enabler_utils.core.links import link
from enabler_utils.core.storage import write_record
from enabler_utils.models.files import ModelFiles
from enabler_utils.verdict.precision.originals import Original, originals_by_size
from enabler_utils.verdict.precision.restoration import MARKER, PROOF, Doubt, Unproven
from enabler_utils.verdict.precision.stored import Stored, compressed_constants

_DATA_AWARE = ("awq", "scale_estimation", "gptq", "lora_correction")
_SMALLEST_WEIGHT = 256  # elements
_RESEMBLES = 0.7  # relative error; unrelated weights are 1.4 apart


def restore(source: Path, places: list[Path], folder: Path) -> None:
    restored, unproven = 0, []
    for part, path in ModelFiles(source).ir_parts.items():
        model = ov.Core().read_model(path)
        methods, before = _data_aware_methods(model), restored
        with np.errstate(all="ignore"):
            for stored in compressed_constants(model):
                if not isinstance(stored, Stored):
                    unproven += _not_understood(part, stored)
                elif original := _original_of(stored, places):
                    _put_back(stored, original)
                    restored += 1
                else:
                    unproven.append(_explain(part, stored, places, methods))
        if restored > before:
            ov.save_model(model, folder / path.name, compress_to_fp16=False)
    for path in source.iterdir():
        if path.is_file() and path.name not in (MARKER, PROOF) and not (folder / path.name).exists():
            link(path, folder / path.name)
    write_record(folder / PROOF, {"restored": restored, "unproven": [asdict(weight) for weight in unproven]})


def _data_aware_methods(model: ov.Model) -> list[str]:
    paths = {method: ["nncf", "weight_compression", method] for method in _DATA_AWARE}
    return [m for m, path in paths.items() if model.has_rt_info(path) and model.get_rt_info(path).astype(str) == "True"]


def _namesakes(stored: Stored, candidates: list[Original]) -> list[Original]:
    return [original for original in candidates if original.users & stored.users]


def _original_of(stored: Stored, places: list[Path]) -> Original | None:
    """Values decide. Names only choose among small constants that round to the same."""
    for place in places:
        candidates = originals_by_size(place)[stored.size]
        for group in (_namesakes(stored, candidates), candidates):
            if fitting := [original for original in group if stored.rounds(original)]:
                return min(fitting, key=stored.distance) if len(fitting) > 1 else fitting[0]
    return None


def _put_back(stored: Stored, original: Original) -> None:
    output = stored.result.output(0)
    constant = ov.op.Constant(np.array(original.values()).reshape(tuple(output.get_shape())))
    constant.set_friendly_name(stored.name)
    is_f32 = output.get_element_type() == ov.Type.f32
    output.replace((constant if is_f32 else ov.opset13.convert(constant, output.get_element_type())).output(0))


def _not_understood(part: str, constant: ov.Node) -> list[Unproven]:
    if math.prod(constant.get_output_shape(0)) < _SMALLEST_WEIGHT:
        return []
    detail = f"is stored as {constant.get_element_type().get_type_name()} in a form that cannot be checked"
    return [Unproven(part, constant.get_friendly_name(), Doubt.METHOD, detail)]


def _explain(part: str, stored: Stored, places: list[Path], methods: list[str]) -> Unproven:
    def because(doubt: Doubt, detail: str) -> Unproven:
        return Unproven(part, stored.name, doubt, detail)

    candidates = [original for place in places for original in originals_by_size(place)[stored.size]]
    if methods:
        return because(Doubt.METHOD, f"was fitted to data ({', '.join(methods)}), and not just rounded")
    if stored.size < _SMALLEST_WEIGHT and not _namesakes(stored, candidates):
        return because(Doubt.SMALL, "is a small constant without an original")
    if not candidates:
        return because(Doubt.ABSENT, f"has no original with {stored.size} values")
    nearest = min(_namesakes(stored, candidates) or candidates, key=stored.distance)
    if (distance := stored.distance(nearest)) > _RESEMBLES and not nearest.users & stored.users:
        return because(Doubt.FOREIGN, f"resembles none of the {len(candidates)} originals of its size")
    excess = np.max([stored.excess(rows, values) for rows, values in stored.chunks(nearest)])
    detail = f"is up to {excess:.3g} times as far from {nearest.name} as rounding allows (error {distance:.1e})"
    return because(Doubt.ALTERED, detail)
