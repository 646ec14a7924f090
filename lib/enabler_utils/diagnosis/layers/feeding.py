"""One replay in which cuts are held against the reference's tensors, and some are replaced by them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from enabler_utils.diagnosis.layers.messages import Cut, Tensor
from enabler_utils.runners.traces import streams as stored
from enabler_utils.runners.traces.calls import jittered
from enabler_utils.runners.traces.logits import sketch
from enabler_utils.runners.traces.streams import INPUT, MASK, OUTPUT, RESULT, Point, Streams, mask_rows
from enabler_utils.verdict.measures import row_errors

Visit = Callable[[Tensor, np.ndarray], np.ndarray]  # sees a tensor, and returns what goes on in its place
Run = Callable[[Visit], None]  # makes all the calls
Errors = dict[Cut, np.ndarray]  # of each row
_DIRECTIONS = 16


def as_stored(point: Point, values: np.ndarray) -> np.ndarray:
    """Masks and logits are too large to keep whole."""
    if point == Point("logits", RESULT):
        return sketch(values.reshape(-1, values.shape[-1]))
    return mask_rows(values) if point.side == MASK else values


class Fed(NamedTuple):
    """For the cuts that have the reference's size."""

    errors: Errors
    drifts: dict[Cut, np.ndarray]  # each row's relative difference in a few dimensions, to tell two replays apart
    misfed: set[Cut]  # those that were fed, and then turned out to have another size
    chosen: dict[Cut, Path]  # which of its module's tensors each was held against


@dataclass
class _Reading:
    """How far one cut has come through the reference's values."""

    choices: list[Path]
    at: int = 0
    errors: list[np.ndarray] = field(default_factory=list)
    drifts: list[np.ndarray] = field(default_factory=list)

    def next_like(self, values: np.ndarray) -> np.ndarray | None:
        """Of a module's several tensors, the one that is nearest at the first call."""
        self.choices = [path for path in self.choices if stored.length(path) >= self.at + values.size]
        rows = values.reshape(-1, values.shape[-1])
        found = [(stored.read(path, self.at, values.size).reshape(rows.shape), path) for path in self.choices]
        if not found:
            return None
        errors, wanted, path = min(((row_errors(a, rows), a, path) for a, path in found), key=lambda one: one[0].mean())
        self.choices, self.at = [path], self.at + values.size
        self.errors.append(errors)
        directions = np.random.default_rng(0).standard_normal((rows.shape[1], _DIRECTIONS), np.float32)
        with np.errstate(all="ignore"):
            drift = (rows - wanted) @ directions
            self.drifts.append(np.nan_to_num(drift * (errors / np.linalg.norm(drift, axis=1))[:, None]))
        return wanted.reshape(values.shape)

    @property
    def fits(self) -> bool:
        return bool(self.errors and self.choices) and self.at == stored.length(self.choices[0])


def feed(run: Run, cuts: Sequence[Cut], streams: Streams, fed: Collection[Cut], jitter: bool) -> Fed:
    """With `jitter`, what is fed moves in its last bit."""
    readings = {cut.tensor: (cut, _Reading(streams.at(cut.point))) for cut in cuts}
    replaced = {cut for cut in fed if cut.point.side not in (MASK, RESULT)}

    def visit(tensor: Tensor, values: np.ndarray) -> np.ndarray:
        if tensor not in readings or not values.size:
            return values
        cut, reading = readings[tensor]
        wanted = reading.next_like(as_stored(cut.point, values))
        if wanted is None or cut not in replaced:
            return values
        return jittered(wanted, seed=1) if jitter else wanted

    run(visit)
    fitting = {cut: reading for cut, reading in readings.values() if reading.fits}
    return Fed(
        {cut: np.concatenate(reading.errors) for cut, reading in fitting.items()},
        {cut: np.concatenate(reading.drifts) for cut, reading in fitting.items()},
        misfed={cut for cut, reading in readings.values() if reading.errors and cut in replaced and not reading.fits},
        chosen={cut: reading.choices[0] for cut, reading in fitting.items()},
    )


def capture(run: Run, cuts: Sequence[Cut], streams: Streams) -> tuple[np.ndarray, np.ndarray] | None:
    """The reference's rows and the graph's at a module's output, with only inputs fed."""
    seen: dict[Tensor, list[np.ndarray]] = {cut.tensor: [] for cut in cuts if cut.point.side == OUTPUT}

    def keeping(visit: Visit) -> None:
        def keep(tensor: Tensor, values: np.ndarray) -> np.ndarray:
            seen.get(tensor, []).append(values.reshape(-1, values.shape[-1]).copy())
            return visit(tensor, values)

        run(keep)

    errors = feed(keeping, cuts, streams, [cut for cut in cuts if cut.point.side == INPUT], jitter=False).errors
    if not (outputs := [cut for cut in errors if cut.tensor in seen]):
        return None
    # The last is what the next module gets, unless it is unlike the reference's altogether.
    best = max(outputs, key=lambda cut: (errors[cut].mean() < 1, cut.tensor))
    ours = np.concatenate(seen[best.tensor])
    theirs = _Reading(streams.at(best.point)).next_like(ours)
    return None if theirs is None else (theirs, ours)
