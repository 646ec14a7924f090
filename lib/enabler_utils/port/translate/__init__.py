"""Translates pure functions in a small typed subset of Python to C++17, with their names and comments."""

from enabler_utils.port.translate.source import Untranslatable
from enabler_utils.port.translate.unit import Definition, Unit

__all__ = ["Definition", "Unit", "Untranslatable"]
