"""Phi-4 Multimodal."""

from enabler_utils.families.traits import TILES, Family, InGenAI

FAMILY = Family(
    "phi4mm",
    InGenAI(
        "phi4mm",
        TILES,
        ("<|image_1|>",),
        extra_parts=("vision_projection",),
        vision_inputs=("pixel_values", "patch_attention_mask", "patch_position_ids"),
    ),
)
