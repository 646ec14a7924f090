"""The probes that a user's system prompt, conversation and videos make, and whether a model can take them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.video import fixed_frame_count, takes_video
from enabler_utils.probes.conversation import load_conversation
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.probe import Message, Probe, Video
from enabler_utils.probes.video import load_video

VIDEO_PROMPT = "Describe this video."
_MOST_PATCHES = 12_288  # of one video; optimum-intel builds a mask of their square, here 600 MB


def with_system(probe: Probe, text: str) -> Probe:
    """A conversation that has its own system message keeps it."""
    if not text:
        return probe
    if any(message.role == "system" for turn in probe.turns for message in turn.messages):
        return replace(probe, notes=(*probe.notes, f"{probe.name} has its own system message, and keeps it."))
    turns = [
        turn if probe.chat and index else replace(turn, earlier=(Message("system", (text,)), *turn.earlier))
        for index, turn in enumerate(probe.turns)
    ]
    return replace(probe, turns=tuple(turns))


def conversation_probes(path: Path | None, max_new_tokens: int) -> list[Probe]:
    if path is None:
        return []
    conversation = load_conversation(path)
    return [conversation.as_probe("conversation", conversation.max_new_tokens or max_new_tokens)]


def video_probes(videos: Sequence[Path], max_new_tokens: int) -> list[Probe]:
    return [
        Probe.ask(f"video-{n}", load_video(path), VIDEO_PROMPT, max_new_tokens=max_new_tokens)
        for n, path in enumerate(videos, 1)
    ]


def fitted(probe: Probe, files: ModelFiles, most_frames: int | None = None) -> Probe:
    """With as many frames of each video as this model can bear. Raises `BadInput` if it takes no video."""
    if probe.videos and not takes_video(files):
        raise BadInput(
            f"This {files.model_type} model takes no video: its files name neither a video token nor a video "
            f"processor. Give some frames of {probe.videos[0].name} as images."
        )
    unread = [name for name in probe.template_arguments if not _reads(files.chat_template, name)]
    notes = [f"The model's chat template does not read {', '.join(unread)}, so that has no effect."] if unread else []
    probe = probe.with_videos(lambda video: replace(video, most=most_frames or _affordable(video, files)))
    sampled = fixed_frame_count(files)
    notes += [
        f"The model samples {sampled} frames, and gets {len(video.taken)} of {video.name}. transformers would "
        "refuse that, and is told to take all."
        for video in probe.videos
        if len(video.taken) < sampled
    ]
    return replace(probe, notes=(*probe.notes, *notes))


def _reads(template: str | None, name: str) -> bool:
    return bool(re.search(rf"\b{re.escape(name)}\b", template or ""))


def _affordable(video: Video, files: ModelFiles) -> int:
    if sampled := fixed_frame_count(files):
        return 2 * sampled  # thinning keeps over half of that
    geometry = geometry_of(files)
    if geometry.fixed:
        return video.most_frames
    pixels = min(video.size[0] * video.size[1], geometry.max_pixels or geometry.limit_side**2)
    together = files.vision_config.get("temporal_patch_size") or 1
    return min(video.most_frames, max(_MOST_PATCHES * geometry.patch**2 // pixels * together, 2))
