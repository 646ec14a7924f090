"""LLaVA."""

from enabler_utils.families.traits import FIXED, Family, InGenAI

FAMILY = Family("llava", InGenAI("llava", FIXED, ("<image>",)))
