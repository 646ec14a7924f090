"""What a hypothesis is, and how all of them are found."""

import importlib
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TypedDict

from enabler_utils.diagnosis import hypotheses
from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.places import OF_THE_FAMILY
from enabler_utils.runners.traces.turn import Stage


@dataclass(frozen=True)
class Explanation:
    """A hypothesis holds: undoing its cause removes the error."""

    evidence: str
    residual: float | None = 0.0  # the relative error left: 0 where ids or counts become equal, None if not measured
    also: Mapping[str, str] = field(default_factory=dict)  # the evidence of each cause that was undone with it
    fix: str = ""  # where the case shows more than the hypothesis's own place to fix


class Places(TypedDict):
    """Where to fix a cause, for hypotheses that share it."""

    prototype: str
    genai: str


Test = Callable[[Case], Explanation | None]  # None rules the cause out; one that cannot tell raises `Untestable`


@dataclass(frozen=True)
class Hypothesis:
    cause: str
    stages: tuple[Stage, ...]
    test: Test
    prototype: str  # the likely place to fix it in a family file
    genai: str  # and in GenAI, under src/cpp/src, in the form that `places.in_genai` reads
    refines: tuple[str, ...]  # broader causes that hold whenever this one does, and give way to it
    costly: bool  # reruns or replays, and so is tried only when no other holds
    overrules: bool  # is tried first, and if it holds, others could only say what its error looks like
    either_side: bool  # is also tried where the reference raised


def hypothesis(
    cause: str,
    *stages: Stage,
    prototype: str,
    genai: str = "",
    given: Callable[[Case], object] | None = None,
    refines: tuple[str, ...] = (),
    costly: bool = False,
    overrules: bool = False,
    either_side: bool = False,
) -> Callable[[Callable[..., Explanation | None]], Hypothesis]:
    """The test gets what the analysis `given` finds as a second argument. If that is None, the cause is ruled out.

    Without `genai`, the place there is that of `prototype`, and a method that it starts with is the family's own.
    """
    genai = genai or re.sub(r"^`\w+`", rf"\g<0> in {OF_THE_FAMILY}", prototype)

    def declared(test: Callable[..., Explanation | None]) -> Hypothesis:
        def run(case: Case) -> Explanation | None:
            if given is None:
                return test(case)
            return None if (found := given(case)) is None else test(case, found)

        return Hypothesis(cause, stages, run, prototype, genai, refines, costly, overrules, either_side)

    return declared


@cache
def all_hypotheses() -> tuple[Hypothesis, ...]:
    names = sorted(found.name for found in pkgutil.walk_packages(hypotheses.__path__, f"{hypotheses.__name__}."))
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    return tuple(dict.fromkeys(value for value in values if isinstance(value, Hypothesis)))
