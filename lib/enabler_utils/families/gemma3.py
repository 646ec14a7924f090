"""Gemma 3."""

from enabler_utils.families.traits import FIXED, Family, InGenAI

FAMILY = Family(
    "gemma3",
    InGenAI(
        "gemma3",
        FIXED,
        ("<start_of_image>", "<image_soft_token>", "<end_of_image>"),
        extra_language_inputs=("token_type_ids",),
    ),
)
