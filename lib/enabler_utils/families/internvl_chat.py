"""InternVL."""

from enabler_utils.families.traits import TILES, Family, InGenAI

FAMILY = Family("internvl_chat", InGenAI("internvl_chat", TILES, ("<img>", "<IMG_CONTEXT>", "</img>")))
