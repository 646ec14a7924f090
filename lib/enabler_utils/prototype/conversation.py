"""Messages, the images and videos that came with them, and the tags that say where each goes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import Any

import numpy as np
import openvino as ov
from openvino_genai import ChatHistory

from enabler_utils.errors import BadInput
from enabler_utils.models.tagged import ToolText
from enabler_utils.prototype.vision_encoder import EncodedImage, EncodedVideo, VisionEncoder

History = Sequence[Mapping[str, Any]]
Frames = tuple[np.ndarray, float]  # a video, and its frames per second
_TAG = re.compile(r"<ov_genai_(image|video)_(\d{1,9})>")
_ASSUMED_FPS = 24.0  # as in GenAI and transformers


@dataclass(frozen=True)
class Message:
    role: str
    text: str  # as the caller wrote it
    prefix: str = ""  # tags for the images and videos that the caller did not place
    images: tuple[EncodedImage, ...] = ()  # and videos: those given in the call that this message ended
    fields: Mapping[str, Any] = field(default_factory=dict)  # such as tool_calls

    def tags(self, kind: str) -> list[int]:
        return [int(number) for found, number in _TAG.findall(self.prefix + self.text) if found == kind]

    def for_template(self) -> dict[str, Any]:
        pieces = _TAG.split(self.prefix + self.text)  # a text, a kind and a number in turn
        content: Any = [
            {"type": piece} if index % 3 else {"type": "text", "text": piece}
            for index, piece in enumerate(pieces)
            if piece and index % 3 != 2
        ]
        if len(pieces) == 1 and (self.role == "tool" or "tool_calls" in self.fields):
            return {"role": self.role, "content": ToolText(self.text), **self.fields}
        return {"role": self.role, "content": content or [{"type": "text", "text": ""}], **self.fields}


def template_arguments_of(prompt: str | History) -> dict[str, Any]:
    if not isinstance(prompt, ChatHistory):
        return {}
    return {**prompt.get_extra_context(), **({"tools": tools} if (tools := prompt.get_tools()) else {})}


def read_history(prompt: str | History) -> list[Message]:
    if isinstance(prompt, str):
        return [Message("user", prompt)]
    if isinstance(prompt, ChatHistory):
        prompt = prompt.get_messages()
    if not isinstance(prompt, Sequence) or not prompt:
        raise BadInput(f"A prompt is a string or a list of at least one message, not {prompt!r:.80}.")
    return [_read_message(message) for message in prompt]


def _read_message(message: Any) -> Message:
    if not (isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))):
        raise BadInput(f"A message needs the strings 'role' and 'content', which {message!r:.80} lacks.")
    fields = {key: value for key, value in message.items() if key not in ("role", "content")}
    return Message(message["role"], message["content"], fields=fields)


def shared_start(known: Sequence[Message], messages: Sequence[Message]) -> list[Message]:
    """The known messages, with their images, that `messages` repeats before its last one."""
    shared = []
    for old, new in zip(known, messages[:-1], strict=False):
        if (old.role, old.text, old.fields) != (new.role, new.text, new.fields):
            break
        shared.append(old)
    return shared


def with_media(
    messages: Sequence[Message], encoder: VisionEncoder, images: Sequence[Any], videos: Sequence[Frames] = ()
) -> list[Message]:
    """The messages, with the new images and videos encoded and kept by the last one. Tags are checked first."""
    pictures = [_as_picture(image) for image in images]
    *earlier, last = _tagged(_tagged(list(messages), "video", len(videos)), "image", len(pictures))
    return [*earlier, replace(last, images=(*map(encoder.encode, pictures), *starmap(encoder.encode_video, videos)))]


def _of_kind(messages: Sequence[Message], kind: str) -> list[EncodedImage]:
    given = [image for message in messages for image in message.images]
    return [image for image in given if isinstance(image, EncodedVideo) == (kind == "video")]


def _tagged(messages: list[Message], kind: str, count: int) -> list[Message]:
    """With a tag for each of `count` new ones. Untagged, they go before the text of the last user message."""
    known = len(_of_kind(messages[:-1], kind))
    new = range(known, known + count)
    tags = {tag for message in messages for tag in message.tags(kind)}
    if tags and max(tags) >= new.stop:
        raise BadInput(f"<ov_genai_{kind}_{max(tags)}> has no {kind}: the conversation has {new.stop}, counted from 0.")
    at = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
    if not messages[at].tags(kind) and tags.isdisjoint(new):
        prefix = "".join(f"<ov_genai_{kind}_{number}>" for number in new)
        messages[at] = replace(messages[at], prefix=prefix + messages[at].prefix)
    elif unplaced := set(new) - tags:
        raise BadInput(
            f"No <ov_genai_{kind}_{min(unplaced)}> places that {kind}. Tag every new {kind} or none. {kind.title()}s "
            f"are counted over the whole conversation, which already has {known}; finish_chat() forgets them."
        )
    return messages


def placed_images(messages: Sequence[Message]) -> list[EncodedImage]:
    """And videos, in the order of their tags."""
    given = {kind: _of_kind(messages, kind) for kind in ("image", "video")}
    return [given[kind][int(n)] for message in messages for kind, n in _TAG.findall(message.prefix + message.text)]


def read_videos(videos: Sequence[Any], metadata: Sequence[Any]) -> list[Frames]:
    if metadata and len(metadata) != len(videos):
        raise BadInput(f"{len(videos)} videos have {len(metadata)} entries of videos_metadata. Give one each, or none.")
    if any(getattr(entry, "frames_indices", None) for entry in metadata):
        raise BadInput("The family chooses the frames, so frames_indices cannot be given. Pass only those frames.")
    arrays = [video.data if isinstance(video, ov.Tensor) else np.asarray(video) for video in videos]
    for array in arrays:
        if array.dtype != np.uint8 or array.ndim != 4 or array.shape[3] != 3 or not array.size:
            raise BadInput(f"A video must be uint8 [frames, height, width, 3], not {array.dtype} {list(array.shape)}.")
    rates = [entry.fps for entry in metadata] or [0] * len(arrays)
    return [(array, fps or _ASSUMED_FPS) for array, fps in zip(arrays, rates, strict=True)]


def _as_picture(image: Any) -> np.ndarray:
    array = image.data if isinstance(image, ov.Tensor) else np.asarray(image)
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise BadInput(
            f"An image must be uint8 [height, width, 3], not {array.dtype} {list(array.shape)}. "
            "Pass images=[numpy.array(picture.convert('RGB'))]."
        )
    return array
