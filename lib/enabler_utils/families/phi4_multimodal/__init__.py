"""Phi-4 Multimodal as transformers has it. Its export has the parts of `phi4mm`, the only name that GenAI takes."""

from dataclasses import replace

from enabler_utils.families import phi3_v
from enabler_utils.models.traits import Family

FAMILY = Family("phi4_multimodal", torch_modules=replace(phi3_v.TORCH_MODULES, projector=("img_projection_down",)))
