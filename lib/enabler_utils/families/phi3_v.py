"""Phi-3 Vision."""

from enabler_utils.families.traits import TILES, Family, InGenAI

FAMILY = Family("phi3_v", InGenAI("phi3_vision", TILES, ("<|image_1|>",), ("vision_projection",)))
