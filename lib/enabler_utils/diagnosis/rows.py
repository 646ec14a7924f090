"""The float tensors that a stage failed on, as rows, and the ways in which rows are fitted to each other."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps

import numpy as np

from enabler_utils.core.words import counted, some_of
from enabler_utils.diagnosis.case import Case, Explanation, Untestable, once_per_case
from enabler_utils.diagnosis.hypothesis import Test
from enabler_utils.diagnosis.patterns.fit import spans
from enabler_utils.runners.traces.assembly import INPUTS_EMBEDS, PIXELS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import relative_error, row_errors
from enabler_utils.verdict.stages.lm_inputs import POSITIONS, comparable_positions
from enabler_utils.verdict.stages.logits import HIDDEN_STATES, VALUES

TOP_VALUES = "logits/top_values"
_NAMES = {VALUES: "logits", HIDDEN_STATES: "hidden states", TOP_VALUES: "the best logits"}
_CHECKED_AS = {"logits/logits": VALUES, f"{HIDDEN_STATES} state": HIDDEN_STATES}


@dataclass(frozen=True)
class Rows:
    key: str
    reference: np.ndarray
    candidate: np.ndarray
    limit: float
    decode_rows: int = 0  # the last ones, in a tensor with a row for each token

    @property
    def name(self) -> str:
        return _NAMES.get(self.key, self.key.split("/", 1)[1])

    @property
    def prompt_rows(self) -> int:
        return len(self.reference) - self.decode_rows

    @cached_property
    def errors(self) -> np.ndarray:
        return row_errors(self.reference, self.candidate)

    @cached_property
    def wrong(self) -> np.ndarray:
        """Rows past the tolerance, without those that hold only noise beside a far larger error."""
        if self.reference.dtype.kind != "f":
            return self.errors > 0
        return self.errors > max(self.limit, np.nan_to_num(self.errors, posinf=0).max() / 20)


def rows_of(case: Case, key: str) -> Rows | None:
    """None unless both sides have the tensor in one shape."""
    pair = case.pair
    if not pair.has(key):
        return None
    is_lined_up = key == POSITIONS and pair.same_length and pair.is_per_token(key)
    reference, candidate = comparable_positions(pair) if is_lined_up else pair.as_compared(key)
    rows = Rows(key, reference, candidate, case.limit, len(pair.decode_rows[0]))
    return rows if reference.shape == candidate.shape else None


def wrong_positions(case: Case) -> Rows | None:
    """[tokens, axes], if nothing else is wrong."""
    is_comparable = case.fails_only(POSITIONS) and case.pair.has(POSITIONS) and case.pair.is_per_token(POSITIONS)
    return rows_of(case, POSITIONS) if is_comparable else None


def failed_keys(case: Case) -> list[str]:
    """The tensors of the failed checks, in the order in which they came about."""
    keys, order = [_CHECKED_AS.get(check.name, check.name) for check in case.failed], list(case.pair.reference.tensors)
    return sorted(keys, key=lambda key: order.index(key) if key in order else -1)


@once_per_case
def wrong_rows(case: Case) -> list[Rows]:
    """The float tensors at which the error begins. Empty if a check of any other kind failed too."""
    keys = failed_keys(case)
    if case.result.stage is Stage.VISION and ".out." in keys[0]:  # a second vision model inherits from the first
        keys = keys[:1]
    if not all(check.same_shape for check in case.failed if check.name in keys):
        raise Untestable("the tensors have different shapes")
    found = [rows_of(case, key) for key in keys]
    floats = [rows for rows in found if rows and rows.reference.dtype.kind == "f" and rows.reference.ndim == 2]
    return floats if len(floats) == len(found) else []


def undoes_rows(undo: Callable[[Case, Rows], tuple[np.ndarray, str] | None]) -> Test:
    """`undo` gives a tensor's repaired rows and says what it did. The test holds if each failed tensor is repaired."""

    @wraps(undo)
    def test(case: Case) -> Explanation | None:
        accounts, residual = [], 0.0
        for rows in wrong_rows(case):
            undone = undo(case, rows)
            if not undone or not case.removes(rows.errors.max(), after := relative_error(rows.reference, undone[0])):
                return None
            accounts.append(undone[1])
            residual = max(residual, after)
        evidence = f"{'; '.join(accounts[:2])}; undoing that leaves an error of {residual:.1e}"
        return Explanation(evidence, residual) if accounts else None

    return test


def which_rows(case: Case, rows: Rows) -> str:
    """Such as "the 64 image rows of inputs_embeds"."""
    count, pair = int(rows.wrong.sum()), case.pair
    some = f"{count} of {len(rows.wrong)} rows of {rows.name}"
    if rows.wrong.all():
        return f"{some_of(count, count, 'row')} of {rows.name}"
    if rows.key in (INPUTS_EMBEDS, HIDDEN_STATES) and pair.has(PROMPT_IDS):
        ids = pair.reference.tensors[PROMPT_IDS][pair.first_position :]
        in_prompt = np.arange(len(rows.wrong)) < len(ids)
        is_image = np.isin(np.arange(len(rows.wrong)), np.flatnonzero(ids == pair.files.image_token_id))
        groups = {"image": is_image, "text": ~is_image, "prompt": in_prompt, "generated": ~in_prompt}
        for name, group in (groups | {"prompt text": in_prompt & ~is_image}).items():
            if np.array_equal(group, rows.wrong):
                return f"the {counted(count, f'{name} row')} of {rows.name}"
    tiles = len(pixels) if (pixels := pair.reference.tensors.get(PIXELS)) is not None and pixels.ndim == 4 else 1
    if case.result.stage is Stage.VISION and 1 < tiles < len(rows.wrong) and len(rows.wrong) % tiles == 0:
        by_tile = rows.wrong.reshape(tiles, -1)
        if (by_tile == by_tile[:, :1]).all():
            return f"the {count} rows of {rows.name} that come from tile {spans(np.flatnonzero(by_tile[:, 0]))}"
        if (by_tile == by_tile[0]).all():
            return f"{some} (in each tile, {spans(np.flatnonzero(by_tile[0]))})"
    return f"{some} ({spans(np.flatnonzero(rows.wrong))})"
