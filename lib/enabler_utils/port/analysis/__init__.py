"""Step 1: inspect a model, compare it with the families that GenAI has, and write both down as `analysis.md`."""

from enabler_utils.port.analysis.design import Design, design_for
from enabler_utils.port.analysis.document import has_design_section, write_analysis
from enabler_utils.port.analysis.inspection import Analysis, inspect_model

__all__ = ["Analysis", "Design", "design_for", "has_design_section", "inspect_model", "write_analysis"]
