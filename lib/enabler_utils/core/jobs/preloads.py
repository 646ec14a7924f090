"""The libraries that a child may find imported. Each set has a fork server of its own."""

import gc
import importlib
from types import ModuleType

Preloads = tuple[str, ...]

# Without optimum-intel, whose import patches transformers and torch: the reference must be the plain library.
WITH_TRANSFORMERS: Preloads = (
    "torch",
    "transformers.modeling_utils",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.processing_auto",
)
WITH_OPTIMUM: Preloads = (*WITH_TRANSFORMERS, "optimum.intel.openvino.modeling_visual_language")


def import_for_good(module: str) -> ModuleType:
    """A sixth of the time to import torch and optimum-intel goes on looking for garbage among what stays."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
