"""Qwen3.5 with experts."""

from dataclasses import replace

from enabler_utils.families import qwen3_5

FAMILY = replace(qwen3_5.FAMILY, model_type="qwen3_5_moe")
