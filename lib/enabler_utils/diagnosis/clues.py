"""Where an error of unknown cause lies, what it looks like, and how the two folders differ."""

from dataclasses import dataclass, field, replace

import numpy as np

from enabler_utils.core.words import counted
from enabler_utils.diagnosis.case import Case, if_testable
from enabler_utils.diagnosis.graphs import graph_changes
from enabler_utils.diagnosis.patterns.copies import in_another_number
from enabler_utils.diagnosis.patterns.fit import Fit, Samples
from enabler_utils.diagnosis.patterns.in_pictures import Pictures
from enabler_utils.diagnosis.patterns.in_rows import DIFFUSE, how_rows_differ, noise_of, which_columns, wrong_columns
from enabler_utils.diagnosis.pixels.measure import ROUNDING_RMS, normalization_of
from enabler_utils.diagnosis.pixels.panes import panes_of
from enabler_utils.diagnosis.pixels.replay import RESIZE_FILTER, other_filter
from enabler_utils.diagnosis.prompts import wrong_prompts
from enabler_utils.diagnosis.rows import Rows, failed_keys, rows_of, which_rows
from enabler_utils.diagnosis.settings import changed_settings, describe_changes
from enabler_utils.runners.traces.assembly import INPUTS_EMBEDS, PIXELS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.stages.logits import HIDDEN_STATES, VALUES

_CONFIGURATION = ("config.json", "preprocessor_config.json", "processor_config.json", "generation_config.json")
_TOP_IDS, _TOP_VALUES = "logits/top_ids", "logits/top_values"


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
    return found + _in_files(case)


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
    pictures, also = Pictures(in_levels(reference), in_levels(candidate), noun), {}
    if not pictures.reference or pictures.peak < 0.01:  # the error lies where no picture shows it
        return None
    if not pictures.how.in_noise and (other := if_testable(other_filter, case)):
        refiltered = Pictures(in_levels(other[1]), pictures.candidate, noun)
        if refiltered.peak >= 0.01 and (refiltered.how.in_noise or refiltered.equal > pictures.equal + 0.2):
            pictures, also = refiltered, {RESIZE_FILTER: other[0]}
    return Sighting(f"with {RESIZE_FILTER} undone, " * bool(also) + pictures.where, pictures.how, also)


def _lined_up(case: Case, key: str) -> Rows | None:
    pair, rows = case.pair, rows_of(case, key)
    if key == VALUES and rows and rows.reference.shape[1] < pair.reference.vocabulary:
        # Of a large vocabulary, only the best logits are stored as they are.
        best = Rows(_TOP_VALUES, *pair.by_step(_TOP_VALUES), case.limit)
        return best if np.array_equal(*pair.by_step(_TOP_IDS)) and best.wrong.any() else rows
    return rows


def _in_rows(case: Case, key: str) -> Sighting | None:
    if (rows := _lined_up(case, key)) is None:
        theirs, ours = case.pair.get(key)
        shared = in_another_number(theirs, ours, noise_of(theirs, case.limit)) if theirs.dtype.kind == "f" else None
        return Sighting("", shared) if shared else None
    if not rows.wrong.any():
        return None
    theirs, ours = (side.reshape(len(side), -1) for side in (rows.reference, rows.candidate))
    noise = noise_of(theirs, case.limit)
    columns = wrong_columns(theirs[rows.wrong], ours[rows.wrong], noise)
    where = f"the error lies in {which_rows(case, rows)}{which_columns(columns)}"
    if fainter := int((~rows.wrong & (rows.errors > case.limit)).sum()):
        where += (
            f", and far more faintly in {counted(fainter, 'other')}, from row {np.argmax(rows.errors > case.limit)} on"
        )
    samples, known = Samples(theirs, ours, noise), _known_rows(case, key)
    how = how_rows_differ(samples, rows.wrong, columns, known)
    # Decode steps get their inputs from other code than the prompt does.
    prompt = slice(rows.prompt_rows)
    if (
        how.pattern == DIFFUSE
        and case.result.stage is Stage.LM_INPUTS
        and 0 < rows.wrong[prompt].sum() < rows.wrong.sum()
    ):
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


def _in_files(case: Case) -> list[str]:
    theirs, ours = case.reference_files, case.candidate_files
    if theirs.folder == ours.folder or not theirs.ir_parts:
        return []
    found = [str(change) for change in graph_changes(case)]
    for name in _CONFIGURATION:
        if changes := changed_settings(theirs.json(name), ours.json(name)):
            found.append(describe_changes(name, changes))
    return found + ["the chat templates differ"] * (theirs.chat_template != ours.chat_template)
