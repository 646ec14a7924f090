"""Llama 4."""

from enabler_utils.families.traits import Family

FAMILY = Family("llama4", port="llama4")
