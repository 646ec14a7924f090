"""The inputs for the reference."""

from enabler_utils.families.minicpmv.prompt import process

__all__ = ["process"]
