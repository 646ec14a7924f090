"""Gemma 3."""

from enabler_utils.models.traits import FIXED, LLAVA_MERGE, Family, InGenAI, preprocessed_in

FAMILY = Family(
    "gemma3",
    InGenAI(
        "gemma3",
        FIXED,
        ("<start_of_image>", "<image_soft_token>", "<end_of_image>"),
        extra_language_inputs=("token_type_ids",),
        functions=preprocessed_in(
            "preprocess_clip_image_gemma3", merge=LLAVA_MERGE, get_position_ids="get_position_ids"
        ),
    ),
)
