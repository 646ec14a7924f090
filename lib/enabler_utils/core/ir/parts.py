"""The sub-models of an export, what each is for, and the labels of their tensors: `<part>.<in|out>.<name>`.

Workers use this: standard library only.
"""

import re
from enum import Enum
from functools import cache

LOGITS = "language.out.logits"
HIDDEN = "language.out.hidden"
EMBEDS = "language.in.inputs_embeds"
MASK = "language.in.attention_mask"
BEAM_INDEX = "language.in.beam_idx"
# What the first vision model may call them.
PIXEL_INPUTS = ("pixel_values", "hidden_states", "images", "pixel_values_images", "image_patches")

_SPEECH = ("audio", "talker", "code", "code2wav")  # the first words of the parts that hear or speak
_DRAFT = "mtp"
_UNUSED = (
    r"language\.in\.(beam_idx|past_lens|subsequence_begins|block_indices.*|max_context_len|sampled_tokens_indices)",
    r"language\.out\.(?!(logits|logits\..*|hidden)$).*",
    r"text_embeddings(\.out\.|_).*",  # what comes of these is seen among the language model's inputs
    # Corners of an interpolation: at 7.0 or 6.99999 they differ, and their sum, which the merger gets, does not.
    r"vision_embeddings_pos\..*",
    rf"({'|'.join(_SPEECH)}|{_DRAFT}).*",
)


class Role(Enum):
    LANGUAGE = "language"
    TEXT = "text"
    VISION = "vision"  # encoders, and all that lies between them and the language model
    AUDIO = "audio"
    DRAFT = _DRAFT  # proposes further tokens, for speculative decoding


def role_of(part: str) -> Role:
    """By the name in the part's file: `openvino_text_embeddings_model.xml` is `text_embeddings`."""
    word = part.split("_")[0]
    return Role.AUDIO if word in _SPEECH else next((role for role in Role if word == role.value), Role.VISION)


@cache
def is_compared(label: str) -> bool:
    """Whether some stage needs this tensor."""
    return not any(re.fullmatch(pattern, label) for pattern in _UNUSED)


def is_recorded(label: str) -> bool:
    """Every input, so that the call can be made again. An output only if a stage needs it."""
    return label.split(".")[1] == "in" or is_compared(label)
