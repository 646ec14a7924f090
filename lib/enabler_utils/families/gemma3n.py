"""Gemma 3n."""

from enabler_utils.models.traits import FIXED, LLAVA_MERGE, Family, InGenAI, preprocessed_in

FAMILY = Family(
    "gemma3n",
    InGenAI(
        "gemma3n",
        FIXED,
        ("<start_of_image>", "<image_soft_token>", "<end_of_image>"),
        ("text_embeddings_per_layer",),
        ("per_layer_inputs",),
        functions=preprocessed_in(
            "preprocess_clip_image_gemma3n", merge=LLAVA_MERGE, get_position_ids="get_position_ids"
        ),
    ),
)
