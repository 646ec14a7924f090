"""A picture or a video is given the grid of another."""

from dataclasses import replace
from itertools import permutations

import numpy as np

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.diagnosis.mend import with_pictures
from enabler_utils.diagnosis.pixels.panes import fed_runs
from enabler_utils.diagnosis.rows import Rows, wrong_positions
from enabler_utils.models.video import video_token_id
from enabler_utils.runners.traces.assembly import PIXELS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import relative_error
from enabler_utils.verdict.stages.lm_inputs import POSITIONS

_IN_ORDER = "which must take the grids in the order of the media in the prompt"
_BROADER = ("chat_template", "image_markers", "whitespace", "tile_metadata", "patch_positions", "window_mask")
_OF_GRIDS = ("processor/", "position", "rotary", "_pos.", "attention_mask", "window_index", "seqlens")


@hypothesis(
    "media_order",
    Stage.LM_INPUTS,
    prototype=f"`get_language_model_inputs`, {_IN_ORDER}",
    genai=f"`create_position_ids` in visual_language/qwen2vl/classes.cpp, {_IN_ORDER}. It lists the videos' grids "
    "before the images', so until then, put a video first",
    given=wrong_positions,
)
def media_order(case: Case, rows: Rows) -> Explanation | None:
    """A picture or a video is given the grid of another."""
    theirs, ours, files = rows.reference[:, -2:], rows.candidate[:, -2:], case.reference_files  # rows and columns
    tokens = {"image": files.image_token_id, "video": video_token_id(files)}
    runs = [(kind, run) for kind, token in tokens.items() for run in fed_runs(case.pair, token)]
    first_wrong = int((rows.reference != rows.candidate).any(axis=1).argmax())
    for (kind, run), (other, source) in permutations(runs if theirs.shape[1] == 2 else [], 2):
        wanted, grid = (theirs[one] - theirs[one.start] for one in (run, source))
        given = (ours[run] - ours[run.start])[: len(grid)]
        if run.start <= first_wrong <= run.stop and np.array_equal(given, grid[: len(given)]):
            sizes = ["{} rows by {} columns".format(*(cells.max(axis=0) + 1)) for cells in (wanted, grid)]
            if sizes[0] != sizes[1] or (len(wanted) != len(grid) and first_wrong >= run.start + len(given)):
                at, source_at = (case.pair.first_position + one.start for one in (run, source))
                return Explanation(
                    f"the tokens of the {kind} at position {at} ({sizes[0]}) get the grid of the {other} at "
                    f"{source_at} ({sizes[1]})",
                    None,
                )
    return None


def _what_grids_decide(case: Case) -> list[str]:
    """The tensors that failed, if they hold nothing of what the pictures show."""
    pair = case.pair
    if case.result.stage in (Stage.TOKENS, Stage.PLACEMENT):
        theirs, ours = (ids.tolist() for ids in pair.get(PROMPT_IDS)) if pair.has(PROMPT_IDS) else ([], [])
        return [PROMPT_IDS] if theirs != ours and sorted(theirs) == sorted(ours) else []
    keys = [check.name for check in case.failed if pair.has(check.name) and ".out." not in check.name]
    return [] if PIXELS in keys or POSITIONS in keys else [k for k in keys if any(word in k for word in _OF_GRIDS)]


@media_order.test(
    *(Stage.TOKENS, Stage.PROCESSOR, Stage.VISION, Stage.PLACEMENT),
    prototype=f"`normalize_prompt`, or whatever else lays the pictures out, {_IN_ORDER}",
    given=_what_grids_decide,
    refines=(*_BROADER, "row_order"),
)
def _grids_of_other_pictures(case: Case, keys: list[str]) -> Explanation | None:
    """Then the candidate has what the reference makes of the pictures in another order."""
    pair = case.pair
    pictures = pair.probe.pictures_in_context(pair.index)
    orders = dict.fromkeys(map(tuple, (pictures[::-1], pictures[1:] + pictures[:1], pictures[-1:] + pictures[:-1])))
    for order in orders if keys else ():
        if (sizes := [one.size for one in order]) == [one.size for one in pictures]:
            continue
        others = {one: one for one in pair.probe.pictures} | dict(zip(pictures, order, strict=True))
        probe = replace(with_pictures(pair.probe, others.__getitem__), name=f"{pair.probe.name}, reordered")
        if (trace := case.run(case.reference, probe, pair.reference_trace)).failure:
            continue
        again = replace(pair, reference_trace=trace)
        if all(again.has(key) and relative_error(*again.get(key)) <= case.limit * (key != PROMPT_IDS) for key in keys):
            theirs, ours = (", ".join(f"{w}x{h}" for w, h in one) for one in ([p.size for p in pictures], sizes))
            return Explanation(
                f"each picture is given another's grid: the pictures are {theirs}, and the candidate's {keys[0]} is "
                f"what the reference makes of {ours}"
            )
    return None
