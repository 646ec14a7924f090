"""The sub-models of an export, and what each is for. Workers use this: standard library only."""

from enum import Enum


class Role(Enum):
    LANGUAGE = "language"
    TEXT = "text"
    VISION = "vision"  # encoders, and all that lies between them and the language model
    AUDIO = "audio"


def role_of(part: str) -> Role:
    """By the name in the part's file: `openvino_text_embeddings_model.xml` is `text_embeddings`."""
    return next((role for role in Role if part.split("_")[0] == role.value), Role.VISION)
