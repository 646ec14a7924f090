"""Qwen3-Omni without experts. Neither transformers nor optimum-intel has it."""

from dataclasses import replace

from enabler_utils.families import qwen3_omni_moe

FAMILY = replace(qwen3_omni_moe.FAMILY, model_type="qwen3_omni")
