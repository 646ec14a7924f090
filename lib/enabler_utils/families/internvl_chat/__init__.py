"""InternVL."""

from enabler_utils.families.traits import TILES, Family, InGenAI, TorchModules

START, PLACEHOLDER, END = "<img>", "<IMG_CONTEXT>", "</img>"
FAMILY = Family(
    "internvl_chat",
    InGenAI("internvl_chat", TILES, (START, PLACEHOLDER, END)),
    TorchModules(generator="language_model"),
    placeholder=PLACEHOLDER,
)
