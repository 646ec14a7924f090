"""The short lists of probes that run on the real weights."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.video import video_token
from enabler_utils.probes.images import PHOTO, card, load_picture
from enabler_utils.probes.probe import Part, Picture, Probe

TEXT_PROMPTS = ("What is the capital of France?", "Write one sentence about the sea.", "What is 17 + 25? Explain.")
IMAGE_PROMPTS = ("Describe this image.", "What is the main object in this image?", "Which colours do you see?")


def text_probes(prompts: Sequence[str], max_new_tokens: int) -> list[Probe]:
    """The user's prompts, filled up with ours to three."""
    asked = [*prompts, *TEXT_PROMPTS[len(prompts) :]]
    return [Probe.ask(f"text-{n}", prompt, max_new_tokens=max_new_tokens) for n, prompt in enumerate(asked, 1)]


def image_probes(images: Sequence[Path], prompts: Sequence[str], max_new_tokens: int) -> list[Probe]:
    """Images and prompts in pairs, filled up with our prompts to three. A single one goes with all of the other."""
    pictures = [load_picture(path) for path in images]
    asked = list(prompts) * (len(pictures) if len(prompts) == 1 and pictures else 1)
    asked += islice(cycle(IMAGE_PROMPTS), max(max(len(pictures), len(IMAGE_PROMPTS)) - len(asked), 0))
    # The photograph comes several times in a row, so that a reference encodes it once.
    pictures = pictures or [*[load_picture(PHOTO)] * (len(asked) - 1), card(1003, 241)]
    return [
        Probe.ask(f"image-{n}", *placed([picture], prompt), max_new_tokens=max_new_tokens)
        for n, (picture, prompt) in enumerate(zip(cycle(pictures), asked), 1)
    ]


def placed(media: Sequence[Part], text: str) -> list[Part]:
    """The media and then the text, unless the text cites the pictures with GenAI's numbered tags."""
    pieces, pictures = re.split(r"<ov_genai_image_(\d+)>", text), [part for part in media if isinstance(part, Picture)]
    if not (cited := [int(number) for number in pieces[1::2]]):
        return [*media, text]
    if set(cited) != set(range(len(pictures))):
        raise BadInput(
            f"The prompt cites the images {sorted(set(cited))}, and {len(pictures)} are given. Cite each, from "
            "<ov_genai_image_0> on, or none."
        )
    numbered = [replace(picture, number=number) for number, picture in enumerate(pictures)]
    parts = [numbered[int(piece)] if at % 2 else piece for at, piece in enumerate(pieces) if piece]
    return [*(part for part in media if not isinstance(part, Picture)), *parts]


def refuse_literal_placeholders(probes: Sequence[Probe], files: ModelFiles) -> None:
    """Every implementation reads these strings as the place of an image, so no two could be compared on them."""
    tags = [tag for tag in (files.image_token, video_token(files), "<ov_genai_image_", "<ov_genai_video_") if tag]
    messages = [message for probe in probes for turn in probe.turns for message in turn.messages]
    for text in (part for message in messages for part in message.parts if isinstance(part, str)):
        if found := next((tag for tag in tags if tag in text), None):
            raise BadInput(
                f"The prompt {text[:80]!r} contains {found!r}, which this model reads as a placeholder for media. "
                "Remove it: images and videos are placed for you."
            )
