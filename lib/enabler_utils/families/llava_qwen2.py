"""nanoLLaVA."""

from enabler_utils.families.traits import FIXED, Family, InGenAI

FAMILY = Family("llava-qwen2", InGenAI("nanollava", FIXED, ("<image>",), vision_inputs=("images",)))
