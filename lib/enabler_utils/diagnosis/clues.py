"""Where an error of unknown cause lies, what it looks like, and how the two folders differ."""

from dataclasses import dataclass, field, replace

import numpy as np

from enabler_utils.core.words import counted
from enabler_utils.diagnosis.case import Case, if_testable
from enabler_utils.diagnosis.graphs import graph_changes
from enabler_utils.diagnosis.patterns.copies import in_another_number
from enabler_utils.diagnosis.patterns.fit import Fit, Samples, spans
from enabler_utils.diagnosis.patterns.in_pictures import Pictures
from enabler_utils.diagnosis.patterns.in_rows import DIFFUSE, how_rows_differ, noise_of, wrong_columns
from enabler_utils.diagnosis.pixels.measure import ROUNDING_RMS, normalization_of
from enabler_utils.diagnosis.pixels.panes import panes_of
from enabler_utils.diagnosis.pixels.replay import RESIZE_FILTER, other_filter
from enabler_utils.diagnosis.prompts import wrong_prompts
from enabler_utils.diagnosis.rows import TOP_VALUES, Rows, failed_keys, rows_of, which_rows
from enabler_utils.diagnosis.settings import changed_settings, describe_changes
from enabler_utils.runners.traces.assembly import INPUTS_EMBEDS, PIXELS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.stages.logits import HIDDEN_STATES, VALUES

_CONFIGURATION = ("config.json", "preprocessor_config.json", "processor_config.json", "generation_config.json")


@dataclass(frozen=True)
class Sighting:
    """Of the error in one tensor."""

    where: str
    how: Fit
    also: dict[str, str] = field(default_factory=dict)  # causes that were undone to see it, with their evidence


def sightings(case: Case) -> list[Sighting]:
    keys = [INPUTS_EMBEDS] if case.fails("placement/rows") else failed_keys(case)
    keys = keys[: 1 if case.result.stage in (Stage.VISION, Stage.LOGITS) else 2]  # the others follow from the first
    found = ((key == PIXELS and _in_pixels(case)) or _in_rows(case, key) for key in keys if case.pair.has(key))
    return [sighting for sighting in found if sighting]


def circumstances(case: Case) -> list[str]:
    found = [f"also, {check.detail}" for check in case.failed[1:3]]
    if prompts := wrong_prompts(case):
        found.append(f"the prompts differ {prompts}")
    theirs, ours = case.reference_files, case.candidate_files
    if theirs.folder == ours.folder or not theirs.ir_parts:
        return found
    found += map(str, graph_changes(case))
    changes = {name: changed_settings(theirs.json(name), ours.json(name)) for name in _CONFIGURATION}
    found += [describe_changes(name, changed) for name, changed in changes.items() if changed]
    return found + ["the chat templates differ"] * (theirs.chat_template != ours.chat_template)


def _in_pixels(case: Case) -> Sighting | None:
    pair = case.pair
    level, black = (values[:, 0] for values in normalization_of(case.reference_files))

    def in_levels(pixels: np.ndarray) -> list[np.ndarray]:
        return [(pane - black) / level for pane in panes_of(pair, pair.reference, pixels)]

    reference, candidate = pair.get(PIXELS)
    noun = "tile" if reference.ndim == 4 else "image"
    if reference.shape != candidate.shape:
        shared = in_another_number(reference, candidate, ROUNDING_RMS * level.max(), noun if noun == "tile" else "row")
        return Sighting("", shared) if shared else None
    if not (panes := in_levels(reference)) or (pictures := Pictures(panes, in_levels(candidate), noun)).peak < 0.01:
        return None  # the error lies where no picture shows it
    also = {}
    if not pictures.how.in_noise and (other := if_testable(other_filter, case)):
        refiltered = Pictures(in_levels(other.reference), pictures.candidate, noun)
        if refiltered.peak >= 0.01 and (refiltered.how.in_noise or refiltered.equal > pictures.equal + 0.2):
            pictures, also = refiltered, dict(other.undone)
    return Sighting(f"with {RESIZE_FILTER} undone, " * bool(also) + pictures.where, pictures.how, also)


def _in_rows(case: Case, key: str) -> Sighting | None:
    if (rows := rows_of(case, key)) is None:
        theirs, ours = case.pair.get(key)
        shared = in_another_number(theirs, ours, noise_of(theirs, case.limit)) if theirs.dtype.kind == "f" else None
        return Sighting("", shared) if shared else None
    if key == VALUES and rows.reference.shape[1] < case.pair.reference.vocabulary:  # only the best are stored whole
        best = Rows(TOP_VALUES, *case.pair.by_step(TOP_VALUES), case.limit)
        rows = best if np.array_equal(*case.pair.by_step("logits/top_ids")) and best.wrong.any() else rows
    if not rows.wrong.any():
        return None
    theirs, ours = (side.reshape(len(side), -1) for side in (rows.reference, rows.candidate))
    noise = noise_of(theirs, case.limit)
    columns = wrong_columns(theirs[rows.wrong], ours[rows.wrong], noise)
    where = f"the error lies in {which_rows(case, rows)}"
    if not columns.all():
        where += f", and only in {columns.sum()} of {len(columns)} columns ({spans(np.flatnonzero(columns))})"
    if fainter := int((~rows.wrong & (past := rows.errors > case.limit)).sum()):
        where += f", and far more faintly in {counted(fainter, 'other')}, from row {past.argmax()} on"
    samples, known = Samples(theirs, ours, noise), _known_rows(case, key)
    how = how_rows_differ(samples, rows.wrong, columns, known)
    prompt = slice(rows.prompt_rows)  # decode steps get their inputs from other code than the prompt does
    is_in_both = case.result.stage is Stage.LM_INPUTS and 0 < rows.wrong[prompt].sum() < rows.wrong.sum()
    if how.pattern == DIFFUSE and is_in_both:
        in_prompt = how_rows_differ(samples.within(prompt), rows.wrong[prompt], columns, known)
        if in_prompt.pattern != DIFFUSE:
            how = replace(in_prompt, words=f"in the prompt, {in_prompt.words}")
    return Sighting(where, how)


def _known_rows(case: Case, key: str) -> dict[str, np.ndarray]:
    """What else passed through the reference and could have been left in a buffer."""
    pair = case.pair
    known: dict[str, np.ndarray] = {}
    width = pair.reference.tensors[key].shape[1:]
    for index, turn in enumerate(pair.reference_trace.turns[: pair.index + 1]):
        for other in dict.fromkeys([key, *turn.names(Stage.VISION), INPUTS_EMBEDS, HIDDEN_STATES]):
            if (index, other) != (pair.index, key) and other in turn.tensors:
                name = f"the reference's {other.split('/')[1]}" + f" of turn {index + 1}" * (index < pair.index)
                known |= {name: rows} if (rows := turn.tensors[other]).shape[1:] == width else {}
    return known
