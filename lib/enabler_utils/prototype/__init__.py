"""A vision-language pipeline in Python on OpenVINO alone: the executable specification of a GenAI port."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from enabler_utils.prototype.config import GenerationConfig
    from enabler_utils.prototype.pipeline import VLMPipeline

__all__ = ["GenerationConfig", "VLMPipeline"]
_MODULES = {"GenerationConfig": "config", "VLMPipeline": "pipeline"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that looking up a family does not load OpenVINO."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
