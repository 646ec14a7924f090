"""Finds the rule for positions with several axes, by asking the model's own code without its weights."""

import inspect
import traceback
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from enabler_utils.blocks.prompts import define_positions
from enabler_utils.families.fitting.observer import QUESTION, Seen
from enabler_utils.families.fitting.recording import Recording, black
from enabler_utils.probes.probe import Message


def write_grid(recording: Recording) -> str | None:
    """The one whose lines hold the tokens of every size, maybe with one more token after each line."""
    runs, draft, name = recording.taken, recording.draft, recording.name("grid")
    for patch, merge, more in product(recording.patches, (*recording.merges, None), ("", " + 1")):
        unit = " * ".join(draft.catalogue.read(one) for one in (patch, merge) if one)
        first = f"view, side = {recording.name('views')}(shown, settings)[0], {unit}"
        draft.define(name, "Grid", first, f"return Grid(view.height // side, view.width // side{more})")
        grids = list(map(draft.function(name), (run.shown for run in runs)))
        if not any(isinstance(grid, Exception) for grid in grids):
            rests = {run.shown.tokens - grid.rows * grid.columns for run, grid in zip(runs, grids, strict=True)}
            if rests in ({0}, {2}):  # a marker at each end may be a placeholder too
                return name
    draft.sources.pop(name, None)
    return None


def rope_index(recording: Recording, seen: Seen) -> np.ndarray | None:
    """[axes, tokens], or None where the model cannot be asked. One without such a method counts its tokens."""
    try:
        if not (method := recording.observer.rope_index):
            return np.arange(len(seen.ids))[None]
        given = seen.inputs | {"second_per_grids": seen.inputs.get("video_second_per_grid")}  # as Qwen-Omni renames it
        named = {name: one for name, one in given.items() if name in inspect.signature(method).parameters}
        return np.asarray(method(**named)[0][:, 0].long())
    except Exception:  # a model's code may need what only its weights or its forward pass give
        traceback.print_exc()
        return None


def write_positions(recording: Recording, axes: int, placeholder_ids: list[int]) -> str:
    """`axes` is -1 where the export does not say."""
    draft, counting = recording.draft, "[list(range(len(kinds)))] * {}".format
    fitting = (run for run in recording.taken if run.shown.picture.height > 1.3 * run.shown.picture.width > 40)
    runs = [min(fitting, key=lambda run: abs(run.shown.tokens - 40), default=recording.taken[0]), recording.taken[1]]
    pictures = [recording.medium(run.shown, black(run.shown)) for run in runs]
    seen = recording.observer.ask(Message("user", [pictures[0], "Bravo", pictures[1], QUESTION]))
    wanted, kinds = rope_index(recording, seen), [int(one in placeholder_ids) for one in seen.ids]
    axes = max(axes, 3 if wanted is None else len(wanted))
    if wanted is not None and (wanted == np.arange(len(kinds))).all():
        return define_positions(draft, f"return {counting(axes)}")
    if grid := write_grid(recording):
        grids: list[Any] = [draft.function(grid)(replace(run.shown, number=at)) for at, run in enumerate(runs)]
        margin = (runs[0].shown.tokens - grids[0].rows * grids[0].columns) // 2
        for rule in ("rules.on_grid(kinds, grids, 0)", f"rules.within_pictures(kinds, grids, {margin})"):
            define_positions(draft, "return " + f"{counting(axes - 3)} + " * (axes > 3) + rule)
            if wanted is None:
                return "positions"
            if np.array_equal(draft.raw("positions")(kinds, grids, draft.settings)[-len(wanted) :], wanted):
                draft.findings.confirmed.append("The positions of a prompt with two pictures, by the model's own code.")
                return "positions"
    left = draft.unwritten("positions", "The positions, which have several axes, and follow no known rule.")
    return define_positions(draft, "if not grids:", f"    return {counting(axes)}", left)
