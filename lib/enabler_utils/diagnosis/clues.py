"""Where an unexplained error lies, and how the two folders differ."""

import numpy as np

from enabler_utils.comparison.stages.lm_inputs import POSITIONS, comparable_positions
from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.graphs import graph_changes
from enabler_utils.diagnosis.pixels.measure import ROUNDING_PEAK, comparable_pixels, likeness, planes
from enabler_utils.diagnosis.pixels.replay import reference_replay
from enabler_utils.diagnosis.prompts import wrong_prompts
from enabler_utils.diagnosis.rows import which_rows, wrong_rows
from enabler_utils.diagnosis.settings import changed_settings, describe_changes

_CONFIGURATION = ("config.json", "preprocessor_config.json", "processor_config.json", "generation_config.json")


def clues(case: Case) -> list[str]:
    found = [f"Also, {check.detail}" for check in case.failed[1:3]]
    if prompts := wrong_prompts(case):
        found.append(f"The prompts differ {prompts}")
    found += [*_in_pixels(case), *_in_rows(case), *_in_positions(case), *_in_files(case)]
    return [sentence[0].upper() + sentence[1:] for sentence in found]


def _in_pixels(case: Case) -> list[str]:
    if (pixels := comparable_pixels(case)) is None:
        return []
    levels = planes(pixels.candidate - pixels.reference) / pixels.level
    wrong = np.abs(levels) > ROUNDING_PEAK
    means = ", ".join(f"{mean:+.1f}" for mean in levels.mean(axis=(0, 2)))
    found = [
        f"{wrong.mean():.1%} of the values, in {wrong.any(axis=(1, 2)).sum()} of {len(wrong)} tiles or patches, are "
        f"off by more than rounding; the mean errors of red, green and blue are {means} levels, and the correlation "
        f"is {likeness(pixels.reference, pixels.candidate):.4f}"
    ]
    if reference_replay(case) is None:
        found.append("no replay gives the reference's own pixels, so filters and sizes could not be tested")
    return found


def _in_rows(case: Case) -> list[str]:
    found = []
    for rows in wrong_rows(case)[:2]:
        theirs, ours = (np.linalg.norm(side[rows.wrong], axis=1) for side in (rows.reference, rows.candidate))
        found.append(
            f"the error starts at row {np.argmax(rows.errors > case.limit)} and lies mostly in "
            f"{which_rows(case, rows)}, whose norms are {np.min(ours / theirs):.3g} to {np.max(ours / theirs):.3g} "
            "times the reference's"
        )
    return found


def _in_positions(case: Case) -> list[str]:
    if not case.fails(POSITIONS) or not case.pair.is_per_token(POSITIONS):
        return []
    theirs, ours = comparable_positions(case.pair)
    if theirs.shape != ours.shape:
        return []
    return [f"the positions are off by {np.unique(ours - theirs)[:8].tolist()}"]


def _in_files(case: Case) -> list[str]:
    theirs, ours = case.reference_files, case.candidate_files
    if theirs.folder == ours.folder or not theirs.ir_parts:
        return []
    found = [str(change) for change in graph_changes(case)]
    for name in _CONFIGURATION:
        if changes := changed_settings(theirs.json(name), ours.json(name)):
            found.append(describe_changes(name, changes))
    return found + ["the chat templates differ"] * (theirs.chat_template != ours.chat_template)
