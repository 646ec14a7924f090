"""The model's code is as old as that of Phi-3 Vision."""

from enabler_utils.families.phi3_v.pytorch import prepare

__all__ = ["prepare"]
