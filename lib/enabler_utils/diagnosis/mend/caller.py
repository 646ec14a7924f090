"""Mends that only GenAI's caller can make."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.mend import Mend
from enabler_utils.diagnosis.pixels.replay import reference_replay
from enabler_utils.diagnosis.pixels.schemes import CROPPED, PATCHES, STRETCHED, area_limits
from enabler_utils.models.video import video_settings
from enabler_utils.probes.probe import Picture, Video

OUTSIDE_THE_GRAPH = {"VISION_PREPROCESS": "CPP"}
_PREPARE = """\
import math
from PIL import Image

def {name}(image):
    \"\"\"Call this on each {what}, as a Pillow image, before you make a tensor of it.\"\"\"
{size}
    return image.convert("RGB").resize(size, Image.Resampling.{filter})"""
_BY_AREA = """\
    unit, least, most = {:d}, {:d}, {:d}
    size = [round(side / unit) * unit for side in image.size]
    if math.prod(size) > most:
        scale = math.sqrt(math.prod(image.size) / most)
        size = [max(math.floor(side / scale / unit), 1) * unit for side in image.size]
    elif math.prod(size) < least:
        scale = math.sqrt(least / math.prod(image.size))
        size = [math.ceil(side * scale / unit) * unit for side in image.size]"""


def other_back_end(case: Case) -> Iterator[Mend]:
    kind = case.candidate.kind
    if kind.uses_genai_build and kind.other_back_end not in (None, case.reference.name):
        name, title = ("SDPA", "the SDPA back end") if kind.paged else ("PA", "paged attention")
        python = f'properties["ATTENTION_BACKEND"] = "{name}"'
        yield Mend(f"Use {title}", parameters={"candidate": kind.other_back_end}, python=python)


def resize_outside_the_graph(case: Case) -> Iterator[Mend]:
    if case.candidate.kind.uses_genai_build:
        python = 'import os\nos.environ["VISION_PREPROCESS"] = "CPP"  # before the pipeline is made'
        yield Mend("Have GenAI resize outside its graph", variables=OUTSIDE_THE_GRAPH, python=python)


def resize_beforehand(case: Case) -> Iterator[Mend]:
    """GenAI leaves a picture alone that has its final size already. Only numbers enter the lines."""
    if not case.candidate.kind.uses_genai_build or not (replay := reference_replay(case)):
        return
    encoder, (height, width) = replay.encoder, replay.sizes[0]
    if replay.scheme == PATCHES:
        size = _BY_AREA.format(*map(int, (encoder.token_side, *area_limits(encoder).values())))
    elif replay.scheme == CROPPED:
        size = f"    size = [{min(height, width):d} * side // min(image.size) for side in image.size]"
    elif replay.scheme == STRETCHED:
        size = f"    size = [{width:d}, {height:d}]"
    else:
        return
    python, prepare = _lines("prepare", "picture", size, encoder.settings["resample"])

    def prepared(picture: Picture) -> Picture:
        return replace(picture, decode=lambda: prepare(picture.pixels()))

    what = "Resize each picture as the reference does, before GenAI gets it"
    yield Mend(what, request=lambda probe: probe.with_pictures(prepared), python=python)


def resize_frames_beforehand(case: Case) -> Iterator[Mend]:
    """For a model that limits the area of each frame."""
    settings = video_settings(case.reference_files)
    edges = settings.get("size") or {}
    least = settings.get("min_pixels") or edges.get("shortest_edge")
    most = settings.get("max_pixels") or edges.get("longest_edge")
    if not (case.candidate.kind.uses_genai_build and least and most and {"patch_size", "merge_size"} <= set(settings)):
        return
    size = _BY_AREA.format(*map(int, (settings["patch_size"] * settings["merge_size"], least, most)))
    python, prepare = _lines("prepare_frame", "frame of a video", size, settings.get("resample", 3))

    def prepared(video: Video) -> Video:
        height, width = prepare(video.read(range(1))[0]).shape[:2]
        resized = replace(video, size=(width, height), most=video.most_frames)
        return replace(resized, read=lambda taken: np.stack([*map(prepare, video.read(taken))]))

    what = "Resize each frame of a video as the reference does, before GenAI gets it"
    yield Mend(what, request=lambda probe: probe.with_videos(prepared), python=python)


def _lines(name: str, what: str, size: str, resample: int) -> tuple[str, Callable[[np.ndarray], np.ndarray]]:
    """The lines for the user, and the function that they define, so that those very lines are proven."""
    python = _PREPARE.format(name=name, what=what, size=size, filter=Image.Resampling(resample).name)
    python = python if "math." in size else python.removeprefix("import math\n")
    defined: dict[str, Any] = {}
    exec(python, defined)
    return python, lambda pixels: np.array(defined[name](Image.fromarray(pixels)))
