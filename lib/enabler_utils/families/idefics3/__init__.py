"""Idefics3, and the first SmolVLM."""

from enabler_utils.models.traits import Family

FAMILY = Family("idefics3", pixel_scheme="split into tiles and a thumbnail", port="idefics3")
