"""Llama 4."""

from enabler_utils.models.traits import Family

FAMILY = Family("llama4", port="llama4")
