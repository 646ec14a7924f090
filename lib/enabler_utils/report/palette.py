"""One palette for HTML and plots. These are Okabe and Ito's colours, which colour-blind readers can tell apart."""

GREEN, SKY, BLUE = "#009e73", "#56b4e9", "#0072b2"
ORANGE, VERMILION, PURPLE = "#e69f00", "#d55e00", "#cc79a7"
GREY, INK, BROWN = "#8b949e", "#1f2328", "#4a1c00"
REFERENCE, CANDIDATE = BLUE, ORANGE

_STATES = {
    GREEN: ("match", "passed", "accepted", "enabled in GenAI"),
    SKY: ("close", "info", "prototype verified, GenAI port pending"),
    VERMILION: ("diverged", "failed", "rejected"),
    ORANGE: ("warning", "stale", "incomplete", "not_observed"),
    PURPLE: ("blocked",),
}


def colour_of(state: str) -> str:
    """The colour of a verdict, a step's state, a status or a kind of notice."""
    return next((colour for colour, states in _STATES.items() if state in states), GREY)
