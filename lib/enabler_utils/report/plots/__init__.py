"""Plots of any result. Each shows the most telling probe unless `probe=` and `turn=` (from 0) name another.

Each returns a notice when there is nothing to draw.
"""

from enabler_utils.report.plots.layers import layers
from enabler_utils.report.plots.logits import logits
from enabler_utils.report.plots.overview import overview
from enabler_utils.report.plots.pixels import pixels
from enabler_utils.report.plots.placement import placement
from enabler_utils.report.plots.position_error import position_error
from enabler_utils.report.plots.size_map import size_map
from enabler_utils.report.plots.token_diff import token_diff
from enabler_utils.report.plots.vision_error import vision_error

__all__ = [
    "layers",
    "logits",
    "overview",
    "pixels",
    "placement",
    "position_error",
    "size_map",
    "token_diff",
    "vision_error",
]
