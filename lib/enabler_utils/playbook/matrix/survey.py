"""Five short probes that tell a family's differences apart. docs/families.md is made with them."""

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe, Turn


def survey_probes(files: ModelFiles) -> list[Probe]:
    """Only `resized` needs a resize, so that the filter's difference does not hide others."""
    geometry = geometry_of(files)
    width, height = (side * (2 if geometry.most_tiles > 1 else 1) for side in geometry.native)  # a full grid of tiles
    first, second = card(width, height), card(width, height, seed=1)
    return [
        Probe.ask("image", first, "what is it", max_new_tokens=4),
        Probe.ask("text", "hello there", max_new_tokens=4),
        Probe.ask("two-images", first, second, "what differs", max_new_tokens=4),
        Probe.ask("resized", card(90, 301), "what is it", max_new_tokens=4),
        Probe("chat", (Turn((first, "hi"), 3), Turn(("more",), 3), Turn((second, "and this"), 3)), chat=True),
    ]
