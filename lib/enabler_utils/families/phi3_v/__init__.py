"""Phi-3 and Phi-3.5 Vision."""

from enabler_utils.models.traits import NEGATIVE_ID, TILES, Family, InGenAI, TorchModules, preprocessed_in

TORCH_MODULES = TorchModules(encoder=("img_processor",), projector=("img_projection",), merges_in_decoder=True)
FAMILY = Family(
    "phi3_v",
    InGenAI(
        "phi3_vision",
        TILES,
        ("<|image_1|>",),
        ("vision_projection",),
        functions=preprocessed_in("patch_image_preprocess_into_vision_encoder_model", target_size="HD_transform"),
    ),
    TORCH_MODULES,
    placeholder=NEGATIVE_ID,
)
