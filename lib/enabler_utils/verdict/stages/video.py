"""What a video adds to the stages: its own placeholders, and proof that its frames were among the compared rows."""

import numpy as np

from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS, INPUTS_EMBEDS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.stages.placement import check_places, vision_row_at


def checks_at(stage: Stage, pair: TurnPair) -> list[Check]:
    """Where frames take the image's placeholder, the image's checks are theirs too."""
    if not pair.probe.videos_in_context(pair.index) or not pair.has(PROMPT_IDS):
        return []
    token = pair.placeholder_of_frames(pair.get(PROMPT_IDS)[0])
    if token == pair.files.image_token_id or stage not in (Stage.PROCESSOR, Stage.VISION, Stage.PLACEMENT):
        return []
    theirs, ours = (np.flatnonzero(ids == token) for ids in pair.get(PROMPT_IDS))
    if not _frames_were_seen(pair, theirs):
        detail = f"the rows of the video were not seen on their way through {pair.reference_trace.runner}"
        return [Check(f"{stage}/video", Verdict.NOT_OBSERVED, detail)]
    if stage is not Stage.PLACEMENT or (not len(ours) and pair.candidate.rows_without_ids):
        return []  # a runner may embed only the text between the media
    return [check_places("placement/video", "video", theirs, ours, pair)]


def _frames_were_seen(pair: TurnPair, places: np.ndarray) -> bool:
    """An image's rows alone could pass these stages. So each video token must hold one of the recorded rows."""
    turn = pair.reference
    if not len(places) or IMAGE_EMBEDS not in turn.tensors or INPUTS_EMBEDS not in turn.tensors:
        return False
    rows, tokens = turn.tensors[IMAGE_EMBEDS], turn.tensors[INPUTS_EMBEDS]
    fed = places[places >= turn.offset] - turn.offset  # the others were in the cache, and checked in their own turn
    return not len(fed) or (rows.shape[1] == tokens.shape[1] and bool((vision_row_at(tokens[fed], rows) >= 0).all()))
