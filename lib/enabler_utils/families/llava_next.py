"""LLaVA-NeXT."""

from enabler_utils.families.traits import TILES, Family, InGenAI

FAMILY = Family("llava_next", InGenAI("llava_next", TILES, ("<image>",)))
