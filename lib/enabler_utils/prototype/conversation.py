"""Messages, the images that came with them, and the tags that say where each image goes."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import openvino as ov
from openvino_genai import ChatHistory

from enabler_utils.errors import BadInput
from enabler_utils.prototype.vision_encoder import EncodedImage

History = Sequence[Mapping[str, str]]
_TAG = re.compile(r"<ov_genai_image_(\d{1,9})>")


@dataclass(frozen=True)
class Message:
    role: str
    text: str  # as the caller wrote it
    prefix: str = ""  # tags for the images that the caller did not place
    images: tuple[EncodedImage, ...] = ()  # those given in the call that this message ended

    @property
    def tags(self) -> list[int]:
        return [int(number) for number in _TAG.findall(self.prefix + self.text)]

    def for_template(self) -> dict[str, Any]:
        pieces = enumerate(_TAG.split(self.prefix + self.text))  # text and tag numbers in turn
        content = [{"type": "image"} if i % 2 else {"type": "text", "text": piece} for i, piece in pieces if piece]
        return {"role": self.role, "content": content or [{"type": "text", "text": ""}]}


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
    return Message(message["role"], message["content"])


def shared_start(known: Sequence[Message], messages: Sequence[Message]) -> list[Message]:
    """The known messages, with their images, that `messages` repeats before its last one."""
    shared = []
    for old, new in zip(known, messages[:-1], strict=False):
        if (old.role, old.text) != (new.role, new.text):
            break
        shared.append(old)
    return shared


def with_images(
    messages: Sequence[Message], images: Sequence[Any], encode: Callable[[np.ndarray], EncodedImage]
) -> list[Message]:
    """The messages, with the new images encoded and kept by the last one. Tags are checked first."""
    pictures = [_as_picture(image) for image in images]
    *earlier, last = messages
    known = sum(len(message.images) for message in earlier)
    new = range(known, known + len(pictures))
    tags = {tag for message in messages for tag in message.tags}
    if tags and max(tags) >= new.stop:
        raise BadInput(f"<ov_genai_image_{max(tags)}> has no image: the conversation has {new.stop}, counted from 0.")
    if not last.tags and tags.isdisjoint(new):
        last = replace(last, prefix="".join(f"<ov_genai_image_{number}>" for number in new))
    elif unplaced := set(new) - tags:
        raise BadInput(
            f"No <ov_genai_image_{min(unplaced)}> places that image. Tag every new image or none. Images are "
            f"counted over the whole conversation, which already has {known}; finish_chat() forgets them."
        )
    return [*earlier, replace(last, images=tuple(map(encode, pictures)))]


def placed_images(messages: Sequence[Message]) -> list[EncodedImage]:
    images = [image for message in messages for image in message.images]
    return [images[tag] for message in messages for tag in message.tags]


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
