"""LLaVA-NeXT."""

from enabler_utils.models.traits import TILES, Family, InGenAI, preprocessed_in

FAMILY = Family(
    "llava_next",
    InGenAI(
        "llava_next",
        TILES,
        ("<image>",),
        functions=preprocessed_in(
            "clip.cpp:get_image_patches",
            target_size="clip.cpp:select_best_resolution",
            normalize="llava/classes.cpp:preprocess_clip_image_llava",
            merge="pack_image_features_llava_next",
        ),
    ),
)
