"""What a model cannot take, as its reference's trace shows. No port of it is asked for more."""

from enabler_utils.probes.geometry import is_sliver
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import is_unsupported
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.worker.failures import MODEL, RAISED_BY


def is_refused_by_the_model(trace: Trace) -> bool:
    """Its own code in PyTorch raised. An export that raises may be at fault, and so may our hooks."""
    return trace.info.get(RAISED_BY) == MODEL


def beyond_the_model(probe: Probe, trace: Trace) -> str | None:
    """A model may take no text alone, chat, video or sliver, nor a picture beside a video. Other exceptions block."""
    is_odd = any(probe.videos or is_sliver(picture.size) for picture in probe.pictures)
    is_beyond = is_unsupported(trace) or (is_odd and is_refused_by_the_model(trace))
    return trace.failure.message if trace.failure and is_beyond else None
