"""Phi-4 Multimodal, with its own code."""

from enabler_utils.families import phi3_v
from enabler_utils.models.traits import TILES, Family, InGenAI, preprocessed_in

FAMILY = Family(
    "phi4mm",
    InGenAI(
        "phi4mm",
        TILES,
        ("<|image_1|>",),
        extra_parts=("vision_projection",),
        vision_inputs=("pixel_values", "patch_attention_mask", "patch_position_ids"),
        functions=preprocessed_in(
            "create_image_preprocessors", target_size="get_target_sizes", patch_positions="calculate_patch_position_ids"
        ),
    ),
    phi3_v.TORCH_MODULES,
    placeholder="<|endoftext10|>",
)
