"""Writes the video of a family. Its frames go through the vision model as its pictures do, in groups."""

import math
import re
import traceback
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from enabler_utils.blocks import Pixels, Shown
from enabler_utils.families.fitting.constants import gives, require_unfollowed
from enabler_utils.families.fitting.draft import Draft
from enabler_utils.families.fitting.graphs import Way
from enabler_utils.families.fitting.observer import QUESTION
from enabler_utils.families.fitting.pictures import PictureFit
from enabler_utils.families.fitting.positions import rope_index
from enabler_utils.families.fitting.prompts import PromptFit
from enabler_utils.families.fitting.recording import Recording, black, noise
from enabler_utils.families.lifting.canvases import given
from enabler_utils.models.video import video_token, video_token_id
from enabler_utils.probes.probe import Message, Video
from enabler_utils.prototype.inputs_embedder import placeholder_ids
from enabler_utils.runners.worker.failures import describe

_CLIPS = ((4, 2.0), (5, 2.0), (22, 7.5), (4, 0.04), (9, 24.0), (2, 1.0), (13, 3.0), (30, 29.97), (7, 0.5), (3, 0.004))
_SIZES = ((67, 151), (112, 112), (31, 45), (250, 90), (98, 182), (141, 203), (54, 37))
_NAMED = ("patch", "merge", "frames", "rescale", "mean", "std", "rescales", "normalizes")
_OUTPUT = "pixel_values_videos"


class _Unexplained(Exception):
    pass


class VideoRecording(Recording):
    prefix = "video"

    def cases(self) -> Iterator[Shown]:
        for at in range(2 * len(_SIZES) + 1):
            length, fps = _CLIPS[at % len(_CLIPS)]
            yield Shown(given(*_SIZES[at % len(_SIZES)]), length=length, fps=fps)

    def medium(self, shown: Shown, frames: np.ndarray) -> Video:
        whole, size = frames.repeat(shown.length // len(frames), axis=0), (frames.shape[2], frames.shape[1])
        return Video("clip", shown.length, shown.fps, size, lambda _: whole, most=shown.length)

    def record_sampling(self) -> str | None:
        """Records, and gives the name of the function that chooses the frames, unless all are taken."""
        sampler = self.tape.watch(self.part.sample_frames) if hasattr(self.part, "sample_frames") else None
        self.record()
        if 2 * len(self.taken) < len(self.runs):
            raise self.observer.refusal or _Unexplained("the processor refuses most videos")
        sampler = sampler if sampler and sampler.entries else None
        for run in self.runs:
            run.facts |= {"shown.length": run.shown.length, "shown.fps": run.shown.fps}
            run.facts["(shown.length / shown.fps)"] = run.shown.length / run.shown.fps
        if sampler and not self.lift_whole("sample_frames", sampler):
            raise _Unexplained("which frames it samples")
        for run in self.taken:
            chosen = sampler and sampler.result_on(run.facts)
            run.shown = replace(run.shown, frames=list(chosen or range(run.shown.length)))
            run.facts |= {"len(shown.frames)": len(run.shown.frames), "list(shown.frames)": run.shown.frames}
            for one in self.whole_numbers("temporal_patch_size")[:1]:
                groups = f"math.ceil(len(shown.frames) / {self.draft.catalogue.read(one)})"
                run.facts[groups] = math.ceil(len(run.shown.frames) / one.value)
        self.runs = self.taken
        return "sample_frames" if sampler else None


def fit_video(draft: Draft, stills: Recording, pictures: PictureFit, way: Way, has_axes: bool) -> dict[str, str]:
    """The description's `video`. If any part is not explained, the family stays one for pictures."""
    if draft.observer.part("video") is None:
        return {}
    findings, sources, consulted = draft.findings, dict(draft.sources), dict(draft.catalogue.consulted)
    found, confirmed = list(findings.found), list(findings.confirmed)
    try:
        return {"video": _video(draft, stills, pictures, way, has_axes)}
    except Exception as error:  # a video processor fails in its own ways
        traceback.print_exc()
        reason = str(error) if isinstance(error, _Unexplained) else f"the processor raised {describe(error)}"
        reason = findings.unexplained[0].rpartition(" Write ")[0] if findings.unexplained else f"{reason}."
        findings.found, findings.confirmed = found, confirmed
        findings.unexplained = [f"Video, which the family refuses: {reason} Give the description a `video`."]
        draft.sources, draft.catalogue.consulted = sources, consulted
        return {}


def _video(draft: Draft, stills: Recording, pictures: PictureFit, way: Way, has_axes: bool) -> str:
    recording, files = VideoRecording(draft), draft.files
    if not (first := recording.first_taken()):
        raise draft.observer.refusal or _Unexplained("the processor takes none")
    seen = recording.show(first, black(first))
    output = next((name for name in (_OUTPUT, *pictures.specs) if seen and name in seen.inputs), None)
    if not seen or not output or len(pictures.specs) != 1:
        raise _Unexplained("its frames do not take the way of a picture")
    has_own_token = video_token_id(files) in seen.ids
    ids = [video_token_id(files) or 0] if has_own_token else placeholder_ids(files)
    prompts = PromptFit(recording, (has_own_token and video_token(files)) or files.image_token or "", first)
    sample, frames = recording.record_sampling(), PictureFit(recording)
    prompts.expansion(ids)
    if draft.findings.unexplained:
        raise _Unexplained
    [still] = pictures.specs.values()
    spec = _pixels(recording, still, output)
    of_frames = _for_frames(draft)
    of_pixels = frames.source_of(spec, "video_views", ())
    for_frames = {name: of_pixels for name, source in way.inputs.items() if source.startswith("Pixels(")}
    groups = f"math.ceil(len(shown.frames) / settings.{spec.frames})" if spec.frames else "len(shown.frames)"
    _check_tokens(recording, stills, groups)
    grid = _positions(recording, stills, spec, groups, [*ids, *placeholder_ids(files)]) if has_axes else None
    require_unfollowed(recording, {output: spec}, ids)
    draft.findings.confirmed.append(f"The frames, pixels and tokens of {len(recording.runs)} videos.")
    way = way._replace(inputs=way.inputs | for_frames)
    return way.medium(of_frames, tag=repr(prompts.tag), prompt=prompts.name, grid=grid, sample=sample)


def _pixels(recording: VideoRecording, still: Pixels, output: str) -> Pixels:
    """The picture's layout, with the video processor's own settings."""
    draft, changes = recording.draft, dict[str, Any]()
    for field, name in ((field, getattr(still, field)) for field in _NAMED):
        keys, kind, _ = draft.catalogue.fields.declared.get(name, (("",), "", None))
        if recording.own.value.get(keys[-1]) is not None:
            changes[field] = draft.catalogue.name(recording.own.item(keys[-1]), kind)
    spec, settings = replace(still, views=draft.raw("video_views"), slots=None, **changes), draft.settings
    for shown in (run.shown for run in recording.runs[1:3]):
        frames = noise(shown)
        seen = recording.show(shown, frames)
        if not seen or not gives(spec, frames, shown, settings, seen.for_vision[output]):
            raise _Unexplained("its pixels are not laid out as a picture's are")
    return spec


def _for_frames(draft: Draft) -> Any:
    """Copies each function that depends on a picture's views for those of frames. Gives what renames them in a text."""
    sources, names = dict(draft.sources), {"views"}
    while more := {name for name, one in sources.items() if names & set(re.findall(r"(\w+)\(shown", one))} - names:
        names |= more
    names -= {"prompt", "placeholders"}

    def renamed(source: str) -> str:
        return re.sub(rf"(?<!['\w.])({'|'.join(names)})\b(?!['=])", lambda found: _frame_name(found[1]), source)

    draft.sources |= {_frame_name(name): renamed(sources[name]) for name in sorted(names - {"views"})}
    return renamed


def _frame_name(name: str) -> str:
    return "video_views" if name == "views" else f"frame_{name}"


def _check_tokens(recording: VideoRecording, stills: Recording, groups: str) -> None:
    """A model that pools the rows of frames has another way for them, which the export lacks."""
    draft = recording.draft
    draft.define("video_groups", "int", f"return {groups}")
    of_groups, of_frames, of_stills = map(draft.function, ("video_groups", "video_views", "views"))

    def pixels_per_token(views: Any, tokens: float) -> float:
        return float(sum(view.height * view.width for view in views) / tokens)

    known = {pixels_per_token(of_stills(run.shown), run.shown.tokens) for run in stills.taken}
    for shown in (run.shown for run in recording.runs):
        found = pixels_per_token(of_frames(shown), shown.tokens / of_groups(shown))
        if not any(math.isclose(found, one) for one in known):
            raise _Unexplained("a frame has other tokens than a picture of its size, and the export has no way for it")


def _positions(recording: VideoRecording, stills: Recording, spec: Pixels, groups: str, ids: list[int]) -> str:
    draft, still = recording.draft, stills.taken[0].shown
    seconds = f"{f'settings.{spec.frames}' if spec.frames else 1} / (len(shown.frames) / shown.length * shown.fps)"
    rates = [draft.catalogue.read(one) for one in recording.whole_numbers("_per_second", "_per_seconds")]
    cases = []
    longest = max(recording.runs, key=lambda run: len(run.shown.frames) / run.shown.picture.width)
    for shown in (run.shown for run in (*recording.runs[1:4], longest)):  # the last has more frames than columns
        clip, picture = recording.medium(shown, black(shown)), stills.medium(still, black(still))
        seen = draft.observer.ask(Message("user", [clip, "Bravo", picture, QUESTION]))
        if (wanted := rope_index(recording, seen)) is None:
            raise _Unexplained("the model cannot be asked for its positions")
        cases.append((shown, [int(one in ids) for one in seen.ids], wanted))
    rule, steps = draft.sources["positions"], (("0", ""), ("1", ""))
    timings = (*steps, *product(rates, (f", {seconds}", f", float(int({seconds}))")))
    for (step, timed), after in product(timings, ("", ", clears_frames=True")):
        each = "each = frame_grid(shown, settings)"
        draft.define("video_grid", "Grid", each, f"return Grid(each.rows, each.columns, {groups}{timed})")
        draft.sources["positions"] = rule.replace("grids, 0)", f"grids, {step}{after})")
        positions, of_video, of_still = draft.raw("positions"), draft.function("video_grid"), draft.function("grid")
        if all(
            np.array_equal(positions(kinds, [of_video(shown), of_still(still)], draft.settings)[-len(wanted) :], wanted)
            for shown, kinds, wanted in cases
        ):
            return "video_grid"
    raise _Unexplained("its positions follow no known rule")
