"""Finds the families: each module or package in `families/` that defines `FAMILY`."""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache

from enabler_utils.models.traits import HOMES, Family, InGenAI, Module


@cache
def all_families() -> dict[str, Family]:
    found = {}
    for entry in pkgutil.iter_modules([str(HOMES)], "enabler_utils.families."):
        if family := getattr(importlib.import_module(entry.name), "FAMILY", None):
            found[family.model_type] = replace(family, home=entry.name if entry.ispkg else None)
    return found


def family_of(model_type: str) -> Family:
    """A model type without a home gets the defaults."""
    return all_families().get(model_type) or Family(model_type)


def families_with(module: Module) -> dict[str, Family]:
    return {name: family for name, family in all_families().items() if family.has(module)}


def genai_families() -> dict[str, InGenAI]:
    """The simplest first, and of two relatives the one with the shorter name."""
    found = [(name, family.genai) for name, family in all_families().items() if family.genai]
    return dict(
        sorted(found, key=lambda item: (len(item[1].extra_parts + item[1].extra_language_inputs), len(item[0])))
    )
