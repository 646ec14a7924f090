"""Gemma 4."""

from enabler_utils.models.traits import LLAVA_MERGE, PATCHES, Family, InGenAI, preprocessed_in

IN_GENAI = InGenAI(
    "gemma4",
    PATCHES,
    ("<|image>", "<|image|>", "<image|>"),
    ("text_embeddings_per_layer",),
    ("per_layer_inputs",),
    vision_inputs=("pixel_values", "image_position_ids"),
    functions=preprocessed_in("encode_with_config", target_size="get_aspect_ratio_preserving_size", merge=LLAVA_MERGE),
)
FAMILY = Family("gemma4", IN_GENAI)
