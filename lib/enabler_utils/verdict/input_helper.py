"""Warns users who come from who-what-benchmark that its low score may have another cause than their port."""

from enabler_utils.probes.probe import Probe
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.trace import Trace


def helper_warnings(probe: Probe, reference: Trace, candidate: Runner) -> list[str]:
    kind = "image" if probe.pictures else "text"
    if not candidate.kind.port or not (prompts := reference.info.get("input_helper", {}).get(kind)):
        return []
    return [
        f"For {'an image' if probe.pictures else 'text alone'}, optimum-intel's own `preprocess_inputs` builds the "
        f"prompt {prompts[0]!r}, and not {prompts[1]!r}, which the chat template gives and which is compared here. "
        "who-what-benchmark and GenAI's tests use that helper, so a sound model can score low there."
    ]
