"""MiniCPM-o, which treats images as MiniCPM-V does."""

from dataclasses import replace

from enabler_utils.families import minicpmv

FAMILY = replace(minicpmv.FAMILY, model_type="minicpmo")
