"""Take a vision-language model to OpenVINO GenAI in gated steps, and find where two implementations diverge."""

import importlib
import os
from typing import Any

# Set before any dependency is imported, and inherited by every child process.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# The public surface, imported on first use: docs/api.md describes it.
_HOMES = {
    "compare": "playbook.one_comparison",
    "evaluate": "playbook.evaluation",
    "Deployment": "playbook.evaluation",
    "arrays": "playbook.workbench",
    "DesignStep": "playbook.steps.design",
    "TextStep": "playbook.steps.text_only",
    "ImageStep": "playbook.steps.image_text",
    "CoverageStep": "playbook.steps.coverage",
    "ReviewStep": "playbook.steps.review",
    "EnablerError": "errors",
    "BadInput": "errors",
    "Blocked": "errors",
    "StepFailed": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
