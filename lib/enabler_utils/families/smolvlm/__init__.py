"""SmolVLM2."""

from enabler_utils.families.traits import Family

FAMILY = Family("smolvlm", port="idefics3")
