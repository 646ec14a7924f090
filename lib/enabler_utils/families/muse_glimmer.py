"""Muse Glimmer."""

from enabler_utils.models.traits import PATCHES, Family, InGenAI, TorchModules

FAMILY = Family(
    "muse_glimmer",
    InGenAI(
        "muse_glimmer",
        PATCHES,
        ("<|image_start|>", "<|patch|>", "<|image_end|>"),
        vision_inputs=("pixel_values", "image_grid_thw"),
    ),
    TorchModules(projector=("perception_emb_norm",)),
)
