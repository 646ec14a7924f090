"""Qwen3.5."""

from dataclasses import replace

from enabler_utils.families import qwen3_vl
from enabler_utils.models.traits import Family

FAMILY = Family(
    "qwen3_5",
    replace(
        qwen3_vl.IN_GENAI,
        folder="qwen3_5",
        extra_language_inputs=(),
        position_axes=4,
        functions={},
        derives_from=qwen3_vl.IN_GENAI,
    ),
    tensors=qwen3_vl.TENSORS,
)
