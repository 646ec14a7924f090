"""Gemma 4 without a vision tower: patches are projected straight into the language model."""

from dataclasses import replace

from enabler_utils.families import gemma4
from enabler_utils.models.traits import Family, TorchModules

FAMILY = Family(
    "gemma4_unified",
    replace(gemma4.IN_GENAI, extra_parts=(), extra_language_inputs=("token_type_ids",)),
    TorchModules(encoder=("embed_vision",)),
)
