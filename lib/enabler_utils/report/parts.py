"""Finds the part that a plot or `arrays` needs in whatever the user holds: a result, a step or a list of them."""

from collections.abc import Iterator
from typing import TypeVar

from enabler_utils.errors import BadInput, suggestion
from enabler_utils.verdict.judgement import Judgement
from enabler_utils.verdict.results import Comparison, ProbeComparison

Part = TypeVar("Part")
_HOLDERS = ("result", "judgement", "main_comparison", "comparisons", "evaluation", "loss", "sweep")
_MADE_BY = {
    "Comparison": "Run the cell that makes the comparison first.",
    "Evaluation": "It takes the result of evaluate.",
    "Loss": "It takes the result of evaluate with explain_loss.",
    "Sweep": "The image sizes are tried if probes is full.",
}


class NothingToShow(BadInput):
    """No mistake in a cell that shows whatever there is, so a plot returns its message as a notice."""


def _parts(result: object, kind: type[Part]) -> Iterator[Part]:
    if isinstance(result, kind):
        yield result
    elif isinstance(result, list | tuple):
        for item in result:
            yield from _parts(item, kind)
    elif isinstance(result, ProbeComparison):
        raise BadInput(f"That is one probe. Give its comparison, with probe={result.probe.name!r}.")
    elif held := [getattr(result, name) for name in _HOLDERS if hasattr(result, name)]:
        yield from _parts(held, kind)
    elif result is not None and not type(result).__module__.startswith("enabler_utils."):
        raise BadInput(f"A {type(result).__name__} is no result. Give a comparison, a step, or what compare returns.")


def _all(result: object, kind: type[Part]) -> list[Part]:
    if not (found := list(_parts(result, kind))):
        raise NothingToShow(f"This holds no {kind.__name__.lower()}. {_MADE_BY[kind.__name__]}")
    return found


def part_of(result: object, kind: type[Part]) -> Part:
    return _all(result, kind)[0]


def comparison_of(result: object, probe: str | None = None) -> Comparison:
    """Of several, the one that diverges first, among those that ran the probe."""
    found = _all(result, Comparison)
    chosen = [one for one in found if probe is None or any(each.probe.name == probe for each in one.probes)]
    if (main := Judgement(tuple(chosen)).main) is None:
        names = list(dict.fromkeys(each.probe.name for one in found for each in one.probes))
        raise BadInput(f"There is no probe {probe!r}. {suggestion(str(probe), names)}")
    return main
