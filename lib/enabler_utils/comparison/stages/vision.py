"""What the encoder, projector and merger give, and what they are fed besides pixels."""

from enabler_utils.comparison.checks import Check, Verdict
from enabler_utils.comparison.measures import Measurement
from enabler_utils.comparison.pair import TurnPair
from enabler_utils.traces.assembly import IMAGE_EMBEDS
from enabler_utils.traces.turn import Stage


def is_final(key: str) -> bool:
    """Whether the language model gets this tensor."""
    return key.startswith((IMAGE_EMBEDS, "vision/cross_", "vision/deepstack"))


def compare(pair: TurnPair) -> list[Measurement]:
    if not pair.has_pictures:
        return [Check(IMAGE_EMBEDS, Verdict.NOT_APPLICABLE, "no image")]
    keys = pair.shared(Stage.VISION)
    # Tensors on the way to the final ones can fail the stage, but not pass it.
    unseen = [] if any(map(is_final, keys)) else [pair.not_observed(IMAGE_EMBEDS)]
    return [*(pair.measure(key) for key in keys), *unseen]
