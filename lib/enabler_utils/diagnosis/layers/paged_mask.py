"""Paged attention drops the graph's mask and makes its own, so no cut shows when that one is wrong."""

from enabler_utils.core.ir.modules import is_numbered, lineage
from enabler_utils.diagnosis.layers.messages import Subject
from enabler_utils.diagnosis.layers.sides import Sides
from enabler_utils.runners.traces.streams import MASK, Point, Streams, seen_by_last


def blame_mask(sides: Sides, subject: Subject, streams: Streams, module: str) -> tuple[str, str] | None:
    """The module that makes the mask, and why, if an attention in `module` does not see what the reference's does."""
    layer = next(filter(is_numbered, lineage(module)), None)
    if not (subject.paged and layer and (paged := sides.ask(subject, "paged_window", module))):
        return None
    (attention, window), tokens = paged, sides.pair.candidate.prefill_rows
    sides.record(sides.source, "language", [point := Point(attention, MASK)], streams)
    masks = streams.at(point)
    ours, theirs = min(window or tokens, tokens), seen_by_last(masks[0], tokens) if masks else None
    if theirs in (None, ours):
        return None
    return ".".join(layer.split(".")[:-2]), (
        f"Paged attention makes its own mask, and it differs: in {attention}, the prompt's last token sees {ours} "
        f"tokens, and {theirs} in the reference. OpenVINO takes the window from the operations that make the mask in "
        f"{subject.path.name}, and only from patterns that it knows. The SDPA back end uses that mask as it is."
    )
