"""Other frames of a video, in another order or size, or at other times."""

import re
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import numpy as np
from num2words import num2words

from enabler_utils.diagnosis.case import Case, Explanation, Untestable, once_per_case
from enabler_utils.diagnosis.hypothesis import hypothesis
from enabler_utils.diagnosis.mend.caller import resize_frames_beforehand
from enabler_utils.diagnosis.mend.files import restore_video_settings
from enabler_utils.diagnosis.pixels.panes import Looks, fed_runs, panes_of
from enabler_utils.diagnosis.places import OF_THE_FAMILY
from enabler_utils.diagnosis.prompts import wrong_prompts
from enabler_utils.diagnosis.rows import Rows, wrong_positions
from enabler_utils.models.video import video_settings, video_token, video_token_id
from enabler_utils.runners.traces.assembly import PIXELS, PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.measures import relative_error

# Whole frames in other places also look like these.
_BROADER = ("chat_template", "image_markers", "tile_order", "pixel_layout", "size_rounding", "size_limit")
_INPUTS = "`get_language_model_inputs`"
_SAMPLING = f"`encode_videos` in {OF_THE_FAMILY}. Until then, choose the frames with VideoMetadata.frames_indices"
_TIMES = f"`normalize_prompt` in {OF_THE_FAMILY}, and the fps of the VideoMetadata that it reads"
_POSITIONS = "`create_position_ids` in visual_language/qwen2vl/classes.cpp, which must scale time by the frame rate"
_MERGING = f"`get_inputs_embeds` in {OF_THE_FAMILY}, which keeps the merger's order. Until then, put the video first"
_DEEPSTACK = "lm_inputs/deepstack_visual_embeds"
_NUMBER = r"\d+(?:[.:]\d+)*"
_ENCODING = f"`encode_frames` in {OF_THE_FAMILY}"
_of_frames = partial(hypothesis, prototype="`preprocess_frames`", genai=_ENCODING, refines=_BROADER)


@dataclass(frozen=True)
class _Fed:
    """The frames that each side's vision model got, by their number among those given."""

    looks: Looks
    theirs: list[int]
    ours: list[int]
    sizes: list[str]  # the reference's and the candidate's

    def __str__(self) -> str:
        theirs, ours = (self._listed(side) for side in (self.theirs, self.ours))
        return f"of the {len(self.looks.names)} frames given, the candidate feeds {ours}, and the reference {theirs}"

    def _listed(self, frames: list[int]) -> str:
        return "[" + " ".join(self.looks.names[frame] for frame in frames[:40]) + " ..." * bool(frames[40:]) + "]"


@once_per_case
def _fed(case: Case) -> _Fed | None:
    pair = case.pair
    if not (videos := pair.probe.videos_in_context(pair.index)) or not pair.has(PIXELS):
        return None
    looks = Looks.of(videos)
    sides = (panes_of(pair, turn) for turn in (pair.reference, pair.candidate))
    wanted, found = ([pane for pane in panes if looks.frame_of(pane) is not None] for panes in sides)
    if not wanted or not found:
        raise Untestable("the video's frames cannot be recognised in what the vision model was fed")
    theirs = [looks.frame_of(pane) or 0 for pane in wanted]
    ours = [looks.frame_of(pane, frame) or 0 for pane, frame in zip_longest(found, theirs[: len(found)])]
    sizes = [", ".join(dict.fromkeys(f"{p.shape[1]}x{p.shape[0]}" for p in side)) for side in (wanted, found)]
    return _Fed(looks, theirs, ours, sizes)


def _without_frames(case: Case, text: str, count: int) -> str:
    """The prompt without its numbers, and with one frame standing for all."""
    token = re.escape(video_token(case.reference_files) or case.reference_files.image_token or "\0")
    text = re.sub(rf"{_NUMBER}|\b{num2words(count)}(?= frames)", "0", re.sub(f"({token})+", r"\1", text))
    return re.sub(rf"(?s)(.{{0,80}}?{token}.{{0,80}}?)(\s?\1)+", r"\1", text)


def _other_frames(case: Case) -> _Fed | None:
    """If they differ, and account for all that differs in the prompts."""
    if (fed := _fed(case)) is None or fed.theirs == fed.ours:
        return None
    if case.result.stage is not Stage.TOKENS:
        return fed if case.fails(PIXELS) else None
    if (prompts := wrong_prompts(case)) is None:
        return None
    theirs, ours = prompts.texts
    return fed if _without_frames(case, theirs, len(fed.theirs)) == _without_frames(case, ours, len(fed.ours)) else None


def _is_padding(fed: _Fed) -> bool:
    """One side repeats a frame that the other does not, or drops the last, which has no partner."""
    short, long = sorted((fed.theirs, fed.ours), key=len)
    drops_last = len(long) > 2 and long[-1] == long[-2] and short == long[:-2]
    return drops_last or (list(dict.fromkeys(short)) == list(dict.fromkeys(long)) and sorted(short) != sorted(long))


@_of_frames(Stage.TOKENS, Stage.PROCESSOR, prototype="`sample_frames`", genai=_SAMPLING, given=_other_frames)
def frame_sampling(case: Case, fed: _Fed) -> Explanation | None:
    """Other frames of a video are fed."""
    if set(fed.theirs) == set(fed.ours) or _is_padding(fed):
        return None
    stored = video_settings(case.candidate_files)
    settings = [f"{name}={stored[name]}" for name in ("do_sample_frames", "fps", "num_frames") if stored.get(name)]
    said = f"set {', '.join(settings)}" if settings else "say nothing of sampling, so each side has its own default"
    return Explanation(f"{fed}. The candidate's files {said}", None)


@_of_frames(Stage.TOKENS, Stage.PROCESSOR, given=_other_frames)
def frame_padding(_: Case, fed: _Fed) -> Explanation | None:
    """The frames are filled up to whole pairs in another way."""
    return Explanation(f"the frames are filled up in another way: {fed}", None) if _is_padding(fed) else None


@_of_frames(Stage.PROCESSOR, given=_other_frames)
def frame_order(_: Case, fed: _Fed) -> Explanation | None:
    """The same frames are ordered or paired in another way."""
    evidence = f"the same frames are ordered or paired in another way: {fed}"
    return Explanation(evidence, None) if sorted(fed.theirs) == sorted(fed.ours) else None


@_of_frames(Stage.PROCESSOR, given=_fed, repairs=[restore_video_settings, resize_frames_beforehand])
def frame_size(case: Case, fed: _Fed) -> Explanation | None:
    """The same frames are fed at another size."""
    if fed.theirs != fed.ours or fed.sizes[0] == fed.sizes[1]:
        return None
    video, images = video_settings(case.reference_files), case.reference_files.preprocessor_config
    own = [f"{key}={video[key]}" for key in ("size", "max_pixels") if video.get(key) not in (None, images.get(key))]
    said = f". The model has {', '.join(own)} for video, and other settings for images" * bool(own)
    sizes = f"the candidate at {fed.sizes[1]} pixels and the reference at {fed.sizes[0]}"
    return Explanation(f"both feed the same {len(fed.ours)} frames, {sizes}{said}", None)


@_of_frames(Stage.TOKENS, prototype="`expand_video`", genai=_TIMES, given=_fed)
def video_timestamps(case: Case, fed: _Fed) -> Explanation | None:
    """The prompt has other times for the same frames."""
    if fed.theirs != fed.ours or (prompts := wrong_prompts(case)) is None:
        return None
    if len({re.sub(_NUMBER, "0", text) for text in prompts.texts}) > 1:
        return None
    numbers = zip(*(re.findall(_NUMBER, text) for text in prompts.texts), strict=True)
    if not (times := [f"{ours} against {theirs}" for theirs, ours in numbers if ours != theirs]):
        return None
    return Explanation(f"both feed the same frames, and write other times for them: {', '.join(times[:6])}")


@hypothesis(Stage.LM_INPUTS, prototype=_INPUTS, genai=_POSITIONS, given=wrong_positions)
def video_time_axis(case: Case, rows: Rows) -> Explanation | None:
    """A video's frames take other steps on the time axis, or the text after it starts at another position."""
    theirs, ours = rows.reference[:, -3:], rows.candidate[:, -3:]  # time, row and column
    runs = fed_runs(case.pair, video_token_id(case.reference_files))
    # With the reference's times put in, what is left may only be a shift of all that follows each video.
    shift, steps = ours - theirs, []
    for run in runs:
        steps.append([np.unique(side[run, 0] - side[run.start, 0]).tolist() for side in (theirs, ours)])
        shift[run, 0] = shift[run.start, 0]
    stretches = np.split(shift, sorted([*(run.stop for run in runs), rows.prompt_rows]))
    differing = [(wanted, found) for wanted, found in steps if wanted != found]
    if shift.shape[1] < 3 or not runs or stretches[0].any() or any(np.ptp(one) for one in stretches if len(one)):
        return None
    if not differing:
        if (at := next((run.stop for run in runs if shift[run.stop : rows.prompt_rows].any()), None)) is None:
            return None
        return Explanation(
            f"the video's own positions are equal, and the text after it starts at {ours[at, 0]} against "
            f"{theirs[at, 0]}: one side goes on from the last step in time, and the other from the rows and columns"
        )
    rate = case.pair.probe.videos_in_context(case.pair.index)[0].fps
    wanted, found = differing[0]
    stands_still = wanted == [0] and case.reference.kind.uses_transformers
    return Explanation(
        f"on the time axis, the candidate puts the video's steps at {found[:8]}, and the reference at {wanted[:8]}, "
        f"for {rate:.3g} frames per second. Rows and columns are equal"
        + ". The reference is wrong too: transformers cuts the seconds between steps to a whole number"
        * stands_still
    )


@hypothesis(Stage.LM_INPUTS, prototype=_INPUTS, genai=_MERGING, refines=("row_order",))
def deepstack_order(case: Case) -> Explanation | None:
    """The deepstack rows of videos come before those of pictures, whatever the prompt's order."""
    pair = case.pair
    if not case.fails_only(_DEEPSTACK) or not pair.has(_DEEPSTACK) or not pair.has(PROMPT_IDS) or pair.first_position:
        return None
    (theirs, ours), ids = pair.get(_DEEPSTACK), pair.reference.tensors[PROMPT_IDS]
    videos, images = (np.flatnonzero(ids == token) for token in (video_token_id(pair.files), pair.files.image_token_id))
    places = np.concatenate([videos, images])
    if not len(videos) or theirs.shape != ours.shape:
        return None
    before, after = (relative_error(theirs[order], ours[np.sort(places)]) for order in (np.sort(places), places))
    evidence = "the deepstack rows of the videos come before those of the images, whatever their order in the prompt"
    return case.if_removed(f"{evidence}; undoing that", before, after)
