"""LLaVA-NeXT-Video."""

from enabler_utils.models.traits import TILES, Family, InGenAI

FAMILY = Family(
    "llava_next_video", InGenAI("llava_next_video", TILES, ("<image>",), ("multi_modal_projector", "vision_resampler"))
)
