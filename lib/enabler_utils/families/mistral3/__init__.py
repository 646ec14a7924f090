"""Mistral 3."""

from enabler_utils.models.traits import Family

FAMILY = Family("mistral3", pixel_scheme="scaled to whole tokens", port="mistral3")
