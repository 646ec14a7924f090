"""Qwen2-VL."""

from enabler_utils.families.traits import PATCHES, Family, InGenAI

IN_GENAI = InGenAI(
    "qwen2vl",
    PATCHES,
    ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>"),
    extra_parts=("vision_embeddings_merger",),
    vision_inputs=("hidden_states",),
    position_axes=3,
)
FAMILY = Family("qwen2_vl", IN_GENAI)
