"""Take a vision-language model to OpenVINO GenAI in gated steps, and find where two implementations diverge."""

import os

# Set before any dependency is imported, and inherited by every child process.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
