"""Gemma 3n."""

from enabler_utils.families.traits import FIXED, Family, InGenAI

FAMILY = Family(
    "gemma3n",
    InGenAI(
        "gemma3n",
        FIXED,
        ("<start_of_image>", "<image_soft_token>", "<end_of_image>"),
        ("text_embeddings_per_layer",),
        ("per_layer_inputs",),
    ),
)
