"""A sub-model attends to padding, although its mask marks it."""

import numpy as np
import openvino as ov

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.runners.runner import STRICT
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import relative_error

_MASK = "key_padding_mask"
_EXPORT = f"the export, which must trace {_MASK} as a boolean"


@hypothesis("padding_attended", Stage.VISION, prototype=_EXPORT, costly=True)
def padding_attended(case: Case) -> Explanation | None:
    """PyTorch hides the keys that a boolean mask marks, but adds a float mask to the scores."""
    if not case.fails(IMAGE_EMBEDS) or not case.pair.has(IMAGE_EMBEDS):
        return None
    part, _, output = case.pair.candidate.origins[IMAGE_EMBEDS].label.split(".", 2)
    calls = [call.inputs for call in case.pair.candidate.calls if call.part == part and f"in.{_MASK}" in call.tensors]
    if not any(inputs[_MASK].any() for inputs in calls):
        return None
    model = ov.compile_model(case.candidate_files.ir_parts[part], "CPU", STRICT)
    if not model.input(_MASK).element_type.is_real():
        return None
    hidden = [model(inputs | {_MASK: np.where(inputs[_MASK], -np.inf, 0)})[output] for inputs in calls]
    again = np.concatenate([rows.reshape(-1, rows.shape[-1]) for rows in hidden])
    wanted, found = (rows[-len(again) :] for rows in case.pair.get(IMAGE_EMBEDS))  # what this turn encoded
    if not case.removes(relative_error(wanted, found), left := relative_error(wanted, again)):
        return None
    return Explanation(
        f"the {part} takes {_MASK} as floats, so a 1 raises the score of a padded patch and does not hide it; with "
        f"-inf in its place, the error is {left:.1e}",
        left,
    )
