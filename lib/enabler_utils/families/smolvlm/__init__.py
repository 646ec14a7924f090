"""SmolVLM2."""

from enabler_utils.models.traits import Family

FAMILY = Family("smolvlm", port="smolvlm")
