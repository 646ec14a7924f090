"""Gemma 4."""

from enabler_utils.families.traits import PATCHES, Family, InGenAI

IN_GENAI = InGenAI(
    "gemma4",
    PATCHES,
    ("<|image>", "<|image|>", "<image|>"),
    ("text_embeddings_per_layer",),
    ("per_layer_inputs",),
    vision_inputs=("pixel_values", "image_position_ids"),
)
FAMILY = Family("gemma4", IN_GENAI)
