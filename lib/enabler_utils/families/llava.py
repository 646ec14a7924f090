"""LLaVA."""

from enabler_utils.models.traits import FIXED, LLAVA_MERGE, Family, InGenAI, preprocessed_in

FAMILY = Family(
    "llava",
    InGenAI("llava", FIXED, ("<image>",), functions=preprocessed_in("preprocess_clip_image_llava", merge=LLAVA_MERGE)),
)
